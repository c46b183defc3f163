"""Drains that use flow control, beside the plain drain of the same run.

    python -m benchmarks.flow [--store redis] [--only keyed,rate] [--rounds 3]

A drain is timed by the store, from the first start to the last end. The worker is `stoker worker --concurrency 100`.
"""

import argparse
import asyncio
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from subprocess import DEVNULL
from typing import Any

from benchmarks import machine
from benchmarks.harness import SCRATCH
from benchmarks.stores import STORES
from benchmarks.trial import PAYLOAD
from stoker import App, Keep, current_job

JOBS = 50_000
KEYS = 1_000
FAN_IN = 10_000
RATE = 1_000
BLOCKED = 100_000

app = App(keep_completed=Keep())


async def nothing(number: int, payload: dict[str, Any]) -> None:
    pass


async def number_of(number: int, payload: dict[str, Any]) -> int:
    return number


plain = app.task(nothing, name="plain")
keyed = app.task(nothing, name="keyed", key="{number}")
ordered = app.task(nothing, name="ordered", key="{number}", ordered=True)
unique = app.task(nothing, name="unique", unique="{number}")
rated = app.task(nothing, name="rated", rate=f"{RATE}/s")
part = app.task(number_of, name="part")


@app.task(name="merge")
async def merge() -> None:
    assert await current_job().ainputs() == list(range(FAN_IN))


@app.task(name="hog", key="{number}")
async def hog(number: int) -> None:
    await asyncio.Event().wait()


def fill(task: Any, count: int = JOBS, keys: int = JOBS) -> int:
    app.enqueue_many((task.prepare(n % keys, PAYLOAD) for n in range(count)), atomic=False)
    return count


def fan_in() -> int:
    for _ in range(3):
        merge.using(after=[part.prepare(n, PAYLOAD) for n in range(FAN_IN)]).enqueue()
    return 3 * (FAN_IN + 1)


def wait_for(status: str, count: int, worker: subprocess.Popen[bytes]) -> None:
    while app.queue("default").counts()[status] < count:
        if worker.poll() is not None or app.jobs.query(status="failed", limit=1):
            raise SystemExit("The worker ended, or a job failed.")
        time.sleep(0.25)


def behind_a_hog(worker: Callable[[], subprocess.Popen[bytes]]) -> int:
    """The keyed drain again, once 100,000 jobs are blocked on another key."""
    app.enqueue_many((hog.prepare(-1) for _ in range(BLOCKED + 1)), atomic=False)
    wait_for("blocked", BLOCKED, worker())
    app.queue("default").pause()
    count = fill(keyed, keys=KEYS)
    app.queue("default").resume()
    return count


CASES: dict[str, Callable[[Callable[[], subprocess.Popen[bytes]]], int]] = {
    "plain": lambda _: fill(plain),
    "keyed": lambda _: fill(keyed, keys=KEYS),
    "keyed-beside-blocked": behind_a_hog,
    "ordered": lambda _: fill(ordered, keys=KEYS),
    "unique": lambda _: fill(unique),
    "fan-in": lambda _: fan_in(),
    "rate": lambda _: fill(rated, 6 * RATE),
}


def take(case: str, url: str) -> float:
    app.reconfigure(url=url)
    workers: list[subprocess.Popen[bytes]] = []

    def worker() -> subprocess.Popen[bytes]:
        if not workers:
            command = ["worker", "benchmarks.flow:app", "--concurrency", "100", "--grace", "0", "--log-level", "error"]
            variables = os.environ | {"STOKER_URL": url}
            workers.append(subprocess.Popen([sys.executable, "-m", "stoker", *command], env=variables, stdout=DEVNULL))
        return workers[0]

    try:
        count = CASES[case](worker)
        wait_for("completed", count, worker())
        jobs = app.jobs.query(status="completed", limit=count)
    finally:
        for process in workers:
            process.terminate()
            process.wait()
        app.close()
    starts = sorted(job.started_at.timestamp() for job in jobs if job.started_at)
    if case != "rate":
        return count / (max(job.finished_at.timestamp() for job in jobs if job.finished_at) - starts[0])
    spans = [later - first for first, later in zip(starts, starts[RATE:], strict=False)]
    if min(spans) < 1:
        raise SystemExit(f"{RATE + 1:,} jobs started within {min(spans):.3f} s.")
    return RATE / statistics.mean(spans)  # which gives no credit for the first second's burst


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--store", action="append", choices=list(STORES))
    parser.add_argument("--only", type=lambda text: text.split(","), default=list(CASES))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print(machine.describe())
    SCRATCH.mkdir(exist_ok=True)
    for name in options.store or ["sqlite", "redis", "postgres"]:
        figures: dict[str, list[float]] = {case: [] for case in CASES if case in options.only}
        with STORES[name](sys.executable) as store:
            for _ in range(options.rounds):
                for case, found in figures.items():
                    with tempfile.TemporaryDirectory(dir=SCRATCH) as folder, store.fresh(Path(folder)) as url:
                        found.append(take(case, url))
        medians = {case: statistics.median(found) for case, found in figures.items()}
        for case, rate in medians.items():
            whole, of = (RATE, "the limit") if case == "rate" else (medians.get("plain"), "plain")
            print(f"{name:<9} {case:<21} {rate:>8,.0f} jobs/s" + (f"  {rate / whole:4.0%} of {of}" if whole else ""))


if __name__ == "__main__":
    main()
