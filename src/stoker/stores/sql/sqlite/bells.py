"""Wake-ups for SQLite, which has none of its own.

Each listening worker keeps a named pipe in a folder beside the database, and a writer puts a byte
into each after its commit. Where that cannot work, a watch falls back on a short timer.
"""

import errno
import os
import secrets
import selectors
import sys
import threading
import time
from contextlib import suppress

from stoker.stores.contract import Watch

_POLL = 0.025
_LISTING_TRUSTED_FOR = 0.05


class Bells:
    """`folder` is None for a database in memory, whose listeners are all in this process."""

    def __init__(self, folder: str | None) -> None:
        self._folder = folder if hasattr(os, "mkfifo") else None
        self._is_private = folder is None
        self._local: set[_LocalWatch] = set()
        self._pipes: list[str] = []
        self._listed_at = 0.0

    def ring(self) -> None:
        for watch in tuple(self._local):
            watch.rung.set()
        if self._folder is None:
            return
        if (now := time.monotonic()) >= self._listed_at + _LISTING_TRUSTED_FOR:
            self._listed_at, self._pipes = now, _pipes_in(self._folder)
        for path in self._pipes:
            _ring(path)

    def watch(self) -> Watch:
        if self._folder is not None:
            with suppress(OSError):
                return _PipeWatch(self._folder)
        return _LocalWatch(self._local, polls=not self._is_private)


def _pipes_in(folder: str) -> list[str]:
    try:
        return [f"{folder}/{name}" for name in os.listdir(folder) if name.endswith(".bell")]
    except OSError:
        return []


def _ring(path: str) -> None:
    if sys.platform == "win32":
        return
    try:
        pipe = os.open(path, os.O_WRONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
    except OSError as error:
        if error.errno == errno.ENXIO:  # its worker is gone
            with suppress(OSError):
                os.unlink(path)
        return
    with suppress(OSError):  # a full pipe has been rung already
        os.write(pipe, b"!")
    os.close(pipe)


class _PipeWatch(Watch):
    def __init__(self, folder: str) -> None:
        if sys.platform == "win32":
            raise OSError("Windows has no named pipes in folders")
        os.makedirs(folder, exist_ok=True)
        draft = f"{folder}/{secrets.token_hex(8)}"
        os.mkfifo(draft)
        # Open for writing too, or the pipe would read as ended between two writers.
        self._pipe = os.open(draft, os.O_RDWR | os.O_NONBLOCK)
        # Renamed only now, because a bell with no listener is taken for a dead worker's.
        self._path = f"{draft}.bell"
        os.rename(draft, self._path)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._pipe, selectors.EVENT_READ)
        self._unknown_until = time.monotonic() + _LISTING_TRUSTED_FOR
        self._is_new = True

    def wait(self, timeout: float) -> bool:
        if self._is_new:  # writers may not have seen this bell yet, so poll until they must have
            self._is_new = time.monotonic() < self._unknown_until
            self._hear(min(timeout, _POLL))
            return True
        return self._hear(timeout)

    def _hear(self, timeout: float) -> bool:
        return bool(self._selector.select(timeout) and os.read(self._pipe, 1 << 16))

    def close(self) -> None:
        with suppress(OSError):
            os.unlink(self._path)
            os.rmdir(os.path.dirname(self._path))
        self._selector.close()
        os.close(self._pipe)


class _LocalWatch(Watch):
    def __init__(self, listeners: set[_LocalWatch], *, polls: bool) -> None:
        self.rung = threading.Event()
        self._listeners, self._polls = listeners, polls
        listeners.add(self)

    def wait(self, timeout: float) -> bool:
        was_rung = self.rung.wait(min(timeout, _POLL) if self._polls else timeout)
        self.rung.clear()
        return was_rung or self._polls

    def close(self) -> None:
        self._listeners.discard(self)
