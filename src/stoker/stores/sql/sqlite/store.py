"""SQLite: a file in WAL mode, or a private database in memory."""

import os
import sqlite3
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from string import Template
from typing import Any
from urllib.parse import unquote

from stoker.errors import ConfigError, StoreUnavailable
from stoker.stores.contract import Settings, Watch
from stoker.stores.pool import Pool, Seat, Transient
from stoker.stores.rows import Claim, Exchanged, Move, Row, requeues
from stoker.stores.sql.callers import unusable
from stoker.stores.sql.sqlite import statements, wal
from stoker.stores.sql.sqlite.bells import Bells
from stoker.stores.sql.sqlite.callers import Caller, caller_for
from stoker.stores.sql.sqlite.locks import begin, closed_at_forks, code_of, transaction, when_unlocked
from stoker.stores.sql.sqlite.session import SqliteSession, added_values, file_at, inserts_for
from stoker.stores.sql.store import FORMAT, Blocking, SqlStore
from stoker.stores.sql.tables import with_names
from stoker.threads import without_loop

_MEASURE_WAL_EVERY = 0.005
_FILE_TRUSTED_FOR = 0.002  # by a cache hit, which is too quick to look each time
_PRAGMAS = (
    "synchronous = FULL",
    "fullfsync = ON",  # on macOS a plain fsync leaves the data in the drive's cache
    "wal_autocheckpoint = 0",
    f"journal_size_limit = {4 * wal.LIMIT}",  # a sync of a file that has to grow takes twice as long
    "secure_delete = FAST",
    "temp_store = MEMORY",
)


class SqliteStore(SqlStore[SqliteSession]):
    among = "IN (SELECT value FROM json_each(?))"
    columns = statements.READABLE_COLUMNS

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        if sqlite3.sqlite_version_info < (3, 35):
            raise ConfigError(f"Stoker needs SQLite 3.35 or later, and this Python has {sqlite3.sqlite_version}.")
        in_memory = settings.url == "memory://"
        self._path = "" if in_memory else os.path.realpath(unquote(settings.url.removeprefix("sqlite:///")))
        self._bells = Bells(f"{self._path}-bells" if self._path else None)
        self._memory: sqlite3.Connection | None = None
        self._has_damaged_text = False
        self._measure_wal_at = 0.0
        self._writer = self._pool(1)
        self._readers = self._pool(settings.pool_size) if self._path else self._writer
        if self._path:
            closed_at_forks.update(dict.fromkeys((self._writer, self._readers), settings.timeout))

    def _pool(self, size: int) -> Pool[SqliteSession]:
        return Pool(self.label, size, self.settings.timeout, self._connect, self._translate)

    # Connecting.

    def _open_file(self) -> sqlite3.Connection:
        if self._path and not self.settings.create and not os.path.exists(self._path):
            raise ConfigError(f"There is no database at {self._path}. Check the URL and the folder you are in.")
        # We wait for locks ourselves: SQLite's own sleeps are so long that a busy worker starves the rest.
        options: dict[str, Any] = {**self.settings.driver_options, "timeout": 0, "check_same_thread": False}
        if not self._path:
            options["factory"] = _Everlasting
        try:
            connection: sqlite3.Connection = sqlite3.connect(self._path or ":memory:", isolation_level=None, **options)
        except TypeError as error:
            raise ConfigError(f"driver_options: {error}.") from error
        return connection

    def _connect(self, seat: Seat[SqliteSession]) -> SqliteSession:
        if self._memory is not None:
            return SqliteSession(self._memory, self.settings.namespace)
        known = file_at(self._path)  # first, or a file that replaced it just then would pass for the open one
        session = SqliteSession(self._open_file(), self.settings.namespace, known or file_at(self._path))
        if self._has_damaged_text:  # not before, as it costs a call for every text that is read
            session.connection.text_factory = _text_or_nothing
        try:
            when_unlocked(seat, self._prepare, session)
        except BaseException:
            session.close()
            raise
        if not self._path:
            self._memory = session.connection
        return session

    def _prepare(self, session: SqliteSession) -> None:
        caller = Caller(session.connection, self.settings.namespace)
        is_current = without_loop(self._has_current_format(caller))
        if self._path and self.settings.create and session.run("PRAGMA journal_mode = WAL") != [("wal",)]:
            raise Transient("the file cannot be put into WAL mode", applied=False)
        for pragma in _PRAGMAS:
            session.run(f"PRAGMA {pragma}")
        if not is_current:
            with session.connection:
                without_loop(self._set_up(caller))
        for statement in statements.STAGING_TABLES:
            session.run(statement)

    async def _has_current_format(self, caller: Caller) -> bool:
        ((tables, has_format),) = await caller.run(statements.COUNT_OUR_TABLES, self.settings.namespace)
        ((found,),) = await caller.run(statements.READ_FORMAT) if has_format else [(0,)]
        if tables and not found:
            raise self.not_ours("they have no format version")
        self.check_format(found, FORMAT)
        return bool(found == FORMAT)

    async def _set_up(self, caller: Caller) -> None:
        # sqlite3 opens no transaction for CREATE, and executescript would commit a caller's work.
        if not caller.in_transaction:
            await caller.run("BEGIN IMMEDIATE")
        if not await self._has_current_format(caller):  # another process may have done it since we looked
            statement = ""
            for line in self.schema().splitlines(keepends=True):
                if sqlite3.complete_statement(statement := statement + line):
                    await caller.run(statement)
                    statement = ""

    def _translate(self, error: Exception) -> Exception:
        if not isinstance(error, sqlite3.Error):
            return error
        code = code_of(error)
        if "Could not decode to UTF-8" in str(error):
            self._has_damaged_text = True
            return Transient("a row holds text that is not UTF-8", applied=False)
        if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL):
            return Transient("another connection holds the write lock", applied=False)
        if code == sqlite3.SQLITE_NOTADB:
            return ConfigError(f"{self._path} is not a SQLite database.")
        if code == sqlite3.SQLITE_CANTOPEN:
            folder = Path(self._path).parent
            reason = "check its permissions" if folder.is_dir() else f"there is no folder {folder}"
            return ConfigError(f"Cannot open {self._path} as a database: {reason}.")
        if code == sqlite3.SQLITE_ERROR and ("already exists" in str(error) or "no such column" in str(error)):
            return self.not_ours(error)
        return StoreUnavailable(f"{self.label}: {error}.")

    def open(self) -> list[str]:
        self.reading(lambda session: None)
        return []

    def close(self) -> None:
        self._readers.close()
        self._writer.close()

    def schema(self) -> str:
        return with_names(Template(self.read_schema()).substitute(statements.SCHEMA_PARTS), self.settings.namespace)

    def read_time(self) -> tuple[int, float]:
        # Not on the file: the caller may be holding its write lock before we have set it up.
        with closing(sqlite3.connect(":memory:")) as connection:
            began = time.monotonic()
            return connection.execute(statements.CURRENT_TIME).fetchone()[0], time.monotonic() - began

    # Transactions.

    def reading[T](self, work: Callable[[SqliteSession], T]) -> T:
        return self._readers.call(lambda session, seat: work(self._at_its_path(session)))

    def _at_its_path(self, session: SqliteSession, trusted_for: float = 0.0) -> SqliteSession:
        if self._path and (now := time.monotonic()) >= session.file_seen_at + trusted_for:
            if file_at(self._path) != session.file:
                self._writer.close()
                raise Transient("the file was deleted or replaced", applied=False)
            session.file_seen_at = now
        return session

    def writing[T](self, work: Callable[[SqliteSession], T], *, timeout: float | None = None) -> T:
        return self._write(lambda session, seat: transaction(session, seat, work), False, timeout)

    def changing(self, work: Callable[[SqliteSession], list[bool]]) -> list[bool]:
        return self._write(lambda session, seat: transaction(session, seat, work), True)

    def _write[T](
        self,
        work: Callable[[SqliteSession, Seat[SqliteSession]], T],
        synced: bool,
        timeout: float | None = None,
    ) -> T:
        def write(session: SqliteSession, seat: Seat[SqliteSession]) -> T:
            if session.is_synced != synced:
                session.run(f"PRAGMA synchronous = {'FULL' if synced else 'NORMAL'}")
                session.is_synced = synced
            try:
                answer = work(session, seat)
            finally:
                session.connection.rollback()
            # SQLite goes on writing to a file that has lost its name, where no one will ever look.
            if self._path and file_at(self._path) != session.file:
                seat.hang_up()
                self._readers.close()
                raise StoreUnavailable(
                    f"{self._path} was deleted or replaced while in use, and this call went to the old file. "
                    "The next call uses the file that is there now."
                )
            if self._path and self.settings.housekeeping and time.monotonic() >= self._measure_wal_at:
                self._measure_wal_at = time.monotonic() + _MEASURE_WAL_EVERY
                self._checkpoint(session)
            return answer

        return self._writer.call(write, timeout=timeout)

    def _checkpoint(self, session: SqliteSession) -> None:
        # The write has committed, so nothing here may fail it; the next write tries again.
        with suppress(OSError, sqlite3.Error):
            if not wal.is_full(self._path):
                return
            # Before SQLite 3.51.3, a checkpoint that overlaps a write can corrupt the file. Holding
            # the write lock meanwhile rules that out, for the writes of other programs too.
            if session.checkpointer is None:
                session.checkpointer = self._open_file()
                session.checkpointer.execute("PRAGMA fullfsync = ON")
            with session.connection:
                session.run("BEGIN IMMEDIATE")
                session.checkpointer.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()

    # The hot path.

    def add(self, rows: Sequence[Row]) -> None:
        if not rows:
            return

        # One statement with no BEGIN: a task that holds the GIL cannot catch us holding the lock.
        def insert(session: SqliteSession, seat: Seat[SqliteSession]) -> None:
            statement, params = session.adding(rows)
            when_unlocked(seat, session.run_plain, statement, params)
            if not params:  # they were staged
                with suppress(sqlite3.Error):
                    session.run("DELETE FROM temp.added")

        self._write(insert, True)
        self.wake_workers()

    def exchange(self, moves: Sequence[Move], claim: Claim | None = None) -> Exchanged:
        self.clock.now()

        def exchange(session: SqliteSession, seat: Seat[SqliteSession]) -> Exchanged:
            routes = session.stage_moves(moves) if moves else []
            begin(session, seat)
            stale = session.apply_staged_moves(routes)
            claimed, next_due = session.claim(claim, self.clock.estimate()) if claim else ([], 0)
            session.connection.commit()
            return Exchanged(claimed, stale, next_due)

        exchanged = self._write(exchange, False)
        if requeues(moves):
            self.wake_workers()
        return exchanged

    def consume(self, claim: Claim, accept: Callable[[list[Row]], int], *, drop: bool) -> Exchanged | None:
        self.clock.now()

        def consume(session: SqliteSession) -> Exchanged | None:
            rows, next_due = session.claimable(claim, self.clock.estimate())
            if rows:
                if not (rows := rows[: accept(rows)]):
                    return None
                session.complete(rows, drop=drop)
            return Exchanged(rows, [], next_due)

        return self._write(lambda session, seat: transaction(session, seat, consume), True)

    def read(self, keys: Sequence[str]) -> dict[str, bytes]:
        if len(keys) != 1:
            return super().read(keys)
        params = keys[0], self.clock.now()

        def read_one(session: SqliteSession, seat: Seat[SqliteSession]) -> list[Any]:
            return self._at_its_path(session, _FILE_TRUSTED_FOR).run_plain(statements.READ_RECORD, params)

        return dict(self._readers.call(read_one))

    def wake_workers(self) -> None:
        self._bells.ring()

    def watch(self, queues: Sequence[str]) -> Watch:
        return self._bells.watch()

    async def add_on(
        self, connection: object, rows: Sequence[Row], reserve: Mapping[str, bytes], blocking: Blocking
    ) -> dict[str, bytes]:
        caller = await caller_for(connection, self.settings.namespace)
        try:
            await caller.check_can_hold(self._path, self.label)
            if not await self._has_current_format(caller):
                await self._set_up(caller)
            await caller.run_each(inserts_for(rows).row, map(added_values, rows))
            return await caller.reserve(reserve, self.clock.estimate()) if reserve else {}
        except sqlite3.Error as raw:
            if isinstance(raw, sqlite3.ProgrammingError) or code_of(raw) == sqlite3.SQLITE_READONLY:
                raise unusable(raw) from raw
            error = self._translate(raw)
            raise (StoreUnavailable(f"{self.label}: {error}.") if isinstance(error, Transient) else error) from raw


class _Everlasting(sqlite3.Connection):
    """A database in memory is gone once its connection closes."""

    def close(self) -> None:
        self.rollback()

    def __del__(self) -> None:
        super().close()


def _text_or_nothing(raw: bytes) -> str:
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return ""
