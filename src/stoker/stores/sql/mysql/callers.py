"""A caller's connection to MySQL, through each driver."""

import sys
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from stoker.errors import Unsupported
from stoker.stores.sql.callers import is_from, is_sqlalchemy, on_sqlalchemy, unusable, wrong_kind

# Takes a whole statement, and gives its rows.
Run = Callable[[str], Awaitable[Sequence[Any]]]

READ_ONLY = (1290, 1792, 1836)


def error_code(error: BaseException) -> int:
    """The server's or the client library's number for an error, which every driver puts first."""
    arguments = getattr(error, "orig", error).args
    return arguments[0] if arguments and isinstance(arguments[0], int) else 0


def runner_for(connection: Any) -> Run:
    for driver in ("pymysql", "MySQLdb"):
        if is_from(connection, f"{driver}.connections", "Connection"):
            return _blocking(connection, _plain_cursor(driver))
    for driver in ("aiomysql", "asyncmy"):
        if is_from(connection, driver, "Connection"):
            return _awaited(connection, _plain_cursor(driver))
    if is_sqlalchemy(connection):
        return lambda statement: on_sqlalchemy(connection, lambda sync: _sqlalchemy(sync, statement))
    raise wrong_kind(connection, "a PyMySQL, mysqlclient, aiomysql or asyncmy")


def _plain_cursor(driver: str) -> Any:
    # The connection's own kind of cursor may give dicts.
    return sys.modules[f"{driver}.cursors"].Cursor


def _blocking(connection: Any, cursor_class: Any) -> Run:
    if not connection.open:
        raise unusable("it is closed")

    async def run(statement: str) -> Sequence[Any]:
        with connection.cursor(cursor_class) as cursor:
            cursor.execute(statement)
            return cursor.fetchall() or ()

    return run


def _awaited(connection: Any, cursor_class: Any) -> Run:
    if getattr(connection, "closed", False) or not getattr(connection, "connected", True):
        raise unusable("it is closed")

    async def run(statement: str) -> Sequence[Any]:
        async with connection.cursor(cursor_class) as cursor:
            await cursor.execute(statement)
            return await cursor.fetchall() or ()

    return run


def _sqlalchemy(connection: Any, statement: str) -> Sequence[Any]:
    if connection.dialect.name not in ("mysql", "mariadb"):
        raise Unsupported(f"A connection to {connection.dialect.name} cannot hold a job that is kept in MySQL.")
    result = connection.exec_driver_sql(statement, execution_options={"no_parameters": True})
    return result.all() if result.returns_rows else ()
