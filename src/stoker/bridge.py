"""Merging the async calls that arrive together into one blocking call, and so into one commit."""

import weakref
from collections import deque
from collections.abc import Callable, MutableMapping
lazy import asyncio

from stoker.errors import StoreUnavailable
from stoker.twins import in_thread

_MOST_ITEMS = 5_000
_MOST_BYTES = 8 << 20
_MOST_GATHERED = 200  # callers; beyond that, a commit's own cost no longer counts
_QUIET_TURNS = 3  # of the loop: from a reply to the same client's next call


class Bridge[Item, Answer]:
    """Serves one event loop. `call` gives one answer per item, and does all of them or none."""

    def __init__(self, call: Callable[[list[Item]], list[Answer]], weigh: Callable[[Item], int]) -> None:
        self._call, self._weigh = call, weigh
        self._waiting: deque[tuple[list[Item], asyncio.Future[list[Answer]]]] = deque()
        self._pump: asyncio.Task[None] | None = None
        self._crowd = 0  # how many callers there were when the last call ended

    def submit(self, loop: asyncio.AbstractEventLoop, items: list[Item]) -> asyncio.Future[list[Answer]]:
        answer: asyncio.Future[list[Answer]] = loop.create_future()
        self._waiting.append((items, answer))
        if self._pump is None or self._pump.done():
            self._pump = loop.create_task(self._run())
        return answer

    async def _run(self) -> None:
        callers: list[tuple[list[Item], asyncio.Future[list[Answer]]]] = []
        try:
            while self._waiting:
                await self._gather()
                if callers := self._take():
                    await self._serve(callers)
        finally:
            self._pump = None
            for _, answer in (*callers, *self._waiting):  # left only if the loop is shutting down
                answer.cancel()

    async def _gather(self) -> None:
        """Those just answered often call again at once. While they keep coming, one commit can serve them all."""
        quiet_turns = 0
        while quiet_turns < _QUIET_TURNS and (count := len(self._waiting)) < self._crowd:
            await asyncio.sleep(0)
            quiet_turns = quiet_turns + 1 if len(self._waiting) == count else 0

    def _take(self) -> list[tuple[list[Item], asyncio.Future[list[Answer]]]]:
        callers: list[tuple[list[Item], asyncio.Future[list[Answer]]]] = []
        count = size = 0
        while self._waiting and count < _MOST_ITEMS and size < _MOST_BYTES:
            items, answer = caller = self._waiting.popleft()
            if not answer.cancelled():
                callers.append(caller)
                count += len(items)
                for item in items:
                    size += self._weigh(item)
        return callers

    async def _serve(self, callers: list[tuple[list[Item], asyncio.Future[list[Answer]]]]) -> None:
        try:
            answers = await in_thread(self._call, [*items for items, _ in callers])
        except Exception as error:
            if isinstance(error, StoreUnavailable):
                # Those behind have been waiting on the same outage, and are due their answer in time too.
                callers += self._waiting
                self._waiting.clear()
            for _, answer in callers:
                if not answer.done():
                    answer.set_exception(error)
            return
        self._crowd = min(len(callers) + len(self._waiting), _MOST_GATHERED)
        start = 0
        for items, answer in callers:
            end = start + len(items)
            if not answer.done():
                answer.set_result(answers[start:end])
            start = end


class Bridges[Item, Answer]:
    """A bridge for each event loop."""

    def __init__(self, call: Callable[[list[Item]], list[Answer]], weigh: Callable[[Item], int]) -> None:
        self._call, self._weigh = call, weigh
        self._by_loop: MutableMapping[asyncio.AbstractEventLoop, Bridge[Item, Answer]] = weakref.WeakKeyDictionary()

    def submit(self, items: list[Item]) -> asyncio.Future[list[Answer]]:
        loop = asyncio.get_running_loop()
        bridge = self._by_loop.get(loop) or self._by_loop.setdefault(loop, Bridge(self._call, self._weigh))
        return bridge.submit(loop, items)
