"""What the cache asks of the place where its entries lie.

A key has one entry, which holds a value, or the lease of whoever is loading one. A loader stores its
value by swapping it for its own lease. So whatever removes or replaces the entry meanwhile, by key
or by pattern, also keeps that load from being stored.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from msgspec import UNSET, Struct, UnsetType

from stoker.cache.keys import Pattern
from stoker.codec import ValueCodec
from stoker.errors import InvalidArguments, TooLarge
from stoker.stores.clock import SECOND

OVERHEAD = 128  # bytes counted for an entry beside its key and value
MISSING = sentinel("MISSING")


class Entry(Struct, array_like=True, frozen=True, gc=False):
    value: bytes | None = None  # beside a lease: the earlier value, which is served until the new one is in
    expires_at: int = 0  # of the value
    lease: bytes = b""


class Swap(Struct, gc=False):
    """Put `new` in a key's place for `life` seconds, provided that it holds `old`. None is no entry."""

    key: str
    new: Entry | None
    life: float = 0
    old: Entry | UnsetType | None = UNSET

    def placed(self, now: int) -> tuple[Entry | None, int]:
        """The entry to keep, and until when. A value that is put back keeps the time that it had."""
        new, until = self.new, now + round(self.life * SECOND)
        if new is None or new.lease:
            return new, until
        return Entry(new.value, new.expires_at or until), new.expires_at or until


class Shelf(ABC):
    blocks: bool  # whether a call may wait for anything
    reads_at_once = False  # whether a read now costs an event loop less than handing it to a thread would

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.largest_value = max_bytes // 8
        self._limited_by = "an eighth of max_bytes"

    def oversize(self, raw: bytes) -> TooLarge | None:
        if len(raw) <= (limit := self.largest_value):
            return None
        return TooLarge(
            f"The value to cache would take {len(raw):,} bytes, and the limit is {limit:,} ({self._limited_by})."
        )

    def value_of(self, entry: Entry | None) -> bytes | None:
        if entry is None or (entry.lease and entry.expires_at <= self.now()):
            return None
        return entry.value

    def decoded(self, key: str, entry: Entry | None, codec: ValueCodec) -> Any:
        """The entry's value, which no other caller can change; or MISSING."""
        raw = self.value_of(entry)
        try:
            return MISSING if raw is None else codec.decode(raw)
        except InvalidArguments:  # it was stored when the annotation was another
            return MISSING

    @abstractmethod
    def now(self) -> int:
        """Microseconds, without blocking."""

    @abstractmethod
    def read(self, key: str) -> Entry | None: ...

    def read_many(self, keys: Sequence[str]) -> list[Entry | None]:
        return [self.read(key) for key in keys]

    @abstractmethod
    def swap(self, swaps: Sequence[Swap]) -> list[bool]:
        """Apply each swap in turn, making room as needed; say which were applied."""

    @abstractmethod
    def remove(self, pattern: Pattern) -> int:
        """Remove the values and leases whose keys match; say how many values."""

    @abstractmethod
    def measure(self) -> tuple[int, int]:
        """How many values there are, and the bytes that they count for."""

    @abstractmethod
    def ping(self) -> None:
        """Raise unless entries can be written."""
