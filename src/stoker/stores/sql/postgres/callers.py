"""A caller's connection to PostgreSQL, through each driver."""

import re
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus
from psycopg.rows import tuple_row

from stoker.errors import Unsupported
from stoker.stores.sql.callers import is_from, is_sqlalchemy, on_sqlalchemy, require_transaction, unusable, wrong_kind

# Takes a statement with $1, $2 and so on in order, and gives its first row.
Run = Callable[[str, Sequence[object]], Awaitable[Any]]

_NUMBERED_MARK = re.compile(r"\$\d+")


def runner_for(connection: Any) -> Run:
    if isinstance(connection, psycopg.Connection | psycopg.AsyncConnection):
        return _psycopg(connection)
    if is_from(connection, "asyncpg", "Connection"):
        return _asyncpg(connection)
    if is_sqlalchemy(connection):
        return lambda statement, params: on_sqlalchemy(connection, lambda sync: _sqlalchemy(sync, statement, params))
    raise wrong_kind(connection, "a psycopg or asyncpg")


def _psycopg(connection: psycopg.Connection[Any] | psycopg.AsyncConnection[Any]) -> Run:
    if connection.closed:
        raise unusable("it is closed")
    status = connection.info.transaction_status
    if status == TransactionStatus.INERROR:
        raise unusable("its transaction has failed")
    require_transaction(not connection.autocommit or status != TransactionStatus.IDLE)

    async def run(statement: str, params: Sequence[object]) -> Any:
        if isinstance(connection, psycopg.Connection):
            with psycopg.RawCursor(connection, row_factory=tuple_row) as cursor:
                return cursor.execute(statement.encode(), params, prepare=False).fetchone()
        async with psycopg.AsyncRawCursor(connection, row_factory=tuple_row) as async_cursor:
            await async_cursor.execute(statement.encode(), params, prepare=False)
            return await async_cursor.fetchone()

    return run


def _asyncpg(connection: Any) -> Run:
    if connection.is_closed():
        raise unusable("it is closed")
    require_transaction(connection.is_in_transaction())
    return lambda statement, params: connection.fetchrow(statement, *params)


def _sqlalchemy(connection: Any, statement: str, params: Sequence[object]) -> Any:
    if connection.dialect.name != "postgresql":
        raise Unsupported(f"A connection to {connection.dialect.name} cannot hold a job that is kept in PostgreSQL.")
    require_transaction(not connection.connection.dbapi_connection.autocommit)
    if connection.dialect.paramstyle != "numeric_dollar":
        statement = _NUMBERED_MARK.sub("%s", statement.replace("%", "%%"))
    return connection.exec_driver_sql(statement, tuple(params)).first()
