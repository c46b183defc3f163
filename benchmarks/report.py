"""The results as text, and as JSON."""

import json
from collections.abc import Iterator
from dataclasses import asdict

from benchmarks.measures import MEASURES, is_delay, measure_of
from benchmarks.results import Results
from benchmarks.systems import DRAINS, SYSTEMS
from benchmarks.targets import Verdict, judge


def as_json(results: Results) -> str:
    return json.dumps({**asdict(results), "targets": [asdict(each) for each in judge(results)]}, indent=2)


def as_text(results: Results) -> str:
    return "\n\n".join("\n".join(section) for section in _sections(results))


def number(figure: str, value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.2f}" if is_delay(figure) else f"{value:,.0f}"


def _sections(results: Results) -> Iterator[list[str]]:
    versions = [
        [name, version, SYSTEMS[name].settings if name in SYSTEMS else ""] for name, version in results.versions.items()
    ]
    yield [results.machine, *_table(versions, left=3)]
    for store in results.rounds:
        yield [f"{store}: medians, in jobs/s; pickup in ms", *_table(_medians(results, store), left=1)]
    if verdicts := judge(results):
        rows = [["store", "measure", "against", "target", "ratio", "verdict"], *map(_verdict, verdicts)]
        yield ["targets: at a ratio above 1, Stoker is the faster", *_table(rows, left=6)]
    if results.problems:
        yield ["not measured", *(f"  {problem}" for problem in results.problems)]


def _medians(results: Results, store: str) -> list[list[str]]:
    systems = results.rounds[store]
    taken = {*figures for figures in systems.values()}
    columns = [figure for measure in MEASURES for figure in sorted(taken) if measure_of(figure) == measure]
    rows = [["", *columns, "backlog"]]
    for name in filter(systems.__contains__, SYSTEMS):
        medians = [number(figure, results.median(store, name, figure)) for figure in columns]
        drained = any(figure in DRAINS for figure in systems[name])
        rows.append([name, *medians, f"{results.backlogs[name]:,}" if drained else "-"])
    return rows


def _verdict(verdict: Verdict) -> list[str]:
    target = verdict.target
    return [
        target.store,
        target.figure,
        " ".join(filter(None, [verdict.rival, target.on, target.at and f"on {target.at}"])),
        f"{target.ratio:g}x" + (f", aim {target.aim:g}x" if target.aim else ""),
        f"{verdict.ratio:.2f}x",
        ("met" if verdict.met else "MISSED") + (f" (without {', '.join(verdict.absent)})" if verdict.absent else ""),
    ]


def _table(rows: list[list[str]], left: int) -> Iterator[str]:
    """The first `left` columns are aligned to the left, the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (cell.ljust(widths[i]) if i < left else cell.rjust(widths[i]) for i, cell in enumerate(row))
        yield ("  " + "  ".join(cells)).rstrip()
