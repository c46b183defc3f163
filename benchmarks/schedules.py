"""The speed targets of schedules, with a real `stoker worker` at its defaults.

    python -m benchmarks.schedules [--store redis] [--measure lateness] [--count 10000] [--seconds 5]

lateness   from a tick's time to the first line of its task, on an idle worker
idle       the CPU of the worker and its children, with many schedules and none due
together   from the time at which they all fall due until the last one's job is seen in the store
calls      milliseconds for each call that users make, beside 10 schedules and beside many
"""

import argparse
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import psutil

from stoker import App, current_job

app = App()


@app.task
def lateness() -> float:
    return time.time() - current_job().scheduled_for.timestamp()


@app.task
def nothing(number: int) -> None:
    pass


@contextmanager
def worker() -> Iterator[psutil.Popen]:
    command = [sys.executable, "-m", "stoker", "worker", "benchmarks.schedules:app", "--log-level", "warning"]
    process = psutil.Popen(command, env={**os.environ, "STOKER_URL": app.settings.url}, stdout=subprocess.PIPE)
    try:
        if not any(line.startswith(b"Ready") for line in process.stdout):
            raise SystemExit("The worker did not start.")
        yield process
    finally:
        process.terminate()
        process.communicate()


def measure_lateness(options: argparse.Namespace) -> str:
    with worker():
        schedule = app.schedules.create("often", lateness, every=0.047, overlap=True)
        began = time.time() + 1.5  # by when the worker has heard of it
        time.sleep(1.5 + options.seconds)
        schedule.disable()
        late = [job.result(10) * 1000 for job in schedule.runs(1000) if job.scheduled_for.timestamp() > began]
    p99 = statistics.quantiles(late, n=100, method="inclusive")[98]
    return f"p50 {statistics.median(late):.1f} ms, p99 {p99:.1f} ms over {len(late)} ticks (target: p99 under 50 ms)"


def create(count: int, cron: str) -> float:
    """Returns the seconds that it took."""
    began = time.monotonic()
    for number in range(count):
        app.schedules.create(f"user-{number}", nothing, cron=cron, arguments={"number": number})
    return time.monotonic() - began


def measure_idle(options: argparse.Namespace) -> str:
    took = create(options.count, f"0 0 1 {(datetime.now(UTC).month + 5) % 12 + 1} *")
    with worker() as process:
        time.sleep(1)
        family = [process, *process.children(recursive=True)]

        def used() -> float:
            return sum(sum(each.cpu_times()[:2]) for each in family)

        before = used()
        time.sleep(options.seconds)
        share = (used() - before) / options.seconds
    return f"{share:.1%} of a core (target: under 2%); created at {options.count / took:,.0f} a second"


def measure_together(options: argparse.Namespace) -> str:
    create(options.count, "*/5 * * * * *")
    app.schedules.pause()
    with worker():
        time.sleep((3 - time.time()) % 5)
        app.schedules.resume()
        due = (time.time() // 5 + 1) * 5
        time.sleep(due - time.time())
        while sum(app.queue("default").counts().values()) < options.count:
            if time.time() > due + 60:
                raise SystemExit("Not every schedule was fired.")
            time.sleep(0.05)
        took = time.time() - due
        app.schedules.pause()
    return f"{options.count:,} enqueued in {took:.2f} s (target: 10,000 within 2 s)"


def calls() -> dict[str, Callable[[], object]]:
    schedules, numbers = app.schedules, itertools.count()
    schedule = schedules.create("timed", nothing, every=3600, arguments={"number": 0}, replace=True)

    def create_and_delete() -> None:
        schedules.create("passing", nothing, cron="@daily", arguments={"number": 0}).delete()

    return {
        "create, delete": create_and_delete,
        "get": lambda: schedules.get("timed"),
        "as_dict": schedule.as_dict,
        "update": lambda: schedule.update(arguments={"number": next(numbers)}),
        "disable, enable": lambda: schedule.disable().enable(),
        "trigger": schedule.trigger,
        "runs": lambda: schedule.runs(5),
        "pause, resume": lambda: (schedules.pause(), schedules.resume()),
        **{f"query by {sort}": partial(schedules.query, sort=sort) for sort in ("name", "-name", "next_run")},
        "query that finds none": partial(schedules.query, status="disabled"),
    }


def measure_calls(options: argparse.Namespace) -> str:
    lines: dict[str, str] = {}
    for count in (10, options.count):
        create(count, "@yearly")
        for name, call in calls().items():
            took = statistics.median(timeit.repeat(call, number=1, repeat=5))
            lines[name] = lines.get(name, f"\n  {name:<22}") + f"{took * 1000:9.2f}"
    return f"ms with 10 and with {options.count:,}" + "".join(lines.values())


MEASURES = {"lateness": measure_lateness, "idle": measure_idle, "together": measure_together, "calls": measure_calls}


def main() -> None:
    # Here, so that the worker does not load them.
    from benchmarks import machine
    from benchmarks.stores import STORES

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--store", choices=STORES)
    parser.add_argument("--measure", choices=MEASURES)
    parser.add_argument("--count", type=int, default=10_000, help="schedules, for idle, together and calls")
    parser.add_argument("--seconds", type=float, default=5, help="for lateness and idle")
    options = parser.parse_args()
    print(f"{machine.describe()}; Python {sys.version.split()[0]}")
    for kind in [options.store] if options.store else STORES:
        with STORES[kind](sys.executable) as store:
            for name in [options.measure] if options.measure else MEASURES:
                with tempfile.TemporaryDirectory() as folder, store.fresh(Path(folder)) as url:
                    app.reconfigure(url=url)
                    figures = MEASURES[name](options)
                    app.close()
                print(f"{kind:<10}{name:<10}{figures}", flush=True)


if __name__ == "__main__":
    main()
