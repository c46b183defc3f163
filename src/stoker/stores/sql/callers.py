"""Running our statements on a connection that belongs to the caller.

We never commit, roll back or retry there. Libraries are recognised by name, so none is imported.
"""

from __future__ import annotations

import re
import sqlite3
import sys
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple

from stoker.errors import Unsupported

_NUMBERED_MARK = re.compile(r"\$\d+")


def _is(value: object, module: str, *classes: str) -> bool:
    return module in sys.modules and isinstance(value, tuple(getattr(sys.modules[module], c) for c in classes))


def _refuse(connection: object, accepted: str) -> Unsupported:
    kind = type(connection)
    return Unsupported(
        f"A {kind.__module__}.{kind.__qualname__} cannot hold a job of this store. Pass {accepted} "
        "connection, or a SQLAlchemy session or connection on one."
    )


def _sqlalchemy_connection(connection: Any) -> Any:
    """The SQLAlchemy Connection behind a session or connection, with its transaction begun; else None."""
    if _is(connection, "sqlalchemy.orm", "Session", "scoped_session"):
        connection = connection.connection()
    if not _is(connection, "sqlalchemy.engine", "Connection"):
        return None
    if not connection.in_transaction():
        connection.begin()
    return connection


def sqlite_connection_of(connection: object) -> sqlite3.Connection:
    wrapper = _sqlalchemy_connection(connection)
    native = connection if wrapper is None else wrapper.connection.driver_connection
    if not isinstance(native, sqlite3.Connection):
        raise _refuse(native, "a sqlite3")
    return native


class Caller(NamedTuple):
    """`run` takes a statement with $1, $2 and so on in order, and returns its first row, or an awaitable of it."""

    run: Callable[[str, Sequence[object]], Any]
    is_async: bool = False


def _require_transaction(is_open: bool) -> None:
    if not is_open:
        raise Unsupported(
            "The connection has no open transaction, so the job would be stored whatever became of your "
            "other writes. Enqueue inside a transaction, or leave `connection` out."
        )


def _with_percent_marks(statement: str) -> str:
    return _NUMBERED_MARK.sub("%s", statement.replace("%", "%%"))


def _psycopg(connection: Any) -> Caller:
    psycopg = sys.modules["psycopg"]
    _require_transaction(
        not connection.autocommit or connection.info.transaction_status != psycopg.pq.TransactionStatus.IDLE
    )
    rows = psycopg.rows.tuple_row

    def run(statement: str, params: Sequence[object]) -> Any:
        with psycopg.RawCursor(connection, row_factory=rows) as cursor:
            return cursor.execute(statement, params, prepare=False).fetchone()

    async def arun(statement: str, params: Sequence[object]) -> Any:
        async with psycopg.AsyncRawCursor(connection, row_factory=rows) as cursor:
            await cursor.execute(statement, params, prepare=False)
            return await cursor.fetchone()

    return Caller(arun, True) if isinstance(connection, psycopg.AsyncConnection) else Caller(run)


def _asyncpg(connection: Any) -> Caller:
    _require_transaction(connection.is_in_transaction())
    return Caller(lambda statement, params: connection.fetchrow(statement, *params), True)


def _run_on_sqlalchemy(given: object, statement: str, params: Sequence[object]) -> Any:
    connection = _sqlalchemy_connection(given)
    if connection.dialect.name != "postgresql":
        raise Unsupported(f"A connection to {connection.dialect.name} cannot hold a job that is kept in PostgreSQL.")
    _require_transaction(not connection.connection.dbapi_connection.autocommit)
    if connection.dialect.paramstyle != "numeric_dollar":
        statement = _with_percent_marks(statement)
    return connection.exec_driver_sql(statement, tuple(params)).first()


def postgres_caller(connection: Any) -> Caller:
    if _is(connection, "psycopg", "Connection", "AsyncConnection"):
        return _psycopg(connection)
    if _is(connection, "asyncpg", "Connection"):
        return _asyncpg(connection)
    if _is(connection, "sqlalchemy.ext.asyncio", "async_scoped_session"):
        connection = connection()
    if _is(connection, "sqlalchemy.ext.asyncio", "AsyncSession", "AsyncConnection"):
        run_sync: Callable[..., Awaitable[Any]] = connection.run_sync
        return Caller(lambda statement, params: run_sync(_run_on_sqlalchemy, statement, params), True)
    if _sqlalchemy_connection(connection) is not None:
        return Caller(lambda statement, params: _run_on_sqlalchemy(connection, statement, params))
    raise _refuse(connection, "a psycopg or asyncpg")
