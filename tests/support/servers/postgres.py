"""A PostgreSQL server, and standbys of it."""

import secrets
import signal
from pathlib import Path

import psycopg

from .binaries import find_binary
from .server import Server


class Postgres(Server):
    """`settings` are server parameters: `Postgres(fsync="off", max_connections=300)`."""

    refuses_root = True
    stop_signal = signal.SIGINT  # "fast": SIGTERM would wait for every client to leave
    close_signal = signal.SIGQUIT  # "immediate": SIGKILL would leak shared memory

    user = "stoker"  # a superuser
    password = "coal-s3cret"  # distinctive, so that tests can look for leaks of it

    def __init__(self, **settings: object) -> None:
        super().__init__()
        self._settings = settings
        self._bin = find_binary("initdb").resolve().parent

    @property
    def url(self) -> str:
        return self._url("postgres")

    def create_database(self) -> str:
        """Return the URL of a new, empty database."""
        name = f"test_{secrets.token_hex(6)}"
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self._url(name)

    def standby(self) -> Postgres:
        """Start a read-only streaming replica. It is closed with this server, if not before."""
        return self._cleanup.enter_context(_Standby(self))

    def _url(self, database: str) -> str:
        return f"postgresql://{self.user}:{self.password}@127.0.0.1:{self.port}/{database}"

    def _prepare(self) -> None:
        self._run(
            self._bin / "initdb",
            "--pgdata=data",
            f"--username={self.user}",
            f"--pwfile={self._write('password', self.password)}",
            "--auth=scram-sha-256",
            "--encoding=UTF8",
            "--locale=C",
            "--no-sync",
        )

    def _command(self) -> list[str | Path]:
        settings = {"listen_addresses": "127.0.0.1", "port": self.port, "unix_socket_directories": ""}
        flags = [f"--{name}={value}" for name, value in (settings | self._settings).items()]
        return [self._bin / "postgres", "-D", "data", *flags]

    def _is_ready(self) -> bool:
        # The pid file, as pg_ctl reads it: unlike a connection, it cannot be another server's answer.
        try:
            lines = (self.directory / "data" / "postmaster.pid").read_text().splitlines()
        except FileNotFoundError:
            return False
        return len(lines) >= 8 and lines[0] == str(self.pid) and lines[7].strip() == "ready"


class _Standby(Postgres):
    def __init__(self, primary: Postgres) -> None:
        super().__init__(**primary._settings)
        self._primary = primary

    def _prepare(self) -> None:
        self._run(
            self._bin / "pg_basebackup",
            "--pgdata=data",
            f"--dbname={self._primary.url}",
            "--write-recovery-conf",
            "--checkpoint=fast",
            "--no-sync",
        )
