"""One connection to MySQL, on which nothing waits past a deadline.

A statement whose answer no one needs is held back, and travels with the next one that is asked.
"""

import math
import re
import ssl
import time
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from operator import attrgetter
from types import SimpleNamespace
from typing import Any, NamedTuple

import pymysql
from pymysql.constants import CLIENT, FIELD_TYPE

from stoker.stores.rows import Move, Release, Row, Write, requeues
from stoker.stores.sql import tables
from stoker.stores.sql.connecting import connect_within
from stoker.stores.sql.mysql import statements
from stoker.stores.sql.mysql.statements import Spot, Statements, spots_of
from stoker.stores.sql.mysql.values import literal, too_large
from stoker.stores.sql.store import Session

_NUMBERS = ("TINY", "SHORT", "INT24", "LONG", "LONGLONG", "NEWDECIMAL")
_OPAQUE = {*tables.BINARY, "value", "answer"}
_REQUEST_BYTES = 2 << 20


class Answer(NamedTuple):
    rows: Sequence[Any]  # with text as bytes
    touched: int
    columns: Sequence[Any]


@lru_cache(maxsize=512)
def _pieces(statement: str, namespace: str) -> list[str]:
    return tables.with_names(re.sub(r"\bkey\b", "`key`", statement), namespace, quote="`").split("?")


class _Connection(pymysql.Connection):
    def _create_ssl_ctx(self, options: Any) -> Any:
        # PyMySQL would load all the system's certificates before each try, even at a server that is down.
        make = super()._create_ssl_ctx if options else _unverified_context  # type: ignore[misc]
        return SimpleNamespace(wrap_socket=lambda *args, **kwargs: make(options).wrap_socket(*args, **kwargs))


def _unverified_context(options: object) -> ssl.SSLContext:
    """For ssl_mode=preferred, which checks no certificate."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def _connect(arguments: Mapping[str, Any], timeout: float) -> Any:
    settings = {"program_name": "stoker", **arguments, "charset": "utf8mb4", "use_unicode": False, "autocommit": None}
    settings["conv"] = {**pymysql.converters.encoders, **{getattr(FIELD_TYPE, name): int for name in _NUMBERS}}
    # With FOUND_ROWS, an update counts the rows that it matched, whether or not it changed them.
    settings["client_flag"] = arguments.get("client_flag", 0) | CLIENT.MULTI_STATEMENTS | CLIENT.FOUND_ROWS
    settings |= dict.fromkeys(("connect_timeout", "read_timeout", "write_timeout"), timeout)
    return connect_within(timeout, lambda: _Connection(**settings))


class MysqlSession(Session):
    def __init__(self, arguments: Mapping[str, Any], namespace: str, deadline: float, lock_wait: float) -> None:
        self.deadline = deadline
        self.made_work = False  # in this transaction
        self.place = 0  # that this transaction took
        self._namespace = namespace
        self._held_back: list[str] = []
        self._held_bytes = 0
        self._connection = _connect(arguments, max(deadline - time.monotonic(), 0.001))
        self.write = Statements(namespace, 1 << 20)
        try:
            settings = statements.session_settings(math.ceil(lock_wait), "MariaDB" in self._connection.server_version)
            self.write = Statements(namespace, self.ask(settings)[-1].rows[0][0])
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._connection._write_timeout = 0.01
        self._connection.close()

    # Sending.

    def later(self, texts: Iterable[str]) -> None:
        for text in texts:
            self._hold(text)

    def ask(self, texts: Iterable[str]) -> list[Answer]:
        """Send these after what was held back, in as few requests as fit, and return their own answers."""
        earlier = len(self._held_back)
        answers = [*self._hold(text) for text in texts]
        return (answers + self._send())[earlier:]

    def _hold(self, text: str) -> list[Answer]:
        size, limit = len(text) + 2, self.write.packet_limit
        if size >= limit:
            raise too_large(size, limit)
        answers = self._send() if self._held_bytes + size >= min(limit, _REQUEST_BYTES) else []
        self._held_back.append(text)
        self._held_bytes += size
        return answers

    def _send(self) -> list[Answer]:
        texts, self._held_back, self._held_bytes = self._held_back, [], 0
        connection, answers = self._connection, list[Answer]()
        for _ in texts:
            # PyMySQL has no public way to change its timeouts, nor to read a result without a cursor's cost.
            connection._read_timeout = connection._write_timeout = max(self.deadline - time.monotonic(), 0.001)
            touched = connection.next_result() if answers else connection.query(";".join(texts))
            result = connection._result
            self.place = result.insert_id or self.place
            answers.append(Answer(result.rows or (), touched, result.description or ()))
        return answers

    def select(self, texts: Iterable[str]) -> list[Any]:
        """The rows of all these statements, with text decoded."""
        found: list[Any] = []
        for rows, _, described in self.ask(texts):
            columns: list[Sequence[Any]] = list(zip(*rows, strict=True))
            for number, column in enumerate(columns):
                if type(column[0]) is bytes and described[number][0] not in _OPAQUE:
                    columns[number] = [value.decode(errors="replace") for value in column]
            found += zip(*columns, strict=True)
        return found

    def filled(self, statement: str, *params: object) -> str:
        *pieces, last = _pieces(statement, self._namespace)
        return "".join([piece + literal(param) for piece, param in zip(pieces, params, strict=True)]) + last

    def run(self, statement: str, *params: object) -> list[Any]:
        return self.select([self.filled(statement, *params)])

    # Transactions.

    def begin(self) -> None:
        self.made_work, self.place = False, 0
        self.later(statements.BEGIN)

    def commit(self) -> None:
        if self.made_work:
            self.later([self.filled(statements.TAKE_PLACE)])
        self.ask(statements.COMMIT)

    def roll_back(self) -> None:
        self._held_back, self._held_bytes = [], 0
        self.ask(statements.ROLLBACK)

    # What the shared store asks for.

    def lock_records(self, keys: list[str]) -> None:
        self.later(self.write.lock_records(keys))

    def put_records(self, writes: Sequence[Write]) -> None:
        self.later(self.write.put_records(writes))

    def insert(self, rows: Sequence[Row]) -> None:
        self.later(self.write.insert(rows))
        self.made_work = False  # the place that they take is news enough

    def release(self, releases: Sequence[Release], now: int) -> None:
        in_use = {tag for (tag,) in self.select(self.write.tags_in_use([each.parked_on for each in releases]))}
        useful = sorted((each for each in releases if each.parked_on in in_use), key=attrgetter("parked_on"))
        if freed := self.select(self.write.lock_parked(useful)):
            self.later(self.write.release([Spot(*each[1:]) for each in freed], [each[0] for each in freed], now))
            self.made_work = True

    def move(self, moves: Sequence[Move]) -> list[str]:
        """Only for rows that are locked and known to be fresh."""
        self.later(text for text, _ in self.moving(moves))
        return []

    def moving(self, moves: Sequence[Move]) -> list[tuple[str, bool]]:
        self.made_work |= requeues(moves)
        by_route: dict[int, list[Move]] = {}
        # Sorted, so that two batches that share rows lock them in the same order.
        for move in sorted(moves, key=attrgetter("old.id")):
            by_route.setdefault(tables.route_number(move), []).append(move)
        texts = [*self.write.move(tables.ROUTES[route], by_route[route]) for route in sorted(by_route)]
        leaving = self.write.unpark(spots_of([move.old for move in moves]))
        arriving = self.write.park([move.new for move in moves if not move.drop])
        return texts + [(text, False) for text in (*leaving, *arriving)]
