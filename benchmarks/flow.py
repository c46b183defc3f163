"""Drains that use flow control, beside the plain drain of the same run.

    python -m benchmarks.flow [--store redis] [--only keyed,rate] [--rounds 3]

A drain is timed by the store, from the first start to the last end. The worker is `stoker worker --concurrency 100`.
"""

import asyncio
import statistics
from typing import Any

from benchmarks.drains import Case, Run, medians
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


def drain(task: Any, keys: int = JOBS) -> Case:
    return lambda run: run.drain(run.fill(task.prepare(n % keys, PAYLOAD) for n in range(JOBS)))


def fan_in(run: Run) -> float:
    for _ in range(3):
        merge.using(after=[part.prepare(n, PAYLOAD) for n in range(FAN_IN)]).enqueue()
    return run.drain(3 * (FAN_IN + 1))


def beside_blocked(run: Run) -> float:
    """The keyed drain again, once 100,000 jobs are blocked on another key."""
    run.fill(hog.prepare(-1) for _ in range(BLOCKED + 1))
    run.start()
    run.wait_for("blocked", BLOCKED)
    app.queue("default").pause()
    run.fill(keyed.prepare(n % KEYS, PAYLOAD) for n in range(JOBS))
    app.queue("default").resume()
    return run.drain(JOBS)


def rate(run: Run) -> float:
    jobs = run.finish(run.fill(rated.prepare(n, PAYLOAD) for n in range(6 * RATE)))
    starts = sorted(job.started_at.timestamp() for job in jobs if job.started_at)
    spans = [later - first for first, later in zip(starts, starts[RATE:], strict=False)]
    if min(spans) < 1:
        raise SystemExit(f"{RATE + 1:,} jobs started within {min(spans):.3f} s.")
    return RATE / statistics.mean(spans)  # which gives no credit for the first second's burst


CASES = {
    "plain": drain(plain),
    "keyed": drain(keyed, KEYS),
    "keyed-beside-blocked": beside_blocked,
    "ordered": drain(ordered, KEYS),
    "unique": drain(unique),
    "fan-in": fan_in,
    "rate": rate,
}

if __name__ == "__main__":
    for store, figures in medians(__doc__, app, "benchmarks.flow:app", CASES):
        for case, figure in figures.items():
            whole, of = (RATE, "the limit") if case == "rate" else (figures.get("plain"), "plain")
            print(f"{store:<9} {case:<21} {figure:>8,.0f} jobs/s", f"{figure / whole:5.0%} of {of}" if whole else "")
