"""A connection to SQLite that may be the caller's: sqlite3 or aiosqlite, perhaps behind SQLAlchemy."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterable, Sequence
from typing import Any

from stoker.stores.sql.callers import is_async, is_from, is_sqlalchemy, must_be_awaited, on_sqlalchemy, wrong_kind
from stoker.stores.sql.tables import with_names


class Caller:
    def __init__(self, connection: Any, namespace: str) -> None:
        self._connection, self._namespace = connection, namespace

    @property
    def in_transaction(self) -> bool:
        return bool(self._connection.in_transaction)

    @property
    def autocommits(self) -> bool:
        return self._connection.isolation_level is None or getattr(self._connection, "autocommit", None) is True

    async def run(self, statement: str, *params: object) -> list[Any]:
        # The plain cursor class, whatever the connection would make or its rows would look like.
        return sqlite3.Cursor(self._connection).execute(with_names(statement, self._namespace), params).fetchall()

    async def run_each(self, statement: str, params: Iterable[Sequence[object]]) -> None:
        sqlite3.Cursor(self._connection).executemany(with_names(statement, self._namespace), params)


class _AiosqliteCaller(Caller):
    async def run(self, statement: str, *params: object) -> list[Any]:
        async with self._connection.execute(with_names(statement, self._namespace), params) as cursor:
            cursor.row_factory = None
            return list(await cursor.fetchall())

    async def run_each(self, statement: str, params: Iterable[Sequence[object]]) -> None:
        async with self._connection.executemany(with_names(statement, self._namespace), params):
            pass


async def caller_for(given: object, namespace: str) -> Caller:
    native = (
        await on_sqlalchemy(given, lambda sync: sync.connection.driver_connection) if is_sqlalchemy(given) else given
    )
    if isinstance(native, sqlite3.Connection):
        return Caller(native, namespace)
    if not is_from(native, "aiosqlite", "Connection"):
        raise wrong_kind(native, "a sqlite3 or aiosqlite")
    if not is_async(given):
        raise must_be_awaited()
    return _AiosqliteCaller(native, namespace)
