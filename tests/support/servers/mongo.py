"""A MongoDB server: a replica set of one member, or standalone."""

import os
import secrets
from pathlib import Path

import pymongo
from pymongo.errors import PyMongoError

from .binaries import DEFAULT_ROOT, MissingServer, find_binary
from .server import Server


class Mongo(Server):
    """`parameters` are server parameters: `Mongo(transactionLifetimeLimitSeconds=5)`."""

    user = "stoker"  # a superuser
    password = "peat-s3cret"  # distinctive, so that tests can look for leaks of it

    def __init__(self, replica_set: bool = True, **parameters: object) -> None:
        super().__init__()
        self.replica_set = replica_set
        self._parameters = parameters
        self._program = _find_mongod()

    @property
    def url(self) -> str:
        # Direct, or a client behind a proxy would learn the member's own address and go round it.
        login = f"{self.user}:{self.password}"
        return f"mongodb://{login}@127.0.0.1:{self.port}/jobs?authSource=admin&directConnection=true"

    def _prepare(self) -> None:
        (self.directory / "data").mkdir()
        self._write("key", secrets.token_hex(16)).chmod(0o600)
        self._is_initiated, self._has_user = not self.replica_set, False

    def _command(self) -> list[str | Path]:
        parameters = {
            "diagnosticDataCollectionEnabled": "false",
            "scramSHA256IterationCount": 5000,
            "shutdownTimeoutMillisForSignaledShutdown": 0,
        }
        return [
            *(self._program, "--dbpath=data", "--bind_ip=127.0.0.1", f"--port={self.port}", "--nounixsocket"),
            *("--auth", "--quiet", "--wiredTigerCacheSizeGB=1"),
            *(["--replSet=stoker", "--keyFile=key", "--oplogSize=1000"] if self.replica_set else []),
            *[f"--setParameter={name}={value}" for name, value in (parameters | self._parameters).items()],
        ]

    def _is_ready(self) -> bool:
        # The log, unlike a connection, cannot be another server's answer.
        if "Waiting for connections" not in self.log().rpartition(f'"pid":{self.pid},')[2]:
            return False
        with pymongo.MongoClient("127.0.0.1", self.port, directConnection=True, timeoutMS=30_000) as client:
            try:
                return self._set_up(client.admin)
            except PyMongoError:
                return False

    def _set_up(self, admin) -> bool:
        if not self._is_initiated:
            members = [{"_id": 0, "host": f"127.0.0.1:{self.port}"}]
            admin.command("replSetInitiate", {"_id": "stoker", "members": members})
            self._is_initiated = True
        if not admin.command("hello")["isWritablePrimary"]:
            return False
        if not self._has_user:
            admin.command("createUser", self.user, pwd=self.password, roles=["root"], mechanisms=["SCRAM-SHA-256"])
            self._has_user = True
        return True


def _find_mongod() -> Path:
    try:
        return find_binary(
            str(Path(os.environ.get("STOKER_SERVERS") or DEFAULT_ROOT).absolute() / "mongodb/bin/mongod")
        )
    except MissingServer:
        return find_binary("mongod")
