"""Keeping a shared cache within its bound, with no worker's help.

Before it writes, a process books the bytes in a ledger in the store, a share at a time. Whoever finds
the ledger near the bound, or finds that much may have expired, sweeps: it lists the entries, removes
the expired, and evicts those that would expire soonest. A sweep is due only once the writes since the
last one, or the entries that it will remove, are a fixed part of the whole, so its cost per write is constant.
"""

import threading
from collections.abc import Callable
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from stoker.cache import layout
from stoker.stores.clock import SECOND
from stoker.stores.contract import Store
from stoker.stores.rows import Step, Write

# Parts of the bound. Above the first is room for the shares that processes had booked before a sweep.
_EVERYONE_SWEEPS = 15 / 16
_ONE_SWEEPS = 14 / 16
_EVICT_ABOVE = 13 / 16
_EVICT_DOWN_TO = 12 / 16
_LARGEST_SHARE = 1 / 512

_PERIOD = 60 * SECOND
_BATCH = 1000


class Ledger(msgspec.Struct, array_like=True, frozen=True):
    booked: int = 0  # bytes, ever
    booked_at_sweep: int = 0
    kept: int = 0  # bytes that the last sweep left
    half_expired_at: int = 0  # by when half of its entries have expired
    swept_at: int = 0  # when the last sweep began
    is_being_swept: bool = False


class Room:
    def __init__(self, store: Store, max_bytes: int) -> None:
        self._store, self._max_bytes = store, max_bytes
        self._lock = threading.Lock()
        self._credit = self._share = self._good_until = 0

    def take(self, size: int, now: int) -> None:
        """Make room for a write of this many bytes."""
        with self._lock:
            if now >= self._good_until:
                self._credit, self._share, self._good_until = 0, 0, now + _PERIOD
            if size <= self._credit:
                self._credit -= size
                return
            # Shares start small, so a process that writes once and exits books no more than it uses.
            share, self._share = self._share, min(2 * (self._share + size), int(self._max_bytes * _LARGEST_SHARE))
        self._book(size + share, now)
        with self._lock:
            self._credit = share

    def _book(self, size: int, now: int) -> None:
        def booking(ledger: Ledger) -> Ledger:
            sweep = {"swept_at": now, "is_being_swept": True} if self._is_due(ledger, size, now) else {}
            return replace(ledger, booked=ledger.booked + size, **sweep)

        before = self._update(booking)
        if not self._is_due(before, size, now):
            return
        kept, half_expired_at = self._sweep(now)

        def swept(ledger: Ledger) -> Ledger:
            if ledger.booked_at_sweep > before.booked:  # a sweep that began later has ended first
                return ledger
            return Ledger(ledger.booked, before.booked, kept, half_expired_at, now)

        self._update(swept)

    def _is_due(self, ledger: Ledger, size: int, now: int) -> bool:
        added = ledger.booked + size - ledger.booked_at_sweep
        fullness = (ledger.kept + added) / self._max_bytes
        if now - ledger.swept_at >= _PERIOD and (added * 4 >= ledger.kept or now >= ledger.half_expired_at):
            return True
        return fullness > (_EVERYONE_SWEEPS if ledger.is_being_swept else _ONE_SWEEPS)

    def _update(self, changed: Callable[[Ledger], Ledger]) -> Ledger:
        """Returns the ledger as it was."""
        while True:
            packed, ledger = self._store.read([layout.ROOM]).get(layout.ROOM), Ledger()
            with suppress(msgspec.MsgspecError):  # without a ledger a sweep is due, which counts afresh
                ledger = msgspec.msgpack.decode(packed or b"", type=Ledger)
            write = Write(layout.ROOM, msgspec.msgpack.encode(changed(ledger)))
            if self._store.change([Step({layout.ROOM: packed}, [write])])[0]:
                return ledger

    def _sweep(self, now: int) -> tuple[int, int]:
        """Returns the bytes that are left, and when half of their entries will have expired."""
        values = []
        for page in layout.pages(self._store):
            values += [listed for listed in page if layout.is_value(listed, now)]
            # Only while it does not exist: someone may have filled the key again since it was listed.
            expired = [Step({each.key: None}, [Write(each.key, None)]) for each in page if each.expires_at <= now]
            if expired:
                self._store.change(expired)

        values.sort(key=lambda listed: listed.expires_at, reverse=True)
        kept, evicted = sum(layout.weight(listed.key, listed.size) for listed in values), []
        if kept > self._max_bytes * _EVICT_ABOVE:
            while kept > self._max_bytes * _EVICT_DOWN_TO:
                listed = values.pop()
                kept -= layout.weight(listed.key, listed.size)
                evicted.append(Write(listed.key, None))
        for start in range(0, len(evicted), _BATCH):
            self._store.change([Step(writes=evicted[start : start + _BATCH])])
        return kept, values[len(values) // 2].expires_at if values else 0
