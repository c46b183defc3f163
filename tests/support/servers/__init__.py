"""Throwaway servers on loopback, for tests and benchmarks. scripts/install-servers gets the programs."""

from .binaries import MissingServer
from .cluster import RedisCluster
from .pgbouncer import PgBouncer
from .postgres import Postgres
from .redis import Redis, replica_of
from .sentinel import RedisSentinel
from .server import ServerFailed

__all__ = [
    "MissingServer",
    "PgBouncer",
    "Postgres",
    "Redis",
    "RedisCluster",
    "RedisSentinel",
    "ServerFailed",
    "replica_of",
]
