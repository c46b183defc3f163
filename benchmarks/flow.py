"""Drains and enqueues that use flow control, beside the plain ones of the same run.

    python -m benchmarks.flow [--store redis] [--only keyed,rate] [--rounds 3]

A drain is timed by the store, from the first start to the last end. The worker is `stoker worker --concurrency 100`.
"""

import asyncio
import random
import statistics
import time
from collections.abc import Callable
from typing import Any

from benchmarks.drains import Case, Run, medians
from benchmarks.trial import PAYLOAD
from stoker import App, Keep, Prepared, current_job

JOBS = 50_000
KEYS = 1_000
FAN_IN = 10_000
RATE = 1_000
BLOCKED = 100_000
SERIAL = 2_000  # jobs that can only go one at a time
CASCADE = 20_000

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


def drain(task: Any, keys: int = JOBS, jobs: int = JOBS) -> Case:
    return lambda run: run.drain(run.fill(task.prepare(n % keys, PAYLOAD) for n in range(jobs)))


def two_workers(task: Any) -> Case:
    def case(run: Run) -> float:
        count = run.fill(task.prepare(n % KEYS, PAYLOAD) for n in range(JOBS))
        run.start()
        run.start()
        return run.drain(count)

    return case


def scattered(run: Run) -> float:
    """Four workers, whose batches share only a few of 20,000 keys."""
    dice = random.Random(1)
    app.queue("default").pause()
    count = run.fill(keyed.prepare(dice.randrange(20 * KEYS), PAYLOAD) for _ in range(JOBS))
    run.resume_with(4)
    return run.drain(count)


def chain_after(first: Any, length: int) -> list[Prepared[None]]:
    for number in range(length):
        first = plain.using(after=first).prepare(number, PAYLOAD)
    return [first]


def fan_after(first: Any, width: int) -> list[Prepared[None]]:
    task = plain.using(after=first)
    return [task.prepare(number, PAYLOAD) for number in range(width)]


Shape = Callable[[Any, int], list[Prepared[None]]]


def flow(shape: Shape, jobs: int) -> Case:
    def case(run: Run) -> float:
        app.enqueue_many(shape(plain.prepare(0, PAYLOAD), jobs))
        return run.drain(jobs + 1)

    return case


def cascade(shape: Shape) -> Case:
    """Jobs that fail a second, once the first of their flow is cancelled."""

    def case(run: Run) -> float:
        first = plain.using(delay=3600).enqueue(0, PAYLOAD)
        app.enqueue_many(shape(first, CASCADE))
        run.start("--log-level", "critical")
        plain.enqueue(0, PAYLOAD).result(30)
        first.cancel()
        while app.queue("default").counts()["blocked"]:
            time.sleep(0.3)
        (last,) = app.jobs.query(status="failed", sort="-finished_at", limit=1)
        return CASCADE / (last.finished_at - first.finished_at).total_seconds()

    return case


def enqueues(task: Any, at_once: int, *, is_after: bool = False) -> Case:
    def case(run: Run) -> float:
        count = SERIAL if at_once == 1 else 10 * SERIAL
        parents = app.enqueue_many(plain.prepare(n, PAYLOAD) for n in range(count if is_after else 1))
        began = time.perf_counter()
        for start in range(0, count, at_once):
            calls = [(task.using(after=parents[n]) if is_after else task, n) for n in range(start, start + at_once)]
            if at_once == 1:
                calls[0][0].enqueue(start, PAYLOAD)
            else:
                app.enqueue_many([each.prepare(n, PAYLOAD) for each, n in calls])
        return count / (time.perf_counter() - began)

    return case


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
    "fan-out": flow(fan_after, CASCADE),
    "keyed-2-workers": two_workers(keyed),
    "scattered-4-workers": scattered,
    "ordered-2-workers": two_workers(ordered),
    "keyed-one-key": drain(keyed, 1, SERIAL),
    "ordered-one-key": drain(ordered, 1, SERIAL),
    "chain": flow(chain_after, SERIAL),
    "failing-chain": cascade(chain_after),
    "failing-fan-out": cascade(fan_after),
    "rate": rate,
}
for way, at_once in (("single", 1), ("bulk", 1_000)):
    CASES |= {f"{way}-{task.name}": enqueues(task, at_once) for task in (plain, keyed, ordered, unique)}
    CASES[f"{way}-after"] = enqueues(plain, at_once, is_after=True)

if __name__ == "__main__":
    for store, figures in medians(__doc__, app, "benchmarks.flow:app", CASES):
        for case, figure in figures.items():
            of = f"{way}-plain" if (way := case.partition("-")[0]) in ("single", "bulk") else "plain"
            whole, of = (RATE, "the limit") if case == "rate" else (figures.get(of), of)
            print(f"{store:<9} {case:<21} {figure:>8,.0f} jobs/s", f"{figure / whole:5.0%} of {of}" if whole else "")
