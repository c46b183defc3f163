"""Entries as the keyed records of any store."""

import time
from collections.abc import Iterator, Sequence

from msgspec import UNSET, MsgspecError

from stoker.cache import layout
from stoker.cache.keys import Pattern
from stoker.cache.room import Room
from stoker.cache.shelf import Entry, Shelf, Swap
from stoker.stores.clock import Clock
from stoker.stores.contract import Store
from stoker.stores.rows import Listed, Step, Write

_KEYS_PER_READ = 16  # a value comes with each
_QUICK = 0.0005  # seconds


class StoredShelf(Shelf):
    blocks = True

    def __init__(self, store: Store, app_clock: Clock, max_bytes: int) -> None:
        super().__init__(max_bytes)
        self._given_store, self._app_clock = store, app_clock
        if store.max_value is not None and store.max_value - layout.MOST_BESIDE_VALUE < self.largest_value:
            self.largest_value, self._limited_by = store.max_value - layout.MOST_BESIDE_VALUE, "set by its store"
        self._room = Room(store, max_bytes)
        self._is_local_file = store.settings.url.startswith("sqlite:")  # where no reader waits for a writer

    @property
    def _store(self) -> Store:
        store = self._given_store
        if store.clock is not self._app_clock:  # tests move only the app's
            store.clock.advanced = self._app_clock.advanced
        return store

    def now(self) -> int:
        return self._store.clock.estimate()

    def read(self, key: str) -> Entry | None:
        record = layout.record_key(key)
        return self._unpacked(record, self._read([record]).get(record))

    def read_many(self, keys: Sequence[str]) -> list[Entry | None]:
        if len(keys) == 1:
            return [self.read(keys[0])]
        records = {key: layout.record_key(key) for key in keys}
        found = self._read(list(records.values()))
        entries = {key: self._unpacked(record, found.get(record)) for key, record in records.items()}
        return [entries[key] for key in keys]

    def _read(self, records: list[str]) -> dict[str, bytes]:
        if not self._is_local_file:
            return self._store.read(records)
        self.reads_at_once, began = False, time.perf_counter()
        found = self._store.read(records)
        self.reads_at_once = time.perf_counter() - began < _QUICK
        return found

    def _unpacked(self, record: str, packed: bytes | None) -> Entry | None:
        try:
            return None if packed is None else layout.unpack(packed)
        except MsgspecError:  # damaged, and it would stand in the way of every load
            self._store.change([Step({record: packed}, [Write(record, None)])])
            return None

    def swap(self, swaps: Sequence[Swap]) -> list[bool]:
        applied = []
        for batch in self._batches(swaps):
            now = self._store.clock.now()
            if size := sum(map(_room_for, batch)):
                self._room.take(size, now)
                now = self.now()  # a sweep takes time
            applied += self._store.change([_step(swap, now) for swap in batch])
        return applied

    def _batches(self, swaps: Sequence[Swap]) -> Iterator[list[Swap]]:
        """The steps of one call may share no record, and must fit into the room that a sweep leaves."""
        batch: dict[str, Swap] = {}
        total = 0
        for swap in swaps:
            size = _room_for(swap)
            if batch and (swap.key in batch or total + size > self.largest_value):
                yield list(batch.values())
                batch, total = {}, 0
            batch[swap.key] = swap
            total += size
        yield list(batch.values())

    def remove(self, pattern: Pattern) -> int:
        store, count = self._store, 0
        now = store.clock.now()
        if pattern.is_exact:
            pages = iter([store.listing(layout.record_key(pattern.start), limit=1)])
        else:
            pages = layout.pages(store, layout.record_prefix(pattern.start))
        for page in pages:
            if matching := list(self._matching(page, pattern)):
                store.change([Step(writes=[Write(listed.key, None) for listed in matching])])
                count += sum(layout.is_value(listed, now) for listed in matching)
        return count

    def _matching(self, page: list[Listed], pattern: Pattern) -> Iterator[Listed]:
        shortened = []
        for listed in page:
            if layout.is_shortened(listed.key):
                shortened.append(listed)
            elif pattern.matches(layout.key_of(listed.key)):
                yield listed
        for start in range(0, len(shortened), _KEYS_PER_READ):
            some = {listed.key: listed for listed in shortened[start : start + _KEYS_PER_READ]}
            for record, packed in self._store.read(list(some)).items():
                if self._unpacked(record, packed) and pattern.matches(layout.key_within(packed)):
                    yield some[record]

    def measure(self) -> tuple[int, int]:
        now, count, size = self._store.clock.now(), 0, 0
        for page in layout.pages(self._store):
            weights = [layout.weight(listed.key, listed.size) for listed in page if layout.is_value(listed, now)]
            count, size = count + len(weights), size + sum(weights)
        return count, size

    def ping(self) -> None:
        self._store.change([Step(writes=[Write(layout.PING, b"", expires_at=1)])])


def _room_for(swap: Swap) -> int:
    if swap.new is None or swap.new.lease:
        return 0
    record = layout.record_key(swap.key)
    return layout.weight(record, layout.packed_size(swap.key, record, swap.new))


def _step(swap: Swap, now: int) -> Step:
    record, (entry, until) = layout.record_key(swap.key), swap.placed(now)
    if entry is None:
        write = Write(record, None)
    else:
        write = Write(record, layout.pack(swap.key, record, entry), layout.expiry(entry, until))
    if swap.old is UNSET:
        return Step(writes=[write])
    return Step({record: None if swap.old is None else layout.pack(swap.key, record, swap.old)}, [write])
