"""Wake-ups for SQLite, which has none of its own.

Each listening worker keeps a named pipe in a folder beside the database, and a writer puts a byte
into each after its commit. Where that cannot work, a watch falls back on a short timer.
"""

from __future__ import annotations

import errno
import os
import secrets
import selectors
import sys
import threading
from contextlib import suppress

from stoker.stores.contract import Watch

_POLL = 0.025


class Bells:
    """`folder` is None for a database in memory, whose listeners are all in this process."""

    def __init__(self, folder: str | None) -> None:
        self._folder = folder if hasattr(os, "mkfifo") else None
        self._is_private = folder is None
        self._local: set[_LocalWatch] = set()

    def ring(self) -> None:
        for watch in tuple(self._local):
            watch.rung.set()
        if self._folder is None or not os.access(self._folder, os.F_OK):
            return
        with suppress(OSError):
            for name in os.listdir(self._folder):
                if name.endswith(".bell"):
                    _ring(f"{self._folder}/{name}")

    def watch(self) -> Watch:
        if self._folder is not None:
            with suppress(OSError):
                return _PipeWatch(self._folder)
        return _LocalWatch(self._local, polls=not self._is_private)


def _ring(path: str) -> None:
    if sys.platform == "win32":
        return
    try:
        pipe = os.open(path, os.O_WRONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
    except OSError as error:
        if error.errno == errno.ENXIO:  # its worker is gone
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

    def wait(self, timeout: float) -> bool:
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
