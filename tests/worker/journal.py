"""What tasks did, kept in a file outside the queue, so that a test need not take the store's word."""

import fcntl
import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from types import SimpleNamespace

from tests.support.places import wait_for

FOLDER = "STOKER_TEST_JOURNAL"


def _path(name: str) -> Path:
    return Path(os.environ[FOLDER], name)


def note(kind: str, tag: str = "", **details) -> None:
    entry = {"kind": kind, "tag": tag, "at": time.monotonic(), "pid": os.getpid(), "worker": os.getppid(), **details}
    with _path("entries").open("ab", buffering=0) as file:  # one appending write, so that lines never mix
        file.write(json.dumps(entry).encode() + b"\n")


@contextmanager
def run(tag: str) -> Iterator[None]:
    """Note a start, an end unless the run is cut short, and an overlap if the tag's last run is still alive."""
    with _path(f"lock-{tag}").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            note("overlap", tag)
        note("start", tag)
        yield
        note("end", tag)


def entries(kind: str | None = None, tag: str | None = None) -> list[SimpleNamespace]:
    path = _path("entries")
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    return [entry for entry in map(_parsed, lines) if kind in (None, entry.kind) and tag in (None, entry.tag)]


@lru_cache(10_000)  # a test that waits reads the same lines over and over
def _parsed(line: bytes) -> SimpleNamespace:
    return SimpleNamespace(**json.loads(line))


def tags(kind: str) -> list[str]:
    return [entry.tag for entry in entries(kind)]


def wait(kind: str, tag: str | None = None, count: int = 1) -> list[SimpleNamespace]:
    __tracebackhide__ = True
    wait_for(lambda: len(entries(kind, tag)) >= count, 40, f"{count} of {kind} {tag or ''}")
    return entries(kind, tag)


def most_at_once() -> int:
    running = most = 0
    for entry in entries():
        running += {"start": 1, "end": -1}.get(entry.kind, 0)
        most = max(most, running)
    return most


def open_gate() -> None:
    """Let the jobs that wait at the gate finish."""
    _path("gate").touch()


def is_gate_open() -> bool:
    return _path("gate").exists()


def close_gate() -> None:
    _path("gate").unlink()
