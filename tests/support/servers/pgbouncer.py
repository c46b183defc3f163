"""PgBouncer in transaction mode, in front of every database of one server."""

import signal
from pathlib import Path

import psycopg

from .binaries import find_binary
from .postgres import Postgres
from .server import Server
from .urls import with_port


class PgBouncer(Server):
    """`settings` go in the [pgbouncer] section: `PgBouncer(postgres, default_pool_size=2)`."""

    refuses_root = True
    stop_signal = signal.SIGKILL  # it keeps no data, and since 1.23 SIGTERM waits for clients

    def __init__(self, postgres: Postgres, **settings: object) -> None:
        super().__init__()
        self._program = find_binary("pgbouncer")
        self._postgres = postgres
        self._settings = settings

    @property
    def url(self) -> str:
        return self.url_for(self._postgres.url)

    def url_for(self, database_url: str) -> str:
        return with_port(database_url, self.port)

    def _prepare(self) -> None:
        users = self._write("users.txt", f'"{self._postgres.user}" "{self._postgres.password}"\n')
        settings = {
            "listen_addr": "127.0.0.1",
            "listen_port": self.port,
            "unix_socket_dir": "",
            "pool_mode": "transaction",
            "auth_type": "scram-sha-256",
            "auth_file": users,
            "stats_users": self._postgres.user,
            "max_client_conn": 500,
            "server_login_retry": 1,  # the default is 15 s of errors after PostgreSQL restarts
        } | self._settings
        lines = ["[databases]", f"* = host=127.0.0.1 port={self._postgres.port}", "[pgbouncer]"]
        lines += [f"{name} = {value}" for name, value in settings.items()]
        self._write("pgbouncer.ini", "\n".join(lines) + "\n")

    def _command(self) -> list[str | Path]:
        return [self._program, "pgbouncer.ini"]

    def _is_ready(self) -> bool:
        try:
            # Its own console, which answers even while PostgreSQL is down.
            psycopg.connect(self.url, dbname="pgbouncer", connect_timeout=2).close()
        except psycopg.OperationalError:
            return False
        return True
