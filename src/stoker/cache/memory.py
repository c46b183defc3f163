"""Entries in this process, the least recently used going first."""

import threading
import time
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any, NamedTuple

from msgspec import UNSET

from stoker.cache.keys import Pattern
from stoker.cache.sharing import size_if_immutable
from stoker.cache.shelf import MISSING, OVERHEAD, Entry, Shelf, Swap
from stoker.codec import ValueCodec
from stoker.stores.clock import Clock

_WORTH_SHARING = 500  # bytes; fewer are decoded about as quickly as a shared value is found


class _Shared(NamedTuple):
    """An entry's value as one codec decodes it, or MISSING if each caller needs a copy."""

    entry: Entry
    codec: ValueCodec
    value: object
    size: int


def _weight(key: str, entry: Entry) -> int:
    return OVERHEAD + len(key) + len(entry.value or b"")


class MemoryShelf(Shelf):
    blocks = False

    def __init__(self, app_clock: Clock, max_bytes: int, max_items: int | None) -> None:
        super().__init__(max_bytes)
        self._app_clock = app_clock
        self._max_items = max_items or max_bytes
        self._lock = threading.RLock()
        self._values: OrderedDict[str, Entry] = OrderedDict()
        self._leases: dict[str, tuple[Entry, int]] = {}  # apart, so that none is evicted
        self._shared: dict[str, _Shared] = {}
        self._bytes = 0
        self._writes_to_sweep = self._half_expired_at = 0

    def now(self) -> int:
        return time.time_ns() // 1000 + self._app_clock.advanced

    def read(self, key: str) -> Entry | None:
        now = self.now()
        with self._lock:
            entry = self._values.get(key)
            if entry is not None and entry.expires_at > now:
                self._values.move_to_end(key)
                return entry
            entry, until = self._leases.get(key, (None, 0))
            return entry if until > now else None

    def decoded(self, key: str, entry: Entry | None, codec: ValueCodec) -> Any:
        shared = self._shared.get(key)
        if shared is not None and shared.entry is entry and shared.codec is codec and shared.value is not MISSING:
            return shared.value
        value = super().decoded(key, entry, codec)
        if shared is None and value is not MISSING and entry and len(entry.value or b"") >= _WORTH_SHARING:
            self._share(key, entry, codec, value)
        return value

    def _share(self, key: str, entry: Entry, codec: ValueCodec, value: object) -> None:
        size = size_if_immutable(value)
        if size is None or size > self.largest_value:
            value, size = MISSING, 0
        with self._lock:
            if self._values.get(key) is entry and key not in self._shared:
                self._shared[key] = _Shared(entry, codec, value, size)
                self._bytes += size
                self._make_room(self.now())

    def swap(self, swaps: Sequence[Swap]) -> list[bool]:
        with self._lock:
            return [self._apply(swap, self.now()) for swap in swaps]

    def _apply(self, swap: Swap, now: int) -> bool:
        if swap.old is not UNSET and self.read(swap.key) != swap.old:
            return False
        self._drop(swap.key)
        entry, until = swap.placed(now)
        if entry is not None and entry.lease:
            self._leases[swap.key] = entry, until
        elif entry is not None:
            self._values[swap.key] = entry
            self._bytes += _weight(swap.key, entry)
            self._make_room(now)
        return True

    def _drop(self, key: str) -> None:
        self._leases.pop(key, None)
        if (entry := self._values.pop(key, None)) is not None:
            self._bytes -= _weight(key, entry)
        if (shared := self._shared.pop(key, None)) is not None:
            self._bytes -= shared.size

    def _make_room(self, now: int) -> None:
        # Either way the writes since the last sweep, or the entries that this one removes, pay for it.
        self._writes_to_sweep -= 1
        if self._writes_to_sweep < 0 or now >= self._half_expired_at:
            self._sweep(now)
        while len(self._values) > self._max_items or self._bytes > self.max_bytes:
            self._drop(next(iter(self._values)))

    def _sweep(self, now: int) -> None:
        for key in [key for key, entry in self._values.items() if entry.expires_at <= now]:
            self._drop(key)
        self._writes_to_sweep = len(self._values)
        expiries = sorted([entry.expires_at for entry in self._values.values()])
        self._half_expired_at = expiries[len(expiries) // 2] if expiries else 0

    def remove(self, pattern: Pattern) -> int:
        with self._lock:
            now = self.now()
            start = pattern.start
            keys = [start] if pattern.is_exact else [*self._values, *self._leases]
            keys = [key for key in keys if key.startswith(start) and pattern.matches(key)]  # the first is far quicker
            count = sum(key in self._values and self._values[key].expires_at > now for key in keys)
            for key in keys:
                self._drop(key)
            return count

    def measure(self) -> tuple[int, int]:
        with self._lock:
            self._sweep(self.now())
            return len(self._values), self._bytes

    def ping(self) -> None:
        pass
