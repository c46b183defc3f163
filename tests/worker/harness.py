"""Running `stoker worker` for real, and waiting for what it does."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Self

import psutil
import pytest

from stoker import Job
from tests.support.places import kinds, wait_for
from tests.support.reaper import Reaper

LEASE = 2.0
PATIENCE = 40  # seconds; parallel tests can starve a worker of CPU
ROOT = Path(__file__).parents[2]

on_sqlite = pytest.mark.parametrize("place", ["sqlite"], indirect=True)
# For the faults that every store must withstand.
on_every_store = pytest.mark.parametrize("place", kinds("sqlite", "redis", "postgres", "mysql", "mongo"), indirect=True)


class Worker:
    """`options` are those of the command; None leaves one at its default."""

    def __init__(self, log: Path, traits: str, **options) -> None:
        command = [sys.executable, "-m", "stoker", "worker", "tests.worker.tasks:app"]
        for name, value in options.items():
            flag = "--" + name.replace("_", "-")
            command += [] if value is None else [flag] if value is True else [flag, str(value)]
        self._log = log
        self._reaper = Reaper()
        with log.open("wb") as output:
            self._process = subprocess.Popen(
                command,
                cwd=ROOT,
                env={**os.environ, "STOKER_TEST_TRAITS": traits},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self.pid = self._process.pid
        self._reaper.guard(self.pid)
        self._is_closed = False

    @property
    def log(self) -> str:
        return self._log.read_text()

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def children(self) -> list[int]:
        return [child.pid for child in psutil.Process(self.pid).children()]

    def ready(self) -> Self:
        wait_for(lambda: "\nReady" in self.log or not self.is_running, PATIENCE, "the worker to start")
        assert "\nReady" in self.log
        return self

    def wait_for_log(self, text: str) -> None:
        wait_for(lambda: text in self.log, PATIENCE, f"{text!r} in the log")

    def signal(self, number: int, *, group: bool = False) -> None:
        (os.killpg if group else os.kill)(self.pid, number)

    def exit_status(self) -> int:
        return self._process.wait(PATIENCE)

    def stop(self) -> None:
        self.signal(signal.SIGTERM)
        assert self.exit_status() == 0

    def kill(self) -> None:
        """End the whole process group."""
        if not self._is_closed:
            self._is_closed = True
            with suppress(ProcessLookupError, PermissionError):
                self.signal(signal.SIGKILL, group=True)
            self._reaper.close()
            self._process.wait()


def is_gone(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def ended(job: Job) -> Job:
    __tracebackhide__ = True
    wait_for(lambda: job.refresh().finished_at, PATIENCE, f"the end of {job.id}")
    return job


def summary(job: Job) -> tuple[str, int, list[str]]:
    """The status, the attempts spent and the types of the errors, as stored now."""
    job.refresh()
    return job.status, job.attempt, [error.type for error in job.errors]


def assert_untroubled(jobs: Iterable[Job]) -> None:
    """They complete, with no attempt spent on anything else."""
    for job in jobs:
        assert summary(ended(job)) == ("completed", 1, [])


def wait_for_count(queue, status: str, count: int) -> None:
    __tracebackhide__ = True
    wait_for(lambda: queue.counts()[status] == count, PATIENCE, f"{count} {status} jobs")
