"""Slow readings, shared between pages and viewers. However often one is asked for, it takes a fixed share of time."""

import math
import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from stoker.threads import on_thread
from stoker.web.dashboard.foreground import wait_for

_REST = 10  # times as long as the reading took
_LONGEST_REST = 60.0
_WORTH_WAITING_FOR = 0.05
_TOO_OLD = 120.0
_MOST_KEPT = 64


@dataclass
class _Entry:
    value: Any = None
    error: Exception | None = None
    began: float = -math.inf
    ended: float = -math.inf
    took: float = 0.0
    renewal: Future[None] | None = None

    def renew(self, read: Callable[[], Any]) -> None:
        began = time.monotonic()
        try:
            self.value, self.error = read(), None
        except Exception as error:
            self.value, self.error = None, error
        self.began, self.ended = began, time.monotonic()
        self.took = 0 if self.error else self.ended - began


class Memo:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entries: dict[Hashable, _Entry] = {}
        self._changed_at = -math.inf

    def expire(self) -> None:
        """Someone has changed something, and will want to see it."""
        self._changed_at = time.monotonic()

    def get[T](self, key: Hashable, read: Callable[[], T], patience: float) -> tuple[T | None, bool]:
        """The latest reading, if any, and whether a newer one is under way. Raises what the latest raised."""
        now = time.monotonic()
        with self._lock:
            entry = self._entries[key] = self._entries.pop(key, _Entry())  # to the end, as the last used
            if len(self._entries) > _MOST_KEPT:
                del self._entries[next(iter(self._entries))]
            if now - entry.ended > _TOO_OLD:
                entry.value = entry.error = None
            is_due = entry.began < self._changed_at or now >= entry.ended + min(entry.took * _REST, _LONGEST_REST)
            if is_due and (entry.renewal is None or entry.renewal.done()):
                entry.renewal = on_thread("dashboard", lambda: entry.renew(read))
        if entry.renewal and (entry.value is None or entry.took < _WORTH_WAITING_FOR):
            wait_for(entry.renewal, patience)
        is_renewing = entry.renewal is not None and not entry.renewal.done()
        if error := entry.error:
            raise error.with_traceback(None)
        return entry.value, is_renewing
