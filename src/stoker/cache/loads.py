"""One load per key, across processes, threads and coroutines.

In a process, one caller acts for all who found a key in the same state. That state includes the lease,
so whoever looks after an invalidation never joins a load from before it.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from stoker.cache.callers import AsyncCaller, BridgedCaller, Caller, Flight
from stoker.cache.leases import Leases
from stoker.cache.outage import Outage
from stoker.cache.shelf import MISSING, Entry, Shelf, Swap
from stoker.codec import ValueCodec
from stoker.errors import StokerError, StoreUnavailable
from stoker.logs import Logger

_FIRST_PAUSE, _LONGEST_PAUSE = 0.002, 0.1
_LOOK_AGAIN_AFTER = 1.0  # so that an invalidation frees those who wait for a load that hangs

_enclosing_leases: ContextVar[tuple[bytes, ...]] = ContextVar("enclosing_leases", default=())


class Loads:
    def __init__(self, shelf: Shelf, lease: float, logger: Logger) -> None:
        self.shelf = shelf
        self.outage = Outage(shelf, logger)
        self.leases = Leases(shelf, lease)
        self.flights: dict[tuple[str, bytes], Flight] = {}
        self.blocking = Caller(shelf)
        self.awaiting = BridgedCaller(shelf) if shelf.blocks else AsyncCaller(shelf)

    def look(self, key: str) -> Entry | None:
        """In an outage, there is no entry."""
        try:
            if not self.outage.is_on:
                return self.shelf.read(key)
        except StoreUnavailable as error:
            self.outage.begin(error)
        self.outage.look_for_end()
        return None

    async def alook(self, caller: Caller, key: str) -> Entry | None:
        try:
            if not self.outage.is_on:
                return await caller.read(key)
        except StoreUnavailable as error:
            self.outage.begin(error)
        self.outage.look_for_end()
        return None

    async def obtain(self, caller: Caller, key: str, entry: Entry | None, codec: ValueCodec) -> Any:
        """The value, once someone has loaded it, or else a Load: the caller's turn. `entry` is what it last saw."""
        while not self.outage.is_on:
            if (value := self.shelf.decoded(key, entry, codec)) is not MISSING:
                return value
            lease, mine = entry.lease if entry else b"", Flight()
            if lease in _enclosing_leases.get():
                break
            flight = self.flights.setdefault((key, lease), mine)
            if flight is mine:
                try:
                    if lease:
                        await self._outwait(caller, key, entry)
                    elif load := await self.try_claim(caller, key, entry):
                        return load
                finally:
                    self.flights.pop((key, lease)).set_result(None)
            elif caller.would_hold_up(flight):
                break
            else:
                await caller.wait(flight, _LOOK_AGAIN_AFTER)
                outcome = flight.result() if flight.done() else None
                if isinstance(outcome, Exception):
                    raise outcome
                if outcome is not None:
                    entry = Entry(outcome)
                    continue
            entry = await self.alook(caller, key)
        return Load(self, caller, key, None)

    async def _outwait(self, caller: Caller, key: str, leased: Entry | None) -> None:
        pause = _FIRST_PAUSE
        while await self.alook(caller, key) == leased:
            await caller.sleep(pause)
            pause = min(pause * 1.5, _LONGEST_PAUSE)

    async def try_claim(self, caller: Caller, key: str, seen: Entry | None) -> Load | None:
        try:
            return None if self.outage.is_on else await self.claim(caller, key, seen)
        except StoreUnavailable as error:
            self.outage.begin(error)
            return None

    async def claim(self, caller: Caller, key: str, seen: Entry | None) -> Load | None:
        """Take the key's lease, if its entry is still the one seen."""
        earlier = seen or Entry()
        leased = Entry(earlier.value, earlier.expires_at, os.urandom(12))
        load = Load(self, caller, key, leased)
        try:
            if await caller.swap(Swap(key, leased, self.leases.seconds, old=seen)):
                self.leases.keep(key, leased)
                return load
        except StoreUnavailable:
            load.end(None)
            raise
        except BaseException as error:
            await load.abandon(error)
            raise
        load.end(None)
        return None


class Load:
    """A turn to load a key, which ends in `store` or `abandon`. Without a lease, neither does anything."""

    def __init__(self, loads: Loads, caller: Caller, key: str, leased: Entry | None) -> None:
        self._loads, self._caller, self._key, self._leased = loads, caller, key, leased
        if leased is not None:
            loads.flights[key, leased.lease] = Flight()

    @contextmanager
    def running(self) -> Iterator[None]:
        """A loader that asks for its own key must not wait for itself."""
        own = (self._leased.lease,) if self._leased else ()
        token = _enclosing_leases.set(_enclosing_leases.get() + own)
        try:
            yield
        finally:
            with suppress(ValueError):  # a coroutine that was dropped is closed in any context
                _enclosing_leases.reset(token)

    async def store(self, raw: bytes, ttl: float) -> StokerError | None:
        """Returns why the value was not stored, which most callers have no use for."""
        if self._leased is None:
            return None
        failure: StokerError | None = self._loads.shelf.oversize(raw)
        try:
            await self._caller.swap(Swap(self._key, None if failure else Entry(raw), ttl, old=self._leased))
        except StoreUnavailable as error:
            self._loads.outage.begin(failure := error)
        self.end(raw)
        return failure

    async def abandon(self, error: BaseException | None = None) -> None:
        """Those who wait in this process share an error. After anything else, one of them takes over."""
        leased = self._leased
        if leased is None:
            return
        earlier = None if leased.value is None else Entry(leased.value, leased.expires_at)
        try:
            if not self._loads.outage.is_on and not isinstance(error, GeneratorExit):
                await self._caller.tidy(Swap(self._key, earlier, old=leased))
        except StoreUnavailable as failure:
            self._loads.outage.begin(failure)
        finally:
            self.end(error if isinstance(error, Exception) else None)

    def end(self, outcome: bytes | Exception | None) -> None:
        leased, self._leased = self._leased, None
        if leased is not None:
            self._loads.leases.forget(leased)
            self._loads.flights.pop((self._key, leased.lease)).set_result(outcome)
