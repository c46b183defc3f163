"""One connection to SQLite, and the batch operations that run on it."""

import os
import sqlite3
from collections.abc import Iterable, Sequence
from operator import attrgetter, countOf
from typing import Any

import msgspec

from stoker.stores.rows import ACTIVE, Claim, Move, Release, Row, Write
from stoker.stores.sql import tables
from stoker.stores.sql.sqlite import statements
from stoker.stores.sql.store import Session
from stoker.stores.sql.tables import with_names

added_values = attrgetter(*tables.ADDED)
_shared_values = attrgetter(*statements.SHARED)
_moved_values = attrgetter("old.seq", "old.id", "old.token", *(f"new.{name}" for name in tables.MOVABLE))

_FEW_LANES = 8

FileId = tuple[int, int]


def file_at(path: str) -> FileId | None:
    """No other file gets the same numbers while a connection has this one open."""
    try:
        found = os.stat(path)
    except OSError:
        return None
    return found.st_dev, found.st_ino


def as_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def inserts_for(rows: Sequence[Row]) -> statements.Inserts:
    for row in rows:
        if len(row.payload) > statements.LARGEST_INLINE:
            return statements.INSERT_ANY
    return statements.INSERT_SMALL


class SqliteSession(Session):
    def __init__(self, connection: sqlite3.Connection, namespace: str, file: FileId | None = None) -> None:
        self.connection = connection
        self.checkpointer: sqlite3.Connection | None = None  # a second one, as the first holds the lock meanwhile
        self.file = file
        self.file_seen_at = 0.0
        self.is_synced = True
        self._namespace = namespace

    def close(self) -> None:
        if self.checkpointer is not None:
            self.checkpointer.close()
        self.connection.close()

    def run(self, statement: str, *params: object) -> list[Any]:
        return self.run_plain(statement, [as_json(param) if type(param) is list else param for param in params])

    def run_plain(self, statement: str, params: Sequence[object]) -> list[Any]:
        """The same with no list among the parameters, for calls in which a microsecond counts."""
        return self.connection.execute(with_names(statement, self._namespace), params).fetchall()

    def run_each(self, statement: str, params: Iterable[Sequence[object]]) -> None:
        self.connection.executemany(with_names(statement, self._namespace), params)

    def lock_records(self, keys: list[str]) -> None:
        """A transaction already has the whole file to itself."""

    def put_records(self, writes: Sequence[Write]) -> None:
        self.run_each(statements.PUT_RECORD, map(msgspec.structs.astuple, writes))

    def insert(self, rows: Sequence[Row]) -> None:
        self.run_each(inserts_for(rows).row, map(added_values, rows))

    def release(self, releases: Sequence[Release], now: int) -> None:
        self.run_each(statements.RELEASE, [(now, each.token, each.parked_on, each.count) for each in releases])

    def adding(self, rows: Sequence[Row]) -> tuple[str, Sequence[object]]:
        """One statement that adds these rows, and its parameters."""
        inserts = inserts_for(rows)
        if len(rows) == 1:
            return inserts.row, added_values(rows[0])
        shared = _shared_values(rows[0])
        if inserts is statements.INSERT_ANY or countOf(map(_shared_values, rows), shared) < len(rows):
            self._stage("added", statements.STAGE_ROW, map(added_values, rows))
            return inserts.staged, ()
        spans, start = {}, 1
        for row in rows:
            spans[row.id] = start << 32 | (size := len(row.payload))
            start += size
        return statements.INSERT_ALIKE, (rows[0].id, b"".join([row.payload for row in rows]), *shared, as_json(spans))

    def stage_moves(self, moves: Sequence[Move]) -> list[int]:
        """Returns the routes that the moves take."""
        routes = list(map(tables.route_number, moves))
        values = [(route, *_moved_values(move)) for route, move in zip(routes, moves, strict=True)]
        self._stage("moved", statements.STAGE_MOVE, values)
        return sorted(set(routes))

    def _stage(self, table: str, statement: str, values: Iterable[Sequence[object]]) -> None:
        self.run("SAVEPOINT staging")
        self.run(f"DELETE FROM temp.{table}")
        self.run_each(statement, values)
        self.run("RELEASE staging")

    def move(self, moves: Sequence[Move]) -> list[str]:
        return self.apply_staged_moves(self.stage_moves(moves))

    def apply_staged_moves(self, routes: Sequence[int]) -> list[str]:
        stale: list[str] = []
        for number in routes:
            dropping, applying = _ROUTE_STATEMENTS[number]
            stale += [job_id for (job_id,) in self.run(dropping)]
            for statement in applying:
                self.run(statement)
        return stale

    def claim(self, claim: Claim, now: int) -> tuple[list[Row], int]:
        rows, next_due = self.claimable(claim, now)
        if rows:
            self.run(statements.MARK_CLAIMED, claim.worker, claim.token, now, [row.seq for row in rows])
        return rows, next_due

    def complete(self, rows: Sequence[Row], *, drop: bool) -> None:
        """End rows that `claimable` has just given."""
        places = as_json([row.seq for row in rows])
        if not drop:
            self.run_plain(statements.COPY_COMPLETED, (places, rows[0].token, rows[0].started_at))
        self.run_plain(statements.DROP, (places,))

    def claimable(self, claim: Claim, now: int) -> tuple[list[Row], int]:
        """The rows as the claim would leave them, and when the next delayed one is due."""
        lanes = self.run(statements.SURVEY_LANES, as_json(claim.wants), now)
        ready = [(queue, lane, due) for queue, lane, has_waiting, due in lanes if has_waiting or due <= now]
        # Queues that were filled in turn share their pages. Emptied one by one, they would write a page for each row.
        share = -(-claim.limit // len(ready)) if len(ready) > _FEW_LANES else claim.limit
        rows: list[Row] = []
        room = claim.max_bytes
        for skip, most in [(0, share), (share, claim.limit)][: 1 + (share < claim.limit)]:
            for queue, lane, due in ready:
                if len(rows) >= claim.limit or (rows and room <= 0):
                    break
                if not skip and due is not None and due <= now:
                    self.run(statements.PROMOTE, queue, lane, now)
                room = self._take(claim, (queue, lane, min(most, claim.limit - len(rows)), skip), now, rows, room)
        return rows, min((due for *_, due in lanes if due is not None), default=0)

    def _take(self, claim: Claim, page: tuple[str, str, int, int], now: int, rows: list[Row], room: int) -> int:
        queue, lane, worker, token = *page[:2], claim.worker, claim.token
        waiting = self.connection.execute(with_names(statements.SELECT_WAITING, self._namespace), page)
        for job_id, name, payload, priority, options, run_at, attempt, progress, result, notes, seq in waiting:
            rows.append(
                Row(
                    job_id, queue, name, payload, priority, options, run_at, ACTIVE, lane, token,
                    attempt + 1, progress, now, 0, worker, "", result, notes, seq,
                )
            )  # fmt: skip
            room -= len(payload)
            if room <= 0:
                break
        waiting.close()
        return room


_ROUTE_STATEMENTS = [
    (statements.drop_stale(number, route), statements.apply_moves(number, route))
    for number, route in enumerate(tables.ROUTES)
]
