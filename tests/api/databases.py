"""The caller's own connections, through each driver, all behind one async face."""

import inspect
import sqlite3
from contextlib import AsyncExitStack, asynccontextmanager, closing
from dataclasses import dataclass
from typing import Any

import pytest

DRIVERS = {
    "sqlite": ["sqlite3", "aiosqlite"],
    "postgres": ["psycopg", "async psycopg", "asyncpg", "asyncpg pool"],
}
_ENGINES = {
    "sqlite": ["pysqlite", "async aiosqlite"],
    "postgres": ["psycopg", "async psycopg", "async asyncpg"],
}
for _kind, _engines in _ENGINES.items():
    DRIVERS[_kind] += [f"sqlalchemy {holder} {engine}" for holder in ("session", "connection") for engine in _engines]

every_driver = pytest.mark.parametrize(
    ("place", "driver"), [(kind, driver) for kind in DRIVERS for driver in DRIVERS[kind]], indirect=["place"]
)


async def settled(value):
    return await value if inspect.isawaitable(value) else value


@dataclass
class Database:
    connection: Any
    as_statement: Any = str
    needs_begin: bool = False

    async def execute(self, statement):
        await settled(self.connection.execute(self.as_statement(statement)))

    async def begin(self):
        if self.needs_begin:
            await self.execute("BEGIN")

    async def end(self, how):
        await settled(self.execute(how) if self.needs_begin else getattr(self.connection, how)())


@asynccontextmanager
async def connect(driver, url, *, autocommit=False):
    async with AsyncExitStack() as stack:
        if driver.startswith("sqlalchemy"):
            yield await _sqlalchemy(stack, driver, url, autocommit)
        else:
            connection = await _native(stack, driver, url, autocommit)
            yield Database(connection, needs_begin=driver.startswith("asyncpg") and not autocommit)


async def _native(stack, driver, url, autocommit):
    if "sqlite" in driver:
        module = pytest.importorskip(driver)
        connecting = module.connect(url.removeprefix("sqlite:///"), isolation_level=None if autocommit else "")
        if module is sqlite3:
            connection = stack.enter_context(closing(connecting))
        else:
            connection = await stack.enter_async_context(connecting)
        connection.row_factory = lambda cursor, row: {"unlike": "a tuple"}
        return connection
    if "psycopg" in driver:
        psycopg = pytest.importorskip("psycopg")
        kind = psycopg.AsyncConnection if "async" in driver else psycopg.Connection
        connection = await settled(kind.connect(url, autocommit=autocommit, row_factory=psycopg.rows.dict_row))
    elif driver == "asyncpg":
        connection = await pytest.importorskip("asyncpg").connect(url)
    else:
        pool = await stack.enter_async_context(pytest.importorskip("asyncpg").create_pool(url, min_size=1))
        return await stack.enter_async_context(pool.acquire())
    stack.push_async_callback(lambda: settled(connection.close()))
    return connection


async def _sqlalchemy(stack, driver, url, autocommit):
    import sqlalchemy
    from sqlalchemy import orm
    from sqlalchemy.ext import asyncio as aio

    _, holder, *is_async, name = driver.split()
    pytest.importorskip(name.replace("pysqlite", "sqlite3"))
    create_engine = aio.create_async_engine if is_async else sqlalchemy.create_engine
    engine = create_engine(url.replace(":", f"+{name}:", 1), **{"isolation_level": "AUTOCOMMIT"} if autocommit else {})
    stack.push_async_callback(lambda: settled(engine.dispose()))
    if holder == "session":
        connection = (aio.AsyncSession if is_async else orm.Session)(engine)
    else:
        connection = await settled(engine.connect())
    stack.push_async_callback(lambda: settled(connection.close()))
    return Database(connection, sqlalchemy.text)
