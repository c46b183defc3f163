"""Merging the async calls that arrive together into one blocking call, and so into one commit."""

from __future__ import annotations

import asyncio
import time
import weakref
from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

from stoker.errors import StoreUnavailable
from stoker.twins import in_thread

Item = TypeVar("Item")
Answer = TypeVar("Answer")

_MOST_ITEMS = 5_000
_MOST_BYTES = 8 << 20
_WORTH_SPLITTING = 16  # callers
_HEAD_START = 0.5  # of the processor time that the last call took
_LONGEST_HEAD_START = 0.0015


class Bridge(Generic[Item, Answer]):
    """Serves one event loop. `call` gives one answer per item, and does all of them or none."""

    def __init__(self, call: Callable[[list[Item]], list[Answer]], weigh: Callable[[Item], int]) -> None:
        self._call, self._weigh = call, weigh
        self._waiting: deque[tuple[list[Item], asyncio.Future[list[Answer]]]] = deque()
        self._pump: asyncio.Task[None] | None = None
        self._cost_per_item = 0.0
        self._crowds = deque([0], maxlen=2)  # how many callers there were, of late, when some had to wait for a call

    def submit(self, loop: asyncio.AbstractEventLoop, items: list[Item]) -> asyncio.Future[list[Answer]]:
        answer: asyncio.Future[list[Answer]] = loop.create_future()
        self._waiting.append((items, answer))
        if self._pump is None or self._pump.done():
            self._pump = loop.create_task(self._run())
        return answer

    async def _run(self) -> None:
        callers: list[tuple[list[Item], asyncio.Future[list[Answer]]]] = []
        try:
            while callers := self._take():
                await self._serve(callers)
        finally:
            self._pump = None
            for _, answer in (*callers, *self._waiting):  # left only if the loop is shutting down
                answer.cancel()

    def _take(self) -> list[tuple[list[Item], asyncio.Future[list[Answer]]]]:
        # Callers that take turns do best in two equal groups: one is answered while the other's call is made.
        crowd = max(self._crowds)
        most = (max(crowd, len(self._waiting)) + 1) // 2 if crowd >= _WORTH_SPLITTING else len(self._waiting)
        callers: list[tuple[list[Item], asyncio.Future[list[Answer]]]] = []
        count = size = 0
        while self._waiting and len(callers) < most and count < _MOST_ITEMS and size < _MOST_BYTES:
            items, answer = caller = self._waiting.popleft()
            if not answer.cancelled():
                callers.append(caller)
                count += len(items)
                size += sum(map(self._weigh, items))
        return callers

    def _timed_call(self, items: list[Item]) -> list[Answer]:
        began = time.thread_time()
        answers = self._call(items)
        self._cost_per_item = (time.thread_time() - began) / max(len(items), 1)
        return answers

    async def _serve(self, callers: list[tuple[list[Item], asyncio.Future[list[Answer]]]]) -> None:
        try:
            answers = await in_thread(self._timed_call, [item for items, _ in callers for item in items])
        except Exception as error:
            if isinstance(error, StoreUnavailable):
                # Those behind have been waiting on the same outage, and are due their answer in time too.
                callers += self._waiting
                self._waiting.clear()
            for _, answer in callers:
                if not answer.done():
                    answer.set_exception(error)
            return
        self._crowds.append(len(callers) + len(self._waiting) if self._waiting else 0)
        if len(self._waiting) >= _WORTH_SPLITTING // 2:
            # A busy loop keeps the GIL, so the next call would not begin until these callers had all been answered.
            # Let it get as far as the store first: then they are answered while it waits for the disk or the network.
            head_start = self._cost_per_item * len(self._waiting) * _HEAD_START
            asyncio.get_running_loop().call_soon(time.sleep, min(head_start, _LONGEST_HEAD_START))
        start = 0
        for items, answer in callers:
            if not answer.done():
                answer.set_result(answers[start : start + len(items)])
            start += len(items)


class Bridges(Generic[Item, Answer]):
    """A bridge for each event loop."""

    def __init__(self, call: Callable[[list[Item]], list[Answer]], weigh: Callable[[Item], int]) -> None:
        self._call, self._weigh = call, weigh
        self._by_loop = weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, Bridge[Item, Answer]]()

    def submit(self, items: list[Item]) -> asyncio.Future[list[Answer]]:
        loop = asyncio.get_running_loop()
        bridge = self._by_loop.get(loop) or self._by_loop.setdefault(loop, Bridge(self._call, self._weigh))
        return bridge.submit(loop, items)
