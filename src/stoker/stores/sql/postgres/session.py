"""One connection to PostgreSQL, on which nothing waits past a deadline."""

from __future__ import annotations

import itertools
import math
import re
import time
from collections.abc import Generator, Mapping, Sequence
from functools import lru_cache
from typing import Any, TypeVar

import psycopg
from psycopg import generators, pq
from psycopg.adapt import Transformer

from stoker.stores.pool import Transient
from stoker.stores.rows import Write
from stoker.stores.sql import tables
from stoker.stores.sql.connecting import connect_within
from stoker.stores.sql.postgres import arrays, statements
from stoker.stores.sql.store import BaseSession

T = TypeVar("T")

_SUCCEEDED = (pq.ExecStatus.COMMAND_OK, pq.ExecStatus.TUPLES_OK)


@lru_cache(maxsize=512)
def render(statement: str, namespace: str, schema: str = "") -> str:
    numbers = itertools.count(1)
    return tables.with_names(re.sub(r"\?", lambda _: f"${next(numbers)}", statement), namespace, schema)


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
    settings |= {**options, "autocommit": True, "prepare_threshold": None, "client_encoding": "utf8"}
    return connect_within(timeout, lambda: _Connection.connect(url, **settings))


class PostgresSession(BaseSession):
    def __init__(self, url: str, options: Mapping[str, Any], namespace: str, timeout: float) -> None:
        self.connection = _connect(url, options, timeout)
        self._cursor = psycopg.RawCursor(self.connection, row_factory=psycopg.rows.tuple_row)
        self._loader = Transformer(self.connection)
        self._namespace = namespace
        self._prepared: dict[str, bytes] = {}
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

    def run(self, statement: str, *params: object) -> list[Any]:
        """The statement is planned each time, for the table as it then is."""
        values = [arrays.literal(param).decode() if type(param) is list else param for param in params]
        cursor = self._cursor
        cursor.execute(render(statement, self._namespace).encode(), values, binary=True)
        return cursor.fetchall() if cursor.pgresult and cursor.pgresult.nfields else []

    def run_hot(self, statement: str, *params: object) -> list[Any]:
        """Prepared, and sent through libpq itself: a cursor would add a third to a small call."""
        values, formats = arrays.spell_all(params)
        link = self.connection.pgconn
        if self.is_pooled:
            link.send_query_params(render(statement, self._namespace).encode(), values, None, formats, 1)
        else:
            link.send_query_prepared(self._prepared.get(statement) or self._prepare(statement), values, formats, 1)
        result = self._await_result()
        if not result.ntuples:
            return []
        self._loader.set_pgresult(result)
        rows = self._loader.load_rows(0, result.ntuples, tuple)
        result.clear()
        return rows

    def _prepare(self, statement: str) -> bytes:
        name = b"stoker_%d" % len(self._prepared)
        self.connection.pgconn.send_prepare(name, render(statement, self._namespace).encode())
        self._await_result()
        self._prepared[statement] = name
        return name

    def _await_result(self) -> pq.abc.PGresult:
        # A commit that fails comes as a further result, after the rows.
        results: list[pq.abc.PGresult] = self.connection.wait(generators.execute(self.connection.pgconn))
        for result in results:
            if result.status not in _SUCCEEDED:
                raise psycopg.errors.error_from_result(result)
        return results[0]

    def run_script(self, script: str) -> None:
        self._cursor.execute(script.encode(), binary=False)

    def put_records(self, writes: Sequence[Write]) -> None:
        for write in writes:
            self.run_hot(statements.PUT_RECORD, write.key, write.value, write.expires_at)
