"""PostgreSQL, directly or behind a pooler in transaction mode."""

from __future__ import annotations

import math
import re
import time
import zlib
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from importlib import resources
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

import psycopg
from psycopg.conninfo import conninfo_to_dict

from stoker.errors import ConfigError, StokerError, StoreUnavailable, Unsupported
from stoker.stores.contract import Settings, Watch
from stoker.stores.pool import RECEIPT_LIFE, Pool, Seat, Transient
from stoker.stores.rows import ACTIVE, Claim, Exchanged, Move, Row, Step
from stoker.stores.sql.callers import unusable
from stoker.stores.sql.postgres import arrays, statements
from stoker.stores.sql.postgres.callers import Run, runner_for
from stoker.stores.sql.postgres.listener import THROTTLE, Listener
from stoker.stores.sql.postgres.session import PostgresSession, render
from stoker.stores.sql.postgres.vacuum import Vacuum
from stoker.stores.sql.store import FORMAT, BaseSqlStore, Blocking, makes_work, requeues
from stoker.stores.sql.tables import ADDED, with_names

T = TypeVar("T")
_Seat = Seat[PostgresSession]

_NO_CLAIM = Claim("", 0, (), 0)
_added_values = attrgetter(*ADDED)
_SWEEP_EVERY = 60.0
_ROLLED_BACK = ("40001", "40P01", "55P03", "57014")  # a conflict, a deadlock or a time limit
_CONNECTION_LOST = ("08", "57P", "25P03")
_NAME_CLASH = ("42P07", "42703", "42723", "42710")
# libpq gives no code for an error while connecting.
_REFUSED = re.compile("authentication failed|no password supplied|does not exist|pg_hba.conf|no such (user|database)")


class _Home(NamedTuple):
    """Where our tables are, for telling whether a caller's connection leads to them."""

    schema: str
    jobs_table: str
    identity: str


class PostgresStore(BaseSqlStore[PostgresSession]):
    among = "= ANY(?::text[])"
    skip_locked = "FOR UPDATE SKIP LOCKED"

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._check_url()
        self._pool = Pool(self.label, settings.pool_size, settings.timeout, self._connect, self._translate)
        self._vacuum = Vacuum(self._connect_apart)
        self._home: _Home | None = None
        self._notified_at = self._swept_at = -_SWEEP_EVERY

    def _check_url(self) -> None:
        try:
            parts = conninfo_to_dict(self.settings.url)
        except psycopg.Error as error:
            # libpq quotes the part that it could not read, which may be the password.
            cause = str(error).strip() if "query parameter" in str(error) else str(error).partition(":")[0]
            raise ConfigError(f"{self.label} is not a PostgreSQL URL: {cause}.") from None
        stray = "@" in self.settings.url.partition("?")[0].partition("@")[2]
        if stray or not re.fullmatch(r"[\d,]*", str(parts.get("port", ""))) or "@" in str(parts.get("dbname")):
            raise ConfigError(
                f"{self.label} is not a PostgreSQL URL: check its port, and escape any @, / or ? in its "
                "password, as stoker.url() does."
            )

    # Connecting.

    def _connect(self, seat: _Seat) -> PostgresSession:
        settings = self.settings
        session = PostgresSession(settings.url, settings.driver_options, settings.namespace, seat.time_left())
        try:
            session.connection.deadline = seat.deadline
            if not self._has_current_format(session):
                session.run_script(statements.begin(seat.time_left()))
                session.run("SELECT pg_advisory_xact_lock(?)", zlib.crc32(f"stoker {settings.namespace}".encode()))
                # Another process may have done it while we waited for the lock.
                if not self._has_current_format(session):
                    session.run_script(self.schema())
                session.run_script("COMMIT")
            if not session.is_pooled:
                session.run_script(statements.SESSION_SETTINGS)
        except BaseException:
            session.close()
            raise
        return session

    def _connect_apart(self) -> PostgresSession:
        """A connection that takes no seat in the pool."""
        seat = _Seat()
        seat.deadline = time.monotonic() + min(self.settings.timeout, 2)
        return self._connect(seat)

    def _has_current_format(self, session: PostgresSession) -> bool:
        ((process, is_replica, schema),) = session.run(statements.LOCATE, f"{self.settings.namespace}_format")
        # A pooler makes up the process id that it tells its clients.
        session.is_pooled = process != session.connection.info.backend_pid
        found = session.run("SELECT coalesce(max(stoker_format), 0) FROM {format}")[0][0] if schema else 0
        if is_replica and not found:
            raise Transient("it is a read-only replica")
        if not schema:
            self._check_search_path(session)
        self.check_format(found, FORMAT)
        return found == FORMAT

    def _check_search_path(self, session: PostgresSession) -> None:
        ((path, first_usable, role),) = session.run(statements.SEARCH_PATH)
        if closed := session.run(statements.CLOSED_SCHEMA, f"{self.settings.namespace}_format"):
            raise ConfigError(
                f"{self.label}: Stoker's tables are in the schema {closed[0][0]}, which the role {role} may not use. "
                f"Have its owner run: GRANT USAGE ON SCHEMA {closed[0][0]} TO {role}."
            )
        if first_usable is None:
            raise ConfigError(
                f"{self.label}: the search_path ({path}) names no schema that exists and that the role {role} may "
                "use. Create the schema, or grant USAGE on it."
            )

    def _translate(self, error: Exception) -> Exception:
        if not isinstance(error, psycopg.Error):
            return error
        code = error.sqlstate or ""
        reason = (error.diag.message_primary or str(error)).strip().partition("\n")[0].rstrip(".")
        if code in _ROLLED_BACK:
            return Transient(reason, applied=False)
        if code == "25006":  # after a failover, a new connection may reach the new primary
            return Transient(f"it is a read-only replica ({reason})", applied=False)
        if code in _NAME_CLASH:
            return self.not_ours(reason)
        if code == "42501":
            return ConfigError(
                f"{self.label}: {reason}. If this role may not create tables, have one that may run what "
                "`stoker migrate --sql` prints, and grant this role their use, with USAGE on their schema."
            )
        if not code and isinstance(error, psycopg.ProgrammingError):
            return ConfigError(f"{self.label}: {reason}.")
        is_lost = code.startswith(_CONNECTION_LOST) or (not code and not _REFUSED.search(str(error)))
        return Transient(reason) if is_lost else StoreUnavailable(f"{self.label} refused the call: {reason}.")

    def _call(
        self,
        work: Callable[[PostgresSession, _Seat], T],
        *,
        repeat: bool = True,
        timeout: float | None = None,
    ) -> T:
        def call(session: PostgresSession, seat: _Seat) -> T:
            if not repeat and session.is_broken():
                raise Transient("the connection was closed", applied=False)
            session.connection.deadline = seat.deadline
            return work(session, seat)

        return self._pool.call(call, repeat=repeat, timeout=timeout)

    def open(self) -> list[str]:
        unsafe = self._select(statements.UNSAFE_SETTINGS)
        return [f"PostgreSQL runs with {name} off, so a crash of the server can lose jobs." for (name,) in unsafe]

    def close(self) -> None:
        self._pool.close()

    def schema(self) -> str:
        functions = (resources.files(__package__) / "functions.sql").read_text()
        script = self.read_schema().replace("$functions", functions)
        script = re.sub(r"\$(\w+)", lambda found: statements.SCHEMA_PARTS[found[1]], script)
        return with_names(script, self.settings.namespace)

    def read_time(self) -> tuple[int, float]:
        def ask(session: PostgresSession) -> tuple[int, float]:
            began = time.monotonic()
            return session.run(statements.CURRENT_TIME)[0][0], time.monotonic() - began

        return self.reading(ask)

    # Transactions.

    def reading(self, work: Callable[[PostgresSession], T]) -> T:
        return self._call(lambda session, seat: work(session))

    def writing(self, work: Callable[[PostgresSession], T], *, timeout: float | None = None) -> T:
        def write(session: PostgresSession, seat: _Seat) -> T:
            with _transaction(session, seat):
                return work(session)

        return self._call(write, timeout=timeout)

    def delete_unlocked(self, session: PostgresSession, table: str, key: str, source: str, *params: object) -> int:
        # An array in place of a join, which the planner can turn inside out on a table that it believes empty.
        picked = f"ARRAY(SELECT {key} {source} {self.skip_locked})"
        return len(session.run(f"DELETE FROM {table} WHERE {key} = ANY({picked}) RETURNING 1", *params))

    def heartbeat(self, worker: str, info: bytes, lease: float) -> list[str]:
        orphans = super().heartbeat(worker, info, lease)
        if time.monotonic() - self._swept_at > _SWEEP_EVERY:
            self._swept_at = time.monotonic()
            self._best_effort(statements.SWEEP_RECEIPTS, RECEIPT_LIFE)
        return orphans

    def _best_effort(self, statement: str, *params: object) -> None:
        with suppress(StokerError):
            self._call(lambda session, seat: session.run_hot(statement, *params), timeout=0.5)

    # The hot path.

    def add(self, rows: Sequence[Row]) -> None:
        statement = statements.INSERT_ONE_ONCE if len(rows) == 1 else statements.INSERT_ONCE
        values = _added_values(rows[0]) if len(rows) == 1 else arrays.of_adds(rows)
        self._call(lambda session, seat: session.run_hot(statement, seat.sender, seat.number, *values))
        self.wake_workers()

    def change(self, steps: Sequence[Step]) -> list[bool]:
        values = self.clock.now(), len(steps), *arrays.of_steps(steps)

        def change(session: PostgresSession, seat: _Seat) -> Any:
            patience = f"{math.ceil(min(seat.time_left(), 5) * 1000)}ms"
            return session.run_hot(statements.CHANGE, seat.sender, seat.number, patience, *values)[0][0]

        applied: list[bool] = self._call(change)
        if any(done and makes_work(step) for step, done in zip(steps, applied, strict=True)):
            self.wake_workers()
        return applied

    def read(self, keys: Sequence[str]) -> dict[str, bytes]:
        now = self.clock.now()
        return dict(self._call(lambda session, seat: session.run_hot(statements.READ, list(keys), now)))

    def exchange(self, moves: Sequence[Move], claim: Claim | None = None) -> Exchanged:
        claim = claim or _NO_CLAIM
        wants, worker, token, now = claim.wants, claim.worker, claim.token, self.clock.now()
        params = (
            [want.queue for want in wants],
            [want.lane for want in wants],
            [want.unless for want in wants],
            *(worker, token, claim.limit, claim.max_bytes, now),
            *arrays.of_moves(moves),
        )
        *claimed, last = self._call(lambda session, seat: session.run_hot(statements.EXCHANGE, *params), repeat=False)
        if requeues(moves):
            self.wake_workers()
        self._vacuum.count(len(claimed))
        rows = [
            Row(
                id, queue, name, payload, priority, options, run_at, ACTIVE, lane, token, attempt, progress, now, 0,
                worker, "", result, notes, seq,
            )
            for id, queue, name, payload, priority, options, run_at, lane, attempt, progress, result, notes, seq, _
            in claimed
        ]  # fmt: skip
        return Exchanged(rows, stale=last[-1] or [], next_due=last[6] or 0)

    def wake_workers(self) -> None:
        if time.monotonic() - self._notified_at >= THROTTLE:
            self._notified_at = time.monotonic()
            self._best_effort("NOTIFY {wake}")

    def watch(self, queues: Sequence[str]) -> Watch:
        return Listener(self._connect_apart)

    # On the caller's connection. It sends no NOTIFY, which would hold up every commit on the server.

    async def add_on(
        self, connection: object, rows: Sequence[Row], reserve: Mapping[str, bytes], blocking: Blocking
    ) -> dict[str, bytes]:
        run = runner_for(connection)
        home = self._home or await blocking(self._find_home)
        identity, is_read_only = await run(render(statements.IDENTITY, ""), [home.jobs_table])
        if identity != home.identity:
            home = await blocking(self._find_home)  # what we knew is out of date after a restart or a failover
        if identity != home.identity:
            raise Unsupported(
                f"The connection is not to {self.label}, where the jobs are, so one transaction cannot hold both."
            )
        if is_read_only:
            raise unusable("its transaction is read-only")

        def run_at_home(statement: str, params: Sequence[object]) -> Awaitable[Any]:
            return run(render(statement, self.settings.namespace, home.schema), params)

        if rows:
            await run_at_home(statements.INSERT, arrays.of_adds(rows))
        return await self._reserve(run_at_home, reserve)

    async def _reserve(self, run: Run, wanted: Mapping[str, bytes]) -> dict[str, bytes]:
        taken: dict[str, bytes] = {}
        keys = sorted(wanted)  # in the order in which everyone locks them
        while keys:  # again for a record that went between two of these statements
            now = self.clock.estimate()
            await run(statements.CLEAR_EXPIRED, [keys, now])
            (made,) = await run(statements.RESERVE, [keys, [wanted[key] for key in keys]])
            if keys := sorted(set(keys) - set(made)):
                found, values = await run(statements.READ_RESERVED, [keys, now])
                taken.update(zip(found or (), map(bytes, values or ()), strict=True))
                keys = [key for key in keys if key not in taken]
        return taken

    def _find_home(self) -> _Home:
        ((*_, schema),) = self._select(statements.LOCATE, f"{self.settings.namespace}_format")
        jobs_table = with_names("{jobs}", self.settings.namespace, f"{schema}.")
        self._home = _Home(f"{schema}.", jobs_table, self._select(statements.IDENTITY, jobs_table)[0][0])
        return self._home


@contextmanager
def _transaction(session: PostgresSession, seat: _Seat) -> Iterator[None]:
    session.run_script(statements.begin(min(seat.time_left(), 5)))
    try:
        yield
    except BaseException:
        seat.hang_up()  # which rolls back, without waiting for a server that may be silent
        raise
    session.run_script("COMMIT")
