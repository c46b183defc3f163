"""What really ran, kept outside the queue: one append-only file per process.

Each line is one unbuffered write, so it survives the SIGKILL of its writer. Times are monotonic,
which all processes of a machine share.
"""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from stoker import current_job

FOLDER_VARIABLE = "SOAK_LEDGER"
WORKER_VARIABLE = "SOAK_WORKER"


@dataclass(slots=True)
class Run:
    tag: str  # the job returns or raises it, so the store tells which run it kept
    number: int
    attempt: int
    worker: str
    pid: int
    began: float
    ended: float | None = None
    outcome: str | None = None  # "returned", or the type of what it raised
    thread_free_at: float = 0  # its thread's previous entry: it was taken up no earlier
    confirmed: bool = False  # its worker announced that the result was stored


def file_of(folder: Path, worker: str, pid: int) -> Path:
    return folder / f"{worker}-{pid}"


@cache
def _descriptor() -> int:
    path = file_of(Path(os.environ[FOLDER_VARIABLE]), os.environ[WORKER_VARIABLE], os.getpid())
    return os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)


def _write(event: str, tag: str, *details: object) -> None:
    words = (event, tag, f"{time.monotonic():.6f}", threading.get_native_id(), *details)
    os.write(_descriptor(), f"{' '.join(map(str, words))}\n".encode())


@contextmanager
def recorded(number: int) -> Iterator[str]:
    """Note the start and the end of a run, and give its tag."""
    tag = f"{os.getpid()}:{time.monotonic_ns()}:{number}"
    _write("start", tag, number, current_job().attempt)
    try:
        yield tag
    except BaseException as error:
        _write("end", tag, type(error).__name__)
        raise
    _write("end", tag, "returned")


def confirm(tag: str) -> None:
    _write("stored", tag)


def read_runs(folder: Path) -> list[Run]:
    """Every run, in order of starting."""
    runs: dict[str, Run] = {}
    confirmed = []
    for path in folder.iterdir():
        worker, pid = path.name.split("-")
        last_entry: dict[str, float] = {}
        # A kill can cut the last line short, where it straddles two pages.
        for line in path.read_text().split("\n")[:-1]:
            event, tag, at, thread, *details = line.split()
            if event == "start":
                run = runs[tag] = Run(tag, int(details[0]), int(details[1]), worker, int(pid), float(at))
                run.thread_free_at = last_entry.get(thread, 0)
            elif event == "end":
                runs[tag].ended, runs[tag].outcome = float(at), details[0]
            else:
                confirmed.append(tag)
            last_entry[thread] = float(at)
    for tag in confirmed:
        runs[tag].confirmed = True
    return sorted(runs.values(), key=lambda run: run.began)
