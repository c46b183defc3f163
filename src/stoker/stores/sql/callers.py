"""Running our statements on a connection that belongs to the caller.

We never commit, roll back or retry there. Libraries are recognised by name, so none is imported.
The steps are written once, as coroutines: on a blocking connection they never suspend.
"""

import sys
from collections.abc import Callable
from typing import Any

from stoker.errors import Unsupported

_ASYNC_SQLALCHEMY = ("sqlalchemy.ext.asyncio", "AsyncSession", "AsyncConnection", "async_scoped_session")
_ASYNC_DRIVERS = (
    ("psycopg", "AsyncConnection"),
    *((driver, "Connection") for driver in ("asyncpg", "aiosqlite", "aiomysql", "asyncmy")),
)


def is_from(value: object, module: str, *classes: str) -> bool:
    return module in sys.modules and isinstance(value, tuple(getattr(sys.modules[module], c) for c in classes))


def is_async(connection: object) -> bool:
    return any(is_from(connection, *names) for names in (_ASYNC_SQLALCHEMY, *_ASYNC_DRIVERS))


def is_sqlalchemy(connection: object) -> bool:
    blocking = (("sqlalchemy.orm", "Session", "scoped_session"), ("sqlalchemy.engine", "Connection"))
    return any(is_from(connection, *names) for names in (_ASYNC_SQLALCHEMY, *blocking))


async def on_sqlalchemy[T](given: Any, work: Callable[[Any], T]) -> T:
    """Call `work` with the blocking Connection behind a session or connection, its transaction begun."""

    def begin_and_work(holder: Any) -> T:
        try:
            connection = holder if is_from(holder, "sqlalchemy.engine", "Connection") else holder.connection()
            if not connection.in_transaction():
                connection.begin()
        except sys.modules["sqlalchemy.exc"].InvalidRequestError as error:  # closed, unbound or awaiting a rollback
            raise unusable(error) from error
        return work(connection)

    if is_from(given, "sqlalchemy.ext.asyncio", "async_scoped_session"):
        given = given()
    answer: T = await given.run_sync(begin_and_work) if is_async(given) else begin_and_work(given)
    return answer


def first_line(error: object) -> str:
    return str(getattr(error, "orig", error)).partition("\n")[0].rstrip(".")


def unusable(reason: object) -> Unsupported:
    return Unsupported(f"The connection cannot hold a job: {first_line(reason)}.")


def wrong_kind(connection: object, accepted: str) -> Unsupported:
    kind = type(connection)
    return Unsupported(
        f"This {kind.__module__}.{kind.__qualname__} cannot hold a job of this store. Pass {accepted} "
        "connection, or a SQLAlchemy session or connection on one."
    )


def must_be_awaited() -> Unsupported:
    return Unsupported("This connection is asynchronous: enqueue on it with `await ...aenqueue(...)`.")


def require_transaction(is_open: bool) -> None:
    if not is_open:
        raise Unsupported(
            "The connection is in autocommit mode with no open transaction, so the job would be stored whatever "
            "became of your other writes. Enqueue inside a transaction, or leave `connection` out."
        )
