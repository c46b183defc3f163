"""One connection to PostgreSQL, on which nothing waits past a deadline."""

from __future__ import annotations

import itertools
import math
import re
import struct
import time
from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import Future
from functools import lru_cache
from operator import attrgetter
from typing import Any, TypeVar

import msgspec
import psycopg
from psycopg.adapt import Dumper

from stoker.stores.pool import Transient
from stoker.stores.rows import Move, Release, Row, Write
from stoker.stores.sql import tables
from stoker.stores.sql.postgres import statements
from stoker.stores.sql.store import Session
from stoker.threads import on_thread

T = TypeVar("T")

_ADDED = [attrgetter(name) for name in tables.ADDED]
_MOVABLE = [attrgetter(name) for name in tables.MOVABLE]
_pack_length = struct.Struct(">i").pack


@lru_cache(maxsize=512)
def render(statement: str, namespace: str, schema: str = "") -> str:
    numbers = itertools.count(1)
    return tables.with_names(re.sub(r"\?", lambda _: f"${next(numbers)}", statement), namespace, schema)


def added_columns(rows: Sequence[Row]) -> list[list[Any]]:
    return [list(map(column, rows)) for column in _ADDED]


def moved_columns(moves: Sequence[Move]) -> list[list[Any]]:
    # Sorted, so that two batches that share rows lock them in the same order.
    moves = sorted(moves, key=attrgetter("old.id"))
    new = [move.new for move in moves]
    guards: list[list[Any]] = [list(map(tables.route_number, moves)), [row.id for row in new]]
    guards.append([move.old.token for move in moves])
    return guards + [list(map(column, new)) for column in _MOVABLE]


class _Blobs(list[bytes]):
    pass


class _BlobsDumper(Dumper):
    format = psycopg.pq.Format.BINARY
    oid = psycopg.postgres.types["bytea"].array_oid

    def dump(self, obj: _Blobs) -> bytes:
        header = struct.pack(">5i", 1, 0, psycopg.postgres.types["bytea"].oid, len(obj), 1)
        return header + b"".join([_pack_length(len(blob)) + blob for blob in obj])


def _as_array(values: list[Any]) -> object:
    """psycopg adapts a list value by value in Python, which would cost more than the insert."""
    if values and type(values[0]) is bytes:
        return _Blobs(values)
    # JSON and array literals escape text alike, given that it holds no control character.
    return "{" + msgspec.json.encode(values)[1:-1].decode() + "}"


class _Connection(psycopg.Connection[tuple[Any, ...]]):
    deadline = math.inf

    def wait(self, gen: Generator[Any, Any, T], *args: Any, **kwargs: Any) -> T:
        return super().wait(self._until_deadline(gen), *args, **kwargs)

    def _until_deadline(self, steps: Generator[Any, Any, T]) -> Generator[Any, Any, T]:
        # psycopg resumes us ten times a second while the server is silent.
        try:
            wanted = next(steps)
            while True:
                ready = yield wanted
                if not ready and time.monotonic() + 0.1 >= self.deadline:
                    raise Transient("the server is silent")
                wanted = steps.send(ready)
        except StopIteration as finished:
            answer: T = finished.value
            return answer


def _connect(url: str, options: Mapping[str, Any], timeout: float) -> _Connection:
    settings: dict[str, Any] = {"fallback_application_name": "stoker", "connect_timeout": math.ceil(timeout)}
    settings |= {**options, "autocommit": True, "prepare_threshold": 0, "client_encoding": "utf8"}
    # On a thread, because libpq's own limit is two seconds at the least, and per address.
    connecting = on_thread("connect", lambda: _Connection.connect(url, **settings))
    try:
        return connecting.result(timeout)
    except TimeoutError:
        connecting.add_done_callback(_close_latecomer)
        raise Transient("the server is silent") from None


def _close_latecomer(connecting: Future[_Connection]) -> None:
    if connecting.exception() is None:
        connecting.result().close()


class PostgresSession(Session):
    def __init__(self, url: str, options: Mapping[str, Any], namespace: str, timeout: float) -> None:
        self.connection = _connect(url, options, timeout)
        self.connection.adapters.register_dumper(_Blobs, _BlobsDumper)
        self._cursor = psycopg.RawCursor(self.connection, row_factory=psycopg.rows.tuple_row)
        self._namespace = namespace
        self.is_pooled = True

    def close(self) -> None:
        self.connection.close()

    def is_broken(self) -> bool:
        """Whether the server has hung up since the last call."""
        try:
            # The first read takes the server's parting message, and the second finds the end.
            self.connection.pgconn.consume_input()
            self.connection.pgconn.consume_input()
        except psycopg.OperationalError:
            return True
        return False

    def run(self, statement: str, *params: object, hot: bool = False) -> list[Any]:
        """A hot statement is prepared. Others are planned each time, for the table as it then is."""
        values = [_as_array(param) if type(param) is list else param for param in params]
        cursor = self._cursor
        text = render(statement, self._namespace).encode()
        cursor.execute(text, values, prepare=hot and not self.is_pooled, binary=True)
        return cursor.fetchall() if cursor.pgresult and cursor.pgresult.nfields else []

    def run_script(self, script: str) -> None:
        self._cursor.execute(script.encode(), prepare=False, binary=False)

    def lock_records(self, keys: list[str]) -> None:
        self.run(statements.LOCK_RECORDS, keys)

    def put_records(self, writes: Sequence[Write]) -> None:
        self.run(statements.PUT_RECORDS, *map(list, zip(*map(msgspec.structs.astuple, writes), strict=True)))

    def insert(self, rows: Sequence[Row]) -> None:
        self.run(statements.INSERT, *added_columns(rows), hot=True)

    def release(self, releases: Sequence[Release], now: int) -> None:
        self.run(statements.RELEASE, *map(list, zip(*map(msgspec.structs.astuple, releases), strict=True)), now)

    def move(self, moves: Sequence[Move]) -> list[str]:
        stale: list[str] = self.run(statements.MOVE, *moved_columns(moves), hot=True)[0][0]
        return stale
