"""How a caller waits. The steps of a load are written once, as coroutines over one of these."""

import threading
import time
from concurrent.futures import Future, wait
lazy import asyncio

from stoker.bridge import Bridges
from stoker.cache.shelf import Entry, Shelf, Swap
from stoker.twins import in_thread

_TIME_TO_TIDY = 0.5
_GUESSED_SIZE = 16 << 10  # of a value yet to be read, which bounds how many are read together


class Flight(Future[bytes | Exception | None]):
    """What one caller is doing for others in its process. It ends in a value, an error, or None: look again."""

    def __init__(self) -> None:
        super().__init__()
        self.thread = threading.get_ident()
        self.set_running_or_notify_cancel()  # so that no waiter can cancel it


class Caller:
    """Blocks its thread. Its coroutines never suspend, and `without_loop` runs them."""

    def __init__(self, shelf: Shelf) -> None:
        self._shelf = shelf

    async def read(self, key: str) -> Entry | None:
        return self._shelf.read(key)

    async def swap(self, swap: Swap) -> bool:
        return self._shelf.swap([swap])[0]

    async def tidy(self, swap: Swap) -> None:
        """A swap on the way out of an error or a cancellation."""
        await self.swap(swap)

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def wait(self, flight: Flight, seconds: float) -> None:
        wait([flight], seconds)

    def would_hold_up(self, flight: Flight) -> bool:
        return flight.thread == threading.get_ident()


class AsyncCaller(Caller):
    """For a shelf that never blocks."""

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def wait(self, flight: Flight, seconds: float) -> None:
        ended = asyncio.wrap_future(flight)
        try:
            await asyncio.wait([ended], timeout=seconds)
        finally:
            ended.cancel()

    def would_hold_up(self, flight: Flight) -> bool:
        return False


class BridgedCaller(AsyncCaller):
    """For a shelf that blocks. Calls that arrive together share a round trip."""

    def __init__(self, shelf: Shelf) -> None:
        super().__init__(shelf)
        self._reads = Bridges[str, Entry | None](shelf.read_many, lambda key: _GUESSED_SIZE)
        self._swaps = Bridges[Swap, bool](shelf.swap, lambda swap: len((swap.new and swap.new.value) or b""))
        self._readers = self._lone_reads = 0

    async def read(self, key: str) -> Entry | None:
        if self._shelf.reads_at_once:
            return self._shelf.read(key)
        self._readers += 1
        self._lone_reads = self._lone_reads + 1 if self._readers == 1 else 0
        try:
            # With no one to share a trip, the bridge is a detour. But the first of a crowd must not go ahead of it.
            if self._lone_reads > 1:
                return await in_thread(self._shelf.read, key)
            return (await self._reads.submit([key]))[0]
        finally:
            self._readers -= 1

    async def swap(self, swap: Swap) -> bool:
        return (await self._swaps.submit([swap]))[0]

    async def tidy(self, swap: Swap) -> None:
        # It goes ahead even if the caller is cancelled again, and a slow store does not hold the caller up.
        answer = self._swaps.submit([swap])
        answer.add_done_callback(lambda done: done.cancelled() or done.exception())
        await asyncio.wait([answer], timeout=_TIME_TO_TIDY)
