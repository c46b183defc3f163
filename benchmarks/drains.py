"""Draining a backlog under real workers, for the benchmarks that compare Stoker with itself."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import psutil

from benchmarks import machine
from benchmarks.harness import SCRATCH
from benchmarks.stores import STORES
from stoker import App, Job, Prepared


class Run(ExitStack):
    """One measurement, on an empty store. `address` is where workers find the app."""

    def __init__(self, app: App, address: str, url: str) -> None:
        super().__init__()
        self.app, self.url, self._address = app, url, address
        self.workers: list[psutil.Popen] = []
        app.reconfigure(url=url)
        self.callback(app.close)

    def fill(self, jobs: Iterable[Prepared[Any]]) -> int:
        return len(self.app.enqueue_many(jobs, atomic=False))

    def start(self, *options: str, url: str | None = None) -> psutil.Popen:
        options = ("--concurrency", "100", "--grace", "0", "--log-level", "error", *options)
        command = [sys.executable, "-m", "stoker", "worker", self._address, *options]
        worker = psutil.Popen(command, env=os.environ | {"STOKER_URL": url or self.url}, stdout=subprocess.DEVNULL)
        self.workers.append(worker)
        self.callback(worker.wait)
        self.callback(worker.terminate)
        return worker

    def resume_with(self, workers: int) -> None:
        """Start this many, and resume the paused default queue once all are there."""
        for _ in range(workers):
            self.start()
        while len(self.app.workers()) < workers:
            time.sleep(0.1)
        self.app.queue("default").resume()

    def wait_for(self, status: str, count: int, queue: str | list[str] | None = None) -> None:
        while sum(group["count"] for group in self.app.jobs.aggregate(status=status, queue=queue)) < count:
            if any(worker.poll() is not None for worker in self.workers) or self.app.jobs.query(status="failed"):
                raise SystemExit("A worker ended, or a job failed.")
            time.sleep(0.3)

    def finish(self, count: int, queue: str | list[str] | None = None) -> list[Job[Any]]:
        """Have this many jobs completed, by one worker unless some were started."""
        if not self.workers:
            self.start()
        self.wait_for("completed", count, queue)
        return self.app.jobs.query(status="completed", queue=queue, sort="-finished_at", limit=count)

    def drain(self, count: int, queue: str | list[str] | None = None) -> float:
        """Jobs a second, from the first start to the last end by the store's own record."""
        jobs = self.finish(count, queue)
        began = min(job.started_at for job in jobs if job.started_at)
        return count / (max(job.finished_at for job in jobs if job.finished_at) - began).total_seconds()


Case = Callable[[Run], float | None]  # None: it does not apply to this store


def medians(
    doc: str | None, app: App, address: str, cases: Mapping[str, Case]
) -> Iterator[tuple[str, dict[str, float]]]:
    """Take the cases that the command line asks for, in interleaved rounds. Yields each store with its figures."""
    parser = argparse.ArgumentParser(description=doc, formatter_class=argparse.RawDescriptionHelpFormatter)
    names = ",".join(cases).replace("%", "%%")
    parser.add_argument("--store", action="append", choices=list(STORES))
    parser.add_argument("--only", type=lambda text: text.split(","), default=list(cases), help=names)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print(machine.describe())
    SCRATCH.mkdir(exist_ok=True)
    for name in options.store or ["sqlite", "redis", "postgres"]:
        figures: dict[str, list[float]] = {case: [] for case in cases if case in options.only}
        with STORES[name](sys.executable) as store:
            for _ in range(options.rounds):
                for case, found in figures.items():
                    with (
                        tempfile.TemporaryDirectory(dir=SCRATCH) as folder,
                        store.fresh(Path(folder)) as url,
                        Run(app, address, url) as run,
                    ):
                        found += filter(None, [cases[case](run)])
        yield name, {case: statistics.median(found) for case, found in figures.items() if found}
