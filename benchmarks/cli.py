"""The command line."""

import argparse
import sys
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import benchmarks
from benchmarks import report
from benchmarks.chart import as_svg
from benchmarks.harness import Harness, plan
from benchmarks.measures import BULK, MEASURES
from benchmarks.systems import STORES, SYSTEMS

EPILOG = "\n".join(
    [
        "measures:",
        *(f"  {name:<16}{measure.description}" for name, measure in MEASURES.items()),
        "",
        "A measure brings along those that its target compares it with.",
        "The exit status is 1 if something could not be measured; a missed target does not change it.",
    ]
)


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    systems = [system for name, system in SYSTEMS.items() if name in (options.only or SYSTEMS)]
    measures = options.measure or list(MEASURES)
    stores = options.store or list(STORES)
    plans = {store: steps for store in STORES if (steps := plan(store, stores, systems, measures))}
    if not plans:
        parser.error("none of these systems takes one of these measures on these stores")

    harness = Harness(plans, options.python, options.backlog)
    try:
        harness.run(options.rounds)
    except KeyboardInterrupt:
        harness.results.problems.append("the rest: interrupted")
    print(f"\n{report.as_text(harness.results)}")
    if options.json:
        options.json.write_text(report.as_json(harness.results) + "\n")
    if options.chart:
        options.chart.write_text(as_svg(harness.results))
    return 1 if harness.results.problems else 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=benchmarks.__doc__,
        epilog=EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--store", **_some_of(STORES))
    add("--only", **_some_of(SYSTEMS))
    add("--measure", **_some_of(MEASURES))
    add("--rounds", type=_multiple_of(1), default=3, metavar="N", help="default: 3")
    add(
        "--backlog",
        type=_multiple_of(BULK),
        default=50_000,
        metavar="N",
        help="jobs in a drain; slow peers get fewer (default: 50000)",
    )
    add("--python", metavar="PATH", default=sys.executable, help="the Python for the systems (default: this one)")
    add("--json", type=Path, metavar="FILE", help="also write every round's figures there")
    add("--chart", type=Path, metavar="FILE", help="also draw the drains there, as SVG")
    return parser


def _some_of(known: Collection[str]) -> dict[str, Any]:
    choices = ", ".join(known)

    def names(text: str) -> list[str]:
        for name in text.split(","):
            if name not in known:
                raise argparse.ArgumentTypeError(f"{name!r} is not one of {choices}")
        return text.split(",")

    return {"type": names, "action": "extend", "metavar": "A,B", "help": f"{choices} (default: all)"}


def _multiple_of(step: int) -> Callable[[str], int]:
    def count(text: str) -> int:
        if int(text) < step or int(text) % step:
            raise argparse.ArgumentTypeError(f"should be {step}, {2 * step}, {3 * step}, ..., got {text}")
        return int(text)

    return count
