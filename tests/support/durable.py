"""Servers that lose nothing they have confirmed, for tests that crash them."""

from .places import MONGO_KINDS, MYSQL_KINDS

DURABLE_KINDS = ("redis", "postgres", *MYSQL_KINDS, *MONGO_KINDS)


def durable_server(kind: str):
    """Not yet started."""
    # Imported late, so that tests on SQLite need no driver.
    from .servers import Postgres, Redis

    if kind in MYSQL_KINDS:
        from .servers.mysql import Mariadb, Mysql

        return (Mysql if kind == "mysql" else Mariadb)(durable=True)
    if kind in MONGO_KINDS:
        from .servers.mongo import Mongo

        return Mongo(replica_set=kind == "mongo")
    return Redis(durable=True) if kind == "redis" else Postgres(fsync="on", max_connections=200)
