"""Clients that wait for a message.

One thread per store and process listens for hints. Waiters stand in lines, and only the first of a line is woken by a
hint, or polls. One that gets a message wakes two more, so a burst reaches everyone in a few rounds.
"""

import threading
import time
from abc import ABC, abstractmethod
from contextlib import closing, suppress
from itertools import islice
from typing import Self
lazy import asyncio

from stoker.forks import start_in_each_process
from stoker.stores.contract import Store
from stoker.threads import start_thread

_POLL = 0.5  # hints may be lost; this is the guarantee
_REVIEW_EVERY = 0.1
_BETWEEN_HINTS = 0.002  # some stores hint at every queue's traffic
_LINGER = 2.0
_MOST_AWAKE = 256

_Line = dict["_Place", None]


class _Room:
    """All who wait in this process."""

    def __init__(self) -> None:
        start_in_each_process(self)

    def start_afresh(self) -> None:
        self.lock = threading.Lock()
        self.hints = 0
        # By queue and event loop, since a loop that is blocked must hold up no waiter outside it.
        self.lines: dict[Store, dict[tuple[str, object], _Line]] = {}

    def keep_watch(self, store: Store) -> None:
        try:
            while queues := self._queues_or_leave(store):
                self._watch(store, queues)
        except BaseException:
            with self.lock:  # those who wait go on polling
                self.lines.pop(store, None)
            raise

    def _queues_or_leave(self, store: Store) -> set[str]:
        with self.lock:
            queues = {queue for queue, _ in self.lines[store]}
            if not queues:
                del self.lines[store]
            return queues

    def _watch(self, store: Store, queues: set[str]) -> None:
        """Returns once someone waits on another queue, or nobody has waited for a while."""
        lines, needed_at = self.lines[store], time.monotonic()
        with closing(store.watch(sorted(queues))) as watch:
            is_hinted = True  # for what came before we listened
            while time.monotonic() - needed_at < _LINGER:
                with self.lock:
                    self.hints += is_hinted
                    for (queue, _), line in lines.items():
                        if queue not in queues:
                            return
                        if is_hinted:
                            next(iter(line)).wake()
                        needed_at = time.monotonic()
                if is_hinted:
                    time.sleep(_BETWEEN_HINTS)
                is_hinted = watch.wait(_REVIEW_EVERY)


_room = _Room()


def hints_so_far() -> int:
    """Read this before the claim that may come back empty, so that no hint falls between it and the wait."""
    return _room.hints


class _Place(ABC):
    def __init__(self, store: Store, queue: str, hints: int, loop: object) -> None:
        self.was_served = self.is_awake = False
        self._store, self._key, self._hints = store, (queue, loop), hints

    def wake(self) -> None:
        self.is_awake = True
        self._signal()

    @abstractmethod
    def _signal(self) -> None: ...

    def __enter__(self) -> Self:
        with _room.lock:
            if self._store not in _room.lines:
                _room.lines[self._store] = {}
                start_thread("messages", _room.keep_watch, self._store)
            self._lines = _room.lines[self._store]
            self._line = self._lines.setdefault(self._key, {})
            self._line[self] = None
            if _room.hints != self._hints and self._is_first():
                self.wake()
        return self

    def __exit__(self, *error: object) -> None:
        with _room.lock:
            was_first = self._is_first()
            del self._line[self]
            if self.was_served:
                for place in islice((p for p in islice(self._line, _MOST_AWAKE) if not p.is_awake), 2):
                    place.wake()
            if was_first and self._line:  # the next one polls from now on
                next(iter(self._line)).wake()
            if not self._line:
                del self._lines[self._key]

    def _is_first(self) -> bool:
        return next(iter(self._line)) is self

    def _nap(self, left: float, due_in: float) -> float:
        with _room.lock:
            self.is_awake = False
            return min(left, max(due_in, 0) + 0.001, _POLL) if self._is_first() else min(left, 3600)


class Waiter(_Place):
    def __init__(self, store: Store, queue: str, hints: int) -> None:
        super().__init__(store, queue, hints, None)
        self._woken = threading.Event()

    def _signal(self) -> None:
        self._woken.set()

    def sleep(self, deadline: float, due_in: float) -> bool:
        """Until another claim is worth making. False once the time is up."""
        if (left := deadline - time.monotonic()) <= 0:
            return False
        self._woken.wait(self._nap(left, due_in))
        self._woken.clear()
        return True


class AsyncWaiter(_Place):
    def __init__(self, store: Store, queue: str, hints: int) -> None:
        self._loop = asyncio.get_running_loop()
        super().__init__(store, queue, hints, self._loop)
        self._woken = asyncio.Event()

    def _signal(self) -> None:
        with suppress(RuntimeError):  # its loop is closed
            self._loop.call_soon_threadsafe(self._woken.set)

    async def sleep(self, deadline: float, due_in: float) -> bool:
        if (left := deadline - time.monotonic()) <= 0:
            return False
        timer = self._loop.call_later(self._nap(left, due_in), self._woken.set)
        try:
            await self._woken.wait()
        finally:
            timer.cancel()
        self._woken.clear()
        return True
