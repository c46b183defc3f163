"""The workloads. Each takes a trial on an empty store and gives one figure, or two."""

import random
import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

from benchmarks.trial import Trial

BULK = 1000
CONCURRENT = 100
ENQUEUE_SECONDS = 1.0
PICKUPS = 150
PICKUP_WARM_UPS = 10
PICKUP_GAP = (0.005, 0.025)

Figures = dict[str, float]


def single(trial: Trial) -> Figures:
    return _enqueue(trial, "enqueue", warm_ups=50)


def bulk(trial: Trial) -> Figures:
    return _enqueue(trial, "enqueue_many", BULK, warm_ups=1)


def concurrent(trial: Trial) -> Figures:
    return _enqueue(trial, "enqueue_concurrently", CONCURRENT, warm_ups=1)


def _enqueue(trial: Trial, function: str, *size: int, warm_ups: int) -> Figures:
    jobs_per_call = size[0] if size else 1
    trial.call(function, *size, calls=warm_ups)
    timing = trial.call(function, *size, seconds=ENQUEUE_SECONDS)
    trial.check_unfinished((warm_ups + timing.calls) * jobs_per_call)
    return {trial.measure: timing.calls * jobs_per_call / (timing.end - timing.start)}


def drain(trial: Trial) -> Figures:
    trial.call("enqueue_many", BULK, calls=trial.backlog // BULK)
    trial.check_unfinished(trial.backlog)
    trial.start_worker()
    start = _wait_for_runs(trial)
    end = trial.wait_until_settled()
    trial.check_completed(trial.backlog)
    return {trial.measure: trial.backlog / (end - start)}


def _wait_for_runs(trial: Trial) -> float:
    """Leave the store alone until the handlers have seen the backlog. Gives the time of the first start."""
    first = float("inf")
    runs: dict[int, int] = {}
    # Processes that share the backlog may each end between two reports.
    while sum(runs.values()) < trial.backlog - trial.stride * max(len(runs) - 1, 0):
        for mark in trial.marks():
            first = min(first, mark.at)
            runs[mark.process] = max(mark.run, runs.get(mark.process, 0))
    return first


def pickup(trial: Trial) -> Figures:
    trial.check_unfinished(0)  # also creates the schema, for which client and worker would race
    trial.start_worker()
    gaps = random.Random(0)  # irregular, so as not to fall in step with a poll; the same for all
    delays = []
    for _ in range(PICKUP_WARM_UPS + PICKUPS):
        time.sleep(gaps.uniform(*PICKUP_GAP))
        trial.send("enqueue")
        # The mark before the reply: this process then sleeps through the span that it measures.
        started = trial.marks()[0].at
        delays.append((started - trial.receive().start) * 1000)
    trial.wait_until_settled()
    trial.check_completed(len(delays))
    percentiles = statistics.quantiles(delays[PICKUP_WARM_UPS:], n=100, method="inclusive")
    return {"pickup-p50": percentiles[49], "pickup-p99": percentiles[98]}


class Measure(NamedTuple):
    take: Callable[[Trial], Figures]
    description: str


MEASURES = {
    "single": Measure(single, "enqueues, each confirmed before the next"),
    "bulk": Measure(bulk, f"enqueues, {BULK:,} a call, building the jobs included"),
    "concurrent": Measure(concurrent, f"{CONCURRENT} aenqueue calls at once, over and over"),
    "drain-async": Measure(drain, "a backlog of async def jobs, from first start to last outcome stored"),
    "drain-def": Measure(drain, "the same with a plain def"),
    "drain-nothing": Measure(drain, "the same as drain-async, keeping no record of finished jobs"),
    "drain-isolated": Measure(drain, "the same with a plain def in a pool of 2 processes; Redis only"),
    "pickup": Measure(pickup, f"enqueue call to handler start on an idle queue, {PICKUPS} times"),
}


def measure_of(figure: str) -> str:
    return "pickup" if is_delay(figure) else figure


def is_delay(figure: str) -> bool:
    """A delay is in milliseconds, and less is better. Every other figure is in jobs a second."""
    return figure.startswith("pickup")
