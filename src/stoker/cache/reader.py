"""Reads for coroutines, on one thread that merges those that arrive together.

A Bridge would do, but its task and its executor make a lone hit on Redis about a quarter slower.
"""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue

from stoker.cache.shelf import Entry, Shelf
from stoker.errors import StoreUnavailable
from stoker.threads import start_thread

Answer = asyncio.Future[Entry | None]

_MOST_KEYS = 500
_IDLE = 2.0  # seconds after which the thread ends


class Reader:
    """Serves one event loop."""

    def __init__(self, shelf: Shelf) -> None:
        self._shelf = shelf
        self._asked = SimpleQueue[tuple[str, Answer]]()
        self._lock = threading.Lock()
        self._is_running = False

    def read(self, key: str) -> Answer:
        answer: Answer = asyncio.get_running_loop().create_future()
        with self._lock:
            if not self._is_running:
                start_thread("cache-reader", self._run)
                self._is_running = True
            self._asked.put((key, answer))
        return answer

    def _run(self) -> None:
        while True:
            try:
                self._serve([self._asked.get(timeout=_IDLE), *self._take(_MOST_KEYS)])
            except Empty:
                with self._lock:
                    if self._asked.empty():
                        self._is_running = False
                        return

    def _take(self, most: int) -> list[tuple[str, Answer]]:
        return [self._asked.get() for _ in range(min(most, self._asked.qsize()))]

    def _serve(self, asked: list[tuple[str, Answer]]) -> None:
        outcomes: Sequence[Entry | Exception | None]
        try:
            outcomes = self._shelf.read_many([key for key, _ in asked])
        except Exception as error:
            if isinstance(error, StoreUnavailable):  # those behind have been waiting on the same outage
                asked += self._take(self._asked.qsize())
            outcomes = [error] * len(asked)
        with suppress(RuntimeError):  # the loop has closed
            asked[0][1].get_loop().call_soon_threadsafe(_deliver, asked, outcomes)


def _deliver(asked: list[tuple[str, Answer]], outcomes: Sequence[Entry | Exception | None]) -> None:
    for (_, answer), outcome in zip(asked, outcomes, strict=True):
        if answer.done():
            continue
        if isinstance(outcome, Exception):
            answer.set_exception(outcome)
        else:
            answer.set_result(outcome)
