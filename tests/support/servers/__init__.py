"""Throwaway servers on loopback, for tests and benchmarks. scripts/install-servers gets the programs."""

from .binaries import MissingServer
from .postgres import Postgres
from .redis import Redis, replica_of
from .server import ServerFailed

__all__ = ["MissingServer", "Postgres", "Redis", "ServerFailed", "replica_of"]
