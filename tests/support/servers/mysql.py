"""MySQL and MariaDB servers."""

import os
import secrets
import subprocess
from pathlib import Path

import pymysql

from .binaries import MissingServer, find_binary
from .server import Server

# What does not wait for the disk. A killed server still keeps every commit; a power cut would not.
_QUICK = {
    "innodb_flush_log_at_trx_commit": 2,
    "innodb_doublewrite": 0,
    "skip_log_bin": None,
    "innodb_file_per_table": 0,
}


class Mysql(Server):
    """`settings` are server options, with None for a bare one: `Mysql(max_allowed_packet="4M")`.

    With `durable=True` it syncs and logs as its makers ship it.
    """

    user = "stoker"  # has every right
    password = "peat-s3cret"  # distinctive, so that tests can look for leaks of it
    database = "stoker"

    _program = "mysqld"
    _usual: dict[str, object] = {"mysqlx": "OFF"}  # noqa: RUF012
    # Without TLS, which clients would take up by themselves, so that a proxy can read the requests.
    _without_tls: dict[str, object] = {"tls_version": "", "auto_generate_certs": "OFF"}  # noqa: RUF012
    _quick: dict[str, object] = _QUICK | {"innodb_flush_method": "nosync", "performance_schema": "OFF"}

    def __init__(self, *, durable: bool = False, **settings: object) -> None:
        super().__init__()
        self._binary = find_binary(self._program)
        version = subprocess.run([self._binary, "--version"], capture_output=True, text=True, check=True).stdout
        if ("MariaDB" in version) != isinstance(self, Mariadb):
            raise MissingServer(f"{self._binary} is not {type(self).__name__}. Run scripts/install-servers.")
        tls = {} if "ssl_cert" in settings else self._without_tls
        self._settings = self._usual | tls | ({} if durable else self._quick) | settings

    @property
    def url(self) -> str:
        return self._url(self.database)

    @property
    def socket(self) -> Path:
        return self.directory / "socket"

    def connect(self, **options: object) -> pymysql.Connection:
        usual = {"user": self.user, "password": self.password, "database": self.database, "autocommit": True}
        return pymysql.connect(unix_socket=str(self.socket), **usual | {"ssl_disabled": True} | options)

    def create_database(self) -> str:
        """Return the URL of a new, empty database."""
        name = f"test_{secrets.token_hex(6)}"
        with self.connect() as connection:
            connection.query(f"CREATE DATABASE {name}")
        return self._url(name)

    def _url(self, database: str) -> str:
        return f"mysql://{self.user}:{self.password}@127.0.0.1:{self.port}/{database}"

    def _flags(self, **more: object) -> list[str]:
        settings = {"datadir": self.directory / "data", "tmpdir": self.directory} | self._settings | more
        if os.geteuid() == 0:
            settings["user"] = "root"
        flags = [f"--{name.replace('_', '-')}" + ("" if v is None else f"={v}") for name, v in settings.items()]
        return ["--no-defaults", *flags]

    def _prepare(self) -> None:
        self._run(self._binary, *self._flags(initialize_insecure=None, innodb_flush_method="nosync"))

    def _command(self) -> list[str | Path]:
        account = f"{self.user}@'%'"
        first_statements = self._write(
            "init.sql",
            f"CREATE DATABASE IF NOT EXISTS {self.database};\n"
            f"CREATE USER IF NOT EXISTS {account} IDENTIFIED BY '{self.password}';\n"
            f"GRANT ALL ON *.* TO {account} WITH GRANT OPTION;\n",
        )
        place = {"bind_address": "127.0.0.1", "port": self.port, "socket": self.socket, "pid_file": "pid"}
        return [self._binary, *self._flags(**place, init_file=first_statements, max_connections=400)]

    def _is_ready(self) -> bool:
        # Through the socket file: unlike the port, it cannot be another server's.
        try:
            self.connect(read_timeout=5).close()
        except pymysql.OperationalError:
            return False
        return True


class Mariadb(Mysql):
    _program = "mariadbd"
    _usual = {}  # noqa: RUF012
    _without_tls = {"skip_ssl": None}  # noqa: RUF012
    _quick = _QUICK | {"innodb_flush_method": "fsync", "debug_no_sync": None}

    def __init__(self, *, durable: bool = False, **settings: object) -> None:
        super().__init__(durable=durable, **settings)
        unpacked = self._binary.parent.parent / "files" / "usr"  # by scripts/install-servers
        self._base = unpacked if unpacked.is_dir() else self._binary.resolve().parent.parent
        self._settings["basedir"] = self._base

    def _prepare(self) -> None:
        installer = self._binary.with_name("mariadb-install-db")
        self._run(
            installer if installer.exists() else find_binary(installer.name),
            *self._flags(skip_test_db=None, skip_name_resolve=None, auth_root_authentication_method="normal"),
        )
