"""What metrics cost: the drain with and without them, and a scrape and a health report of a full store.

    python -m benchmarks.metrics [--store sqlite] [--rounds 3] [--jobs 50000] [--scrape-of 1000000 --queues 200]

Each round drains a backlog once in each mode, on an empty store. A ratio is the median of the rounds' ratios to "off".
A drain is timed by the store, from the first start to the last end.
"""

import argparse
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from benchmarks.stores import STORES
from benchmarks.trial import PAYLOAD
from stoker import App

MODES = {
    "off": "no port and no StatsD",
    "port": "--port, scraped every second",
    "statsd": "StatsD",
    "own": "--port, and each job adds to a counter",
}
_COUNTS = os.environ.get("BENCHMARK_MODE") == "own"

app = App(statsd=os.environ.get("BENCHMARK_STATSD"))


@app.task(name="work")
async def work(payload: dict[str, Any]) -> None:
    if _COUNTS:
        app.metrics.increment("orders.created")


@contextmanager
def filled(store: Any, jobs: int, queues: int = 1) -> Iterator[str]:
    tasks = [work, *[work.using(queue=app.queue(f"queue-{number}").name) for number in range(1, queues)]]
    with tempfile.TemporaryDirectory() as folder, store.fresh(Path(folder)) as url:
        app.reconfigure(url=url)
        app.enqueue_many((tasks[number % queues].prepare(PAYLOAD) for number in range(jobs)), atomic=False)
        try:
            yield url
        finally:
            app.close()


def drain(store: Any, mode: str, jobs: int) -> float:
    with filled(store, jobs) as url, socket.socket(type=socket.SOCK_DGRAM) as statsd:
        statsd.bind(("127.0.0.1", 0))
        variables = {"STOKER_URL": url, "BENCHMARK_MODE": mode}
        command = ["worker", "benchmarks.metrics:app", "--burst", "--concurrency", "100", "--log-level", "error"]
        if mode == "statsd":
            variables["BENCHMARK_STATSD"] = f"127.0.0.1:{statsd.getsockname()[1]}"
        elif mode != "off":
            command += ["--port", "0", "--host", "127.0.0.1"]
        command = [sys.executable, "-m", "stoker", *command]
        with subprocess.Popen(command, env=os.environ | variables, stdout=subprocess.PIPE, text=True) as worker:
            if "--port" in command:
                _keep_scraping(worker)
            worker.communicate()
        if (done := app.queue("default").counts()["completed"]) != jobs:
            sys.exit(f"{mode}: {done:,} of {jobs:,} jobs completed.")
        first, last = (app.jobs.query(sort=order, limit=1)[0] for order in ("finished_at", "-finished_at"))
        assert first.started_at
        assert last.finished_at
        return jobs / (last.finished_at - first.started_at).total_seconds()


def _keep_scraping(worker: subprocess.Popen[str]) -> None:
    assert worker.stdout
    address = next(line for line in worker.stdout if line.startswith("Serving")).split("/")[2]
    while worker.poll() is None:
        with suppress(ConnectionError):  # it has just finished
            (connection := HTTPConnection(address)).request("GET", "/metrics")
            connection.getresponse().read()
        with suppress(subprocess.TimeoutExpired):
            worker.wait(1)


def scrapes(store: Any, jobs: int, queues: int) -> None:
    with filled(store, jobs, queues):
        print(f"{jobs:,} jobs waiting in {queues} queues, in ms")
        import prometheus_client  # noqa: F401  # or the first scrape would count its import

        calls = {"scrape": app.metrics.render, "health": app.health.report, "ready": lambda: app.health.report("ready")}
        for name, call in calls.items():
            times = []
            for _ in range(20):
                began = time.perf_counter()
                call()
                times.append((time.perf_counter() - began) * 1000)
            print(f"{name:<8} the first {times[0]:>6.1f}, the median {statistics.median(times):>6.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--store", choices=STORES, default="sqlite")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=50_000)
    parser.add_argument("--mode", choices=list(MODES)[1:], action="append", help="default: all")
    parser.add_argument("--scrape-of", type=int, metavar="JOBS", help="time scrapes instead of the drain")
    parser.add_argument("--queues", type=int, default=1, help="that the jobs of --scrape-of lie in")
    given = parser.parse_args()
    with STORES[given.store](sys.executable) as store:
        if given.scrape_of:
            return scrapes(store, given.scrape_of, given.queues)
        modes = ["off", *(given.mode or list(MODES)[1:])]
        # Every other round runs backwards, so that a drifting machine favours no mode.
        rounds = [
            {mode: drain(store, mode, given.jobs) for mode in modes[:: (-1) ** turn]} for turn in range(given.rounds)
        ]
    for mode in modes:
        rate = statistics.median(each[mode] for each in rounds)
        ratios = sorted(each[mode] / each["off"] for each in rounds)
        spread = f"{ratios[0]:.2f} to {ratios[-1]:.2f}"
        print(f"{MODES[mode]:<40} {rate:>8,.0f} jobs/s  {statistics.median(ratios):.2f} ({spread})")
    return None


if __name__ == "__main__":
    main()
