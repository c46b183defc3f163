"""The drain under other conditions than the headline's, and what a worker costs.

    python -m benchmarks.conditions [--store redis] [--only plain,10kB] [--rounds 3]

A drain is timed by the store, from the first start to the last end. The worker is `stoker worker --concurrency 100`.
"""

import compileall
import os
import subprocess
import sys
import threading
import time
from typing import Any
from urllib.parse import urlsplit

import psutil

import stoker
from benchmarks.drains import Case, Run, medians
from benchmarks.runtime.workload import app, flaky, nothing, sleep
from benchmarks.trial import PAYLOAD
from tests.support.proxy import Proxy

JOBS = 50_000
STORED = 1_000_000
QUEUES = [f"queue {number}" for number in range(200)]


def backlog(run: Run, count: int = JOBS, payload: Any = PAYLOAD) -> int:
    return run.fill(nothing.prepare(payload) for _ in range(count))


def of_size(size: int, count: int) -> Case:
    return lambda run: run.drain(backlog(run, count, [PAYLOAD] * (size // 100)))


def many_queues(run: Run) -> float:
    tasks = [nothing.using(queue=queue) for queue in QUEUES]
    run.fill(tasks[n % len(tasks)].prepare(PAYLOAD) for n in range(JOBS))
    run.start("--queues", ",".join(QUEUES))
    return run.drain(JOBS)


def four_workers(run: Run) -> float:
    app.queue("default").pause()
    backlog(run)
    run.resume_with(4)
    return run.drain(JOBS)


def beside_a_producer(run: Run) -> float:
    """Of the backlog, while this process enqueues one job after another."""
    backlog(run)
    stop = threading.Event()

    def produce() -> None:
        while not stop.is_set():
            nothing.using(queue="other").enqueue(PAYLOAD)

    (producer := threading.Thread(target=produce)).start()
    run.callback(producer.join)
    run.callback(stop.set)
    run.start()
    run.wait_for("completed", JOBS)
    stop.set()
    return run.drain(JOBS)


def far_away(run: Run) -> float | None:
    if (port := urlsplit(run.url).port) is None:
        return None
    proxy = run.enter_context(Proxy(port))
    proxy.delay(0.001)
    backlog(run)
    run.start(url=proxy.url_for(run.url))
    return run.drain(JOBS)


def among(**options: Any) -> Case:
    """With a million other jobs on the same queue."""

    def case(run: Run) -> float:
        others = nothing.using(**options)
        run.fill(others.prepare(PAYLOAD) for _ in range(STORED))
        backlog(run)
        run.start()
        run.wait_for("completed", JOBS)
        app.queue("default").pause()
        jobs = app.jobs.query(status="completed", sort="finished_at", limit=JOBS)
        return JOBS / (jobs[-1].finished_at - jobs[0].started_at).total_seconds()

    return case


def family_of(worker: psutil.Popen) -> list[psutil.Process]:
    return [worker, *worker.children(recursive=True)]


def after_a_million(run: Run) -> float:
    """With a million finished jobs, which the same worker ran. Its memory on the way is printed."""
    backlog(run, STORED)
    worker, sizes = run.start(), []
    for tenth in (1, 5, 10):
        run.wait_for("completed", STORED * tenth // 10)
        sizes.append(sum(process.memory_info().rss for process in family_of(worker)) / 1e6)
    print("Resident MB after 100,000, 500,000 and 1,000,000 jobs:", *(f"{size:.0f}" for size in sizes))
    app.queue("default").pause()
    backlog(run)
    app.queue("default").resume()
    # Not by counting the million, which would take a core from the worker.
    while worker.poll() is None and app.jobs.aggregate(status=["waiting", "active"]):
        time.sleep(0.3)
    run.wait_for("completed", STORED + JOBS)
    return run.drain(JOBS)


def idle(run: Run) -> float:
    worker = run.start()
    time.sleep(3)
    used = [-sum(sum(process.cpu_times()[:2]) for process in family_of(worker))]
    time.sleep(10)
    used.append(sum(sum(process.cpu_times()[:2]) for process in family_of(worker)))
    return 10 * sum(used)


def importing(run: Run) -> float:
    compileall.compile_dir(os.path.dirname(stoker.__file__), quiet=1)  # as an install does
    timing = "import time; began = time.perf_counter(); import stoker; print(time.perf_counter() - began)"
    return 1000 * sorted(float(subprocess.check_output([sys.executable, "-c", timing])) for _ in range(5))[2]


CASES: dict[str, Case] = {
    "plain": lambda run: run.drain(backlog(run)),
    "10kB": of_size(10_000, 10_000),
    "900kB": of_size(900_000, 200),
    "200-queues": many_queues,
    "4-workers": four_workers,
    "5ms": lambda run: run.drain(run.fill(sleep.prepare(0.005) for _ in range(20_000))),
    "1%-take-100ms": lambda run: run.drain(run.fill(sleep.prepare(0.1 * (n % 100 == 0)) for n in range(JOBS))),
    "10%-fail-once": lambda run: run.drain(run.fill(flaky.prepare(n % 10 == 0) for n in range(JOBS))),
    "beside-a-producer": beside_a_producer,
    "2ms-away": far_away,
    "1M-waiting": among(priority=-1),
    "1M-delayed": among(delay=86_400),
    "1M-finished": after_a_million,
    "idle": idle,
    "import": importing,
}
UNITS = {"idle": "% of a core", "import": "ms"}

if __name__ == "__main__":
    for store, figures in medians(__doc__, app, "benchmarks.runtime.workload:app", CASES):
        for case, figure in figures.items():
            share = f"{figure / figures['plain']:5.0%} of plain" if "plain" in figures else ""
            shown = f"{figure:>8.1f} {UNITS[case]}" if case in UNITS else f"{figure:>8,.0f} jobs/s {share}"
            print(f"{store:<9} {case:<18} {shown}")
