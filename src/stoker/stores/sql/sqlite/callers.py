"""A connection to SQLite that may be the caller's: sqlite3 or aiosqlite, perhaps behind SQLAlchemy."""

import os
import sqlite3
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from stoker.errors import Unsupported
from stoker.stores.sql.callers import (
    is_async,
    is_from,
    is_sqlalchemy,
    must_be_awaited,
    on_sqlalchemy,
    require_transaction,
    wrong_kind,
)
from stoker.stores.sql.sqlite import statements
from stoker.stores.sql.sqlite.session import as_json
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

    async def check_can_hold(self, our_path: str, label: str) -> None:
        path = os.fsdecode((await self.run("PRAGMA database_list"))[0][2])
        if not (path and our_path and (path == our_path or os.path.realpath(path) == our_path)):
            raise Unsupported(
                f"The connection is to {path or 'a database in memory'}, and the jobs are in {label}, "
                "so one transaction cannot hold both."
            )
        require_transaction(self.in_transaction or not self.autocommits)

    async def reserve(self, wanted: Mapping[str, bytes], now: int) -> dict[str, bytes]:
        keys = as_json(list(wanted))
        await self.run(statements.CLEAR_EXPIRED, keys, now)
        taken = dict(await self.run(statements.READ_RECORDS, keys))
        await self.run_each(statements.PUT_RECORD, [(k, value, 0) for k, value in wanted.items() if k not in taken])
        return taken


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
