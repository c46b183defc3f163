"""Connecting to a server and setting it up, and what its errors mean."""

import re
import time
import zlib
from importlib import resources
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from stoker.errors import ConfigError, StoreUnavailable
from stoker.stores.pool import Seat, Transient
from stoker.stores.sql.postgres import statements
from stoker.stores.sql.postgres.session import PostgresSession
from stoker.stores.sql.store import FORMAT, BaseSqlStore
from stoker.stores.sql.tables import with_names

_ROLLED_BACK = ("40001", "40P01", "55P03", "57014")  # a conflict, a deadlock or a time limit
_CONNECTION_LOST = ("08", "57P", "25P03")
_NAME_CLASH = ("42P07", "42703", "42723", "42710")
# libpq gives no code for an error while connecting.
_REFUSED = re.compile("authentication failed|no password supplied|does not exist|pg_hba.conf|no such (user|database)")


def schema(namespace: str) -> str:
    files = resources.files(__package__)
    script = "\n".join((files / name).read_text() for name in ("schema.sql", "functions.sql", "counts.sql"))
    return with_names(re.sub(r"\$(\w+)", lambda found: statements.SCHEMA_PARTS[found[1]], script), namespace)


class Server:
    def __init__(self, store: BaseSqlStore[Any]) -> None:
        self._store, self._settings, self._label = store, store.settings, store.label
        self._check_url()

    def _check_url(self) -> None:
        try:
            parts = conninfo_to_dict(self._settings.url)
        except psycopg.Error as error:
            # libpq quotes the part that it could not read, which may be the password.
            cause = str(error).strip() if "query parameter" in str(error) else str(error).partition(":")[0]
            raise ConfigError(f"{self._label} is not a PostgreSQL URL: {cause}.") from None
        stray = "@" in self._settings.url.partition("?")[0].partition("@")[2]
        if stray or not re.fullmatch(r"[\d,]*", str(parts.get("port", ""))) or "@" in str(parts.get("dbname")):
            raise ConfigError(
                f"{self._label} is not a PostgreSQL URL: check its port, and escape any @, / or ? in its "
                "password, as stoker.url() does."
            )

    def connect(self, seat: Seat[PostgresSession]) -> PostgresSession:
        session = PostgresSession(self._settings, seat.deadline)
        try:
            if not self._has_current_format(session):
                self._set_up(session)
            if not session.is_pooled:
                session.run_script(statements.SESSION_SETTINGS)
        except BaseException:
            session.close()
            raise
        return session

    def connect_apart(self) -> PostgresSession:
        """A connection that takes no seat in the pool."""
        seat = Seat[PostgresSession]()
        seat.deadline = time.monotonic() + min(self._settings.timeout, 2)
        return self.connect(seat)

    def _set_up(self, session: PostgresSession) -> None:
        namespace = self._settings.namespace
        session.begin()
        session.run("SELECT pg_advisory_xact_lock(?)", zlib.crc32(f"stoker {namespace}".encode()))
        # Another process may have done it while we waited for the lock.
        if not self._has_current_format(session):
            session.run_script(schema(namespace))
        session.run_script("COMMIT")

    def _has_current_format(self, session: PostgresSession) -> bool:
        ((process, is_replica, schema),) = session.run(statements.LOCATE, f"{self._settings.namespace}_format")
        # A pooler makes up the process id that it tells its clients.
        session.is_pooled = process != session.connection.info.backend_pid
        found = session.run("SELECT coalesce(max(stoker_format), 0) FROM {format}")[0][0] if schema else 0
        if is_replica and not found:
            raise Transient("it is a read-only replica")
        if not schema:
            self._check_search_path(session)
        self._store.check_format(found, FORMAT)
        return found == FORMAT

    def _check_search_path(self, session: PostgresSession) -> None:
        ((path, first_usable, role),) = session.run(statements.SEARCH_PATH)
        if closed := session.run(statements.CLOSED_SCHEMA, f"{self._settings.namespace}_format"):
            raise ConfigError(
                f"{self._label}: Stoker's tables are in the schema {closed[0][0]}, which the role {role} may not use. "
                f"Have its owner run: GRANT USAGE ON SCHEMA {closed[0][0]} TO {role}."
            )
        if first_usable is None:
            raise ConfigError(
                f"{self._label}: the search_path ({path}) names no schema that exists and that the role {role} may "
                "use. Create the schema, or grant USAGE on it."
            )

    def translate(self, error: Exception) -> Exception:
        if not isinstance(error, psycopg.Error):
            return error
        code = error.sqlstate or ""
        reason = (error.diag.message_primary or str(error)).strip().partition("\n")[0].rstrip(".")
        if code in _ROLLED_BACK:
            return Transient(reason, applied=False)
        if code == "25006":  # after a failover, a new connection may reach the new primary
            return Transient(f"it is a read-only replica ({reason})", applied=False)
        if code in _NAME_CLASH:
            return self._store.not_ours(reason)
        if code == "42501":
            return ConfigError(
                f"{self._label}: {reason}. If this role may not create tables, have one that may run what "
                "`stoker migrate --sql` prints, and grant this role their use, with USAGE on their schema."
            )
        if not code and isinstance(error, psycopg.ProgrammingError):
            return ConfigError(f"{self._label}: {reason}.")
        is_lost = code.startswith(_CONNECTION_LOST) or (not code and not _REFUSED.search(str(error)))
        return Transient(reason) if is_lost else StoreUnavailable(f"{self._label} refused the call: {reason}.")
