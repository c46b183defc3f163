"""An empty store for each measurement."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cached_property
from pathlib import Path

import psycopg
import pymongo
from psycopg import sql

from benchmarks.environments import output
from tests.support import servers
from tests.support.servers import mongo, mysql


class Store(ExitStack):
    name: str

    def __init__(self, python: str) -> None:
        super().__init__()
        self._python = python

    @abstractmethod
    def version(self) -> str: ...

    @abstractmethod
    def fresh(self, folder: Path) -> AbstractContextManager[str]:
        """Give the URL of an empty store, and leave nothing at work afterwards."""


class SQLite(Store):
    name = "sqlite"

    def version(self) -> str:
        return output(self._python, "-c", "import sqlite3; print(sqlite3.sqlite_version)")

    @contextmanager
    def fresh(self, folder: Path) -> Iterator[str]:
        yield f"sqlite:///{folder / 'jobs.db'}"


class Redis(Store):
    name = "redis"

    def version(self) -> str:
        with servers.Redis() as server:
            return f"{server.info('server')['redis_version']}, no persistence"

    @contextmanager
    def fresh(self, folder: Path) -> Iterator[str]:
        with servers.Redis() as server:
            yield server.url


class Postgres(Store):
    name = "postgres"

    def version(self) -> str:
        return f"{self._admin.info.parameter_status('server_version')}, default settings"

    @contextmanager
    def fresh(self, folder: Path) -> Iterator[str]:
        url = self._server.create_database()
        try:
            yield url
        finally:
            # Dropping also forces a checkpoint, so no vacuum or write-back falls on the next system.
            database = sql.Identifier(url.rpartition("/")[2])
            self._admin.execute(sql.SQL("DROP DATABASE {} WITH (FORCE)").format(database))

    @cached_property
    def _server(self) -> servers.Postgres:
        return self.enter_context(servers.Postgres())

    @cached_property
    def _admin(self) -> psycopg.Connection:
        return self.enter_context(psycopg.connect(self._server.url, autocommit=True))


class Mysql(Store):
    name = "mysql"
    _program = mysql.Mysql

    def version(self) -> str:
        with self._server.connect() as connection:
            return f"{connection.get_server_info().removeprefix('5.5.5-')}, default settings"

    @contextmanager
    def fresh(self, folder: Path) -> Iterator[str]:
        url = self._server.create_database()
        try:
            yield url
        finally:
            with self._server.connect() as connection:
                connection.query(f"DROP DATABASE {url.rpartition('/')[2]}")

    @cached_property
    def _server(self) -> mysql.Mysql:
        return self.enter_context(self._program(durable=True))


class Mariadb(Mysql):
    name = "mariadb"
    _program = mysql.Mariadb


class Mongo(Store):
    name = "mongo"

    def version(self) -> str:
        return f"{self._admin.server_info()['version']}, a replica set of one"

    @contextmanager
    def fresh(self, folder: Path) -> Iterator[str]:
        try:
            yield self._server.url
        finally:
            self._admin.drop_database(self._admin.get_default_database())

    @cached_property
    def _server(self) -> mongo.Mongo:
        return self.enter_context(mongo.Mongo())

    @cached_property
    def _admin(self) -> pymongo.MongoClient:
        return self.enter_context(pymongo.MongoClient(self._server.url))


STORES = {store.name: store for store in (SQLite, Redis, Postgres, Mysql, Mariadb, Mongo)}
