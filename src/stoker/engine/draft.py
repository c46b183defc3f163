"""Changes to rows and records that are decided together, and stored only if all that was read still holds."""

import random
import time
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from stoker.engine.moves import fresh_token
from stoker.errors import StoreUnavailable
from stoker.stores.contract import Store
from stoker.stores.rows import Move, Release, Row, Step, Write

_encode = msgspec.json.Encoder().encode
_LONGEST_PAUSE = 0.05


class Record(Struct, omit_defaults=True, gc=False):
    """A record that a draft changes in place. One that does not exist reads as all defaults."""

    def close(self, draft: Draft, key: str) -> int | None:
        """Called once everything is decided. Returns when the record expires (0: never), or None to delete it."""
        return 0


@cache
def _decoder[R: "Record"](kind: type[R]) -> Callable[[bytes], R]:
    return msgspec.json.Decoder(kind).decode


def decode_record[R: "Record"](kind: type[R], raw: bytes | None) -> R:
    try:
        return _decoder(kind)(raw) if raw else kind()
    except ValueError, msgspec.MsgspecError:  # one that was damaged by hand must not stop every worker
        return kind()


class Draft:
    """Reads go to the store one by one, unless `load` or `rows` has fetched them together."""

    def __init__(self, store: Store) -> None:
        self.store, self.now = store, store.clock.now()
        self.moves: dict[str, Move] = {}
        self.adds: dict[str, Row] = {}
        self.releases: dict[str, int] = {}
        self._read: dict[str, bytes | None] = {}
        self._writes: dict[str, Write] = {}
        self._records: dict[str, Any] = {}
        self._rows: dict[str, Row | None] = {}

    # Records.

    def load(self, keys: Iterable[str]) -> None:
        if missing := dict.fromkeys([key for key in keys if key not in self._read]):
            self._read |= missing | self.store.read(list(missing))

    def assume_absent(self, keys: Iterable[str]) -> None:
        """For the records of rows that this draft adds, of which nobody else knows yet."""
        for key in keys:
            self._read.setdefault(key, None)

    def read(self, key: str) -> bytes | None:
        if key in self._writes:
            return self._writes[key].value
        if key not in self._read:
            self.load([key])
        return self._read[key]

    def write(self, key: str, value: bytes | None, expires_at: int = 0) -> None:
        self._writes[key] = Write(key, value, expires_at)

    def record[R: "Record"](self, key: str, kind: type[R]) -> R:
        record: R | None = self._records.get(key)
        if record is None:
            record = self._records[key] = decode_record(kind, self.read(key))
        return record

    # Rows. What is read of them is guarded only by a move.

    def rows(self, ids: Iterable[str]) -> dict[str, Row]:
        """Those that exist, as this draft would leave them."""
        wanted, known = list(ids), self._rows
        if missing := dict.fromkeys([job_id for job_id in wanted if job_id not in known]):
            known |= missing | self.store.get(list(missing))
        return {job_id: row for job_id in wanted if (row := known[job_id]) is not None}

    def know(self, rows: Iterable[Row]) -> None:
        """Spare the reading of rows that are about to be moved."""
        for row in rows:
            self._rows.setdefault(row.id, row)

    def add(self, row: Row) -> None:
        self.adds[row.id] = self._rows[row.id] = row

    def move(self, move: Move) -> None:
        """A row may be moved again, from where this draft has put it."""
        job_id = move.old.id
        if job_id in self.adds:
            self.add(replace(move.new, token=0))
            return
        earlier = self.moves.get(job_id)
        self.moves[job_id] = move if earlier is None else Move(earlier.old, move.new, move.drop)
        self._rows[job_id] = None if move.drop else move.new

    def release(self, tag: str, count: int = 1) -> None:
        self.releases[tag] = self.releases.get(tag, 0) + count

    def as_step(self) -> Step | None:
        """None if there is nothing to store."""
        for key, record in self._records.items():
            expires_at = record.close(self, key)
            value = None if expires_at is None else _encode(record)
            if value != self._read.get(key, ...):
                self._writes[key] = Write(key, value, expires_at or 0)
        if not (self._writes or self.moves or self.adds):
            return None
        token = fresh_token()
        releases = [Release(tag, count, token) for tag, count in self.releases.items()]
        writes, moves, adds = list(self._writes.values()), list(self.moves.values()), list(self.adds.values())
        return Step(self._read, writes, moves, adds, releases)

    def commit(self) -> bool:
        return (step := self.as_step()) is None or self.store.change([step])[0]


class Contention:
    """Paces the tries of one compare-and-set, so that rivals fall out of step, and ends them in time."""

    def __init__(self, store: Store) -> None:
        self.conflicts = 0
        self._store = store
        self._deadline = time.monotonic() + store.settings.timeout

    def lost(self) -> None:
        if time.monotonic() > self._deadline:
            raise StoreUnavailable(
                f"{self._store.label}: others kept changing the same records for {self._store.settings.timeout:g} s."
            )
        if self.conflicts:
            time.sleep(random.uniform(0, min(0.0005 * 2 ** min(self.conflicts, 10), _LONGEST_PAUSE)))
        self.conflicts += 1


def transact[T](store: Store, decide: Callable[[Draft], T]) -> T:
    """Have `decide` fill a draft, afresh each time, until one is stored. It may raise to store nothing."""
    contention = Contention(store)
    while True:
        draft = Draft(store)
        answer = decide(draft)
        if draft.commit():
            return answer
        contention.lost()
