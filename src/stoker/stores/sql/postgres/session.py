"""One connection to PostgreSQL, on which nothing waits past a deadline."""

import itertools
import math
import re
import selectors
import time
from collections.abc import Generator, Sequence
from functools import lru_cache
from typing import Any

import psycopg
from psycopg import generators, pq
from psycopg.adapt import Transformer

from stoker.stores.contract import Settings
from stoker.stores.pool import Transient
from stoker.stores.rows import Write
from stoker.stores.sql import tables
from stoker.stores.sql.connecting import connect_within
from stoker.stores.sql.postgres import arrays, statements
from stoker.stores.sql.store import BaseSession

_SUCCEEDED = (pq.ExecStatus.COMMAND_OK, pq.ExecStatus.TUPLES_OK)
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)  # these need no descriptor of their own
_BIGINT = psycopg.postgres.types["int8"].oid


@lru_cache(maxsize=512)
def render(statement: str, namespace: str, schema: str = "") -> str:
    numbers = itertools.count(1)
    return tables.with_names(re.sub(r"\?", lambda _: f"${next(numbers)}", statement), namespace, schema)


class _Connection(psycopg.Connection[tuple[Any, ...]]):
    deadline = math.inf

    def wait[T](self, gen: Generator[Any, Any, T], *args: Any, **kwargs: Any) -> T:
        return super().wait(self._until_deadline(gen), *args, **kwargs)

    def _until_deadline[T](self, steps: Generator[Any, Any, T]) -> Generator[Any, Any, T]:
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


def _connect(settings: Settings, timeout: float) -> _Connection:
    options: dict[str, Any] = {"fallback_application_name": "stoker", "connect_timeout": math.ceil(timeout)}
    options |= {**settings.driver_options, "autocommit": True, "client_encoding": "utf8"}
    return connect_within(timeout, lambda: _Connection.connect(settings.url, **options))


class PostgresSession(BaseSession):
    """Statements go through libpq itself, since a cursor would add a third to a small call."""

    def __init__(self, settings: Settings, deadline: float) -> None:
        self.connection = _connect(settings, max(deadline - time.monotonic(), 0.001))
        self.connection.deadline = deadline
        self.is_pooled = True
        self._link = self.connection.pgconn
        self._loader = Transformer(self.connection)
        self._namespace = settings.namespace
        self._prepared: dict[str, bytes] = {}
        self._heard: list[object] = []
        self._link.notify_handler = self._heard.append  # for those that come with a statement's answer

    def close(self) -> None:
        self.connection.close()

    def is_broken(self) -> bool:
        """Whether the server has hung up since the last call."""
        try:
            # The first read takes the server's parting message, and the second finds the end.
            self._link.consume_input()
            self._link.consume_input()
        except psycopg.OperationalError:
            return True
        return False

    def hear(self, timeout: float) -> bool:
        """Wait for a notification. psycopg's own way wakes ten times a second, which shows in an idle worker."""
        with _Selector() as selector:
            selector.register(self._link.socket, selectors.EVENT_READ)
            if not self._heard and selector.select(timeout):
                self._link.consume_input()
        while notification := self._link.notifies():
            self._heard.append(notification)
        has_heard = bool(self._heard)
        self._heard.clear()
        return has_heard

    def run(self, statement: str, *params: object) -> list[Any]:
        """The statement is planned each time, for the table as it then is."""
        # A number may be too large for the column that it is compared with.
        return self._run_once(statement, params, [_BIGINT if type(param) is int else 0 for param in params])

    def run_prepared(self, statement: str, *params: object) -> list[Any]:
        if self.is_pooled:
            return self._run_once(statement, params, None)
        name = self._prepared.get(statement) or self._prepare(statement)
        self._link.send_query_prepared(name, *arrays.spell_all(params), pq.Format.BINARY)
        return self._rows()

    def run_script(self, script: str) -> None:
        self._link.send_query(script.encode())
        self._await_result()

    def begin(self, longest: float = math.inf) -> None:
        self.run_script(statements.begin(min(self.connection.deadline - time.monotonic(), longest)))

    def put_records(self, writes: Sequence[Write]) -> None:
        for write in writes:
            self.run_prepared(statements.PUT_RECORD, write.key, write.value, write.expires_at)

    def _run_once(self, statement: str, params: Sequence[object], types: list[int] | None) -> list[Any]:
        values, formats = arrays.spell_all(params)
        text = render(statement, self._namespace).encode()
        self._link.send_query_params(text, values, types, formats, pq.Format.BINARY)
        return self._rows()

    def _prepare(self, statement: str) -> bytes:
        name = b"stoker_%d" % len(self._prepared)
        self._link.send_prepare(name, render(statement, self._namespace).encode())
        self._await_result()
        self._prepared[statement] = name
        return name

    def _rows(self) -> list[Any]:
        result = self._await_result()
        if not result.ntuples:
            return []
        self._loader.set_pgresult(result)
        rows = self._loader.load_rows(0, result.ntuples, tuple)
        result.clear()
        return rows

    def _await_result(self) -> pq.abc.PGresult:
        # A commit that fails comes as a further result, after the rows.
        results: list[pq.abc.PGresult] = self.connection.wait(generators.execute(self._link))
        for result in results:
            if result.status not in _SUCCEEDED:
                raise psycopg.errors.error_from_result(result)
        return results[0]
