"""MySQL 8 and MariaDB 10.6, or later."""

import re
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

import pymysql

from stoker.errors import ConfigError, StokerError, StoreUnavailable
from stoker.stores.contract import Settings, Watch
from stoker.stores.overlap import overlapped
from stoker.stores.pool import RECEIPT_LIFE, Pool, Seat, Transient
from stoker.stores.rows import Claim, Exchanged, Move, Row, requeues
from stoker.stores.sql import search
from stoker.stores.sql.mysql import claims, statements
from stoker.stores.sql.mysql.address import connection_arguments
from stoker.stores.sql.mysql.callers import READ_ONLY, error_code
from stoker.stores.sql.mysql.poller import Poller
from stoker.stores.sql.mysql.session import MysqlSession
from stoker.stores.sql.mysql.within import Within
from stoker.stores.sql.store import FORMAT, Blocking, SqlStore
from stoker.stores.sql.tables import with_names

_Seat = Seat[MysqlSession]

_TIDY_EVERY = 60.0
_TIDY_EVERY_PLACES = 257  # a prime, because the nodes of a cluster count in steps
_ENOUGH_PACKET = 4 << 20

_CONFLICT = (1020, 1205, 1213)  # a row that changed, a lock held too long, or a deadlock
# Too many connections, a shutdown, a killed or idle connection, a broken one, or a cluster node that is not ready.
_CONNECTION_LOST = (0, 1040, 1047, 1053, 1152, 1158, 1159, 1160, 1161, 1203, 1317, 1927, 2002, 2003, 2006, 2013, 4031)
_DENIED = (1142, 1143)
_NO_SUCH_TABLE = 1146
_NO_SUCH_COLUMN = 1054
_STATEMENT_LOGGING = 1665


class MysqlStore(SqlStore[MysqlSession]):
    among = "IN ?"
    columns = statements.WHOLE_ROW
    layout = search.Layout(turn="turn", shares_seq=True)

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._arguments = connection_arguments(settings.url, settings.driver_options)
        self._pool = Pool(self.label, settings.pool_size, settings.timeout, self._connect, self._translate)
        self._within = Within(self)
        self._pollers: tuple[weakref.ref[Poller], ...] = ()
        self._tidy_at = 0.0

    # Connecting.

    def _connect(self, seat: _Seat) -> MysqlSession:
        session = MysqlSession(self._arguments, self.settings.namespace, seat.deadline, self.settings.timeout)
        try:
            found = _read_format(session)
            self.check_format(found, FORMAT)
            if found != FORMAT:
                self._set_up(session)
        except BaseException:
            with suppress(pymysql.Error):
                session.close()
            raise
        return session

    def _set_up(self, session: MysqlSession) -> None:
        """It needs no lock: any number of processes may run the schema at once, or take over from one that died."""
        names = [f"{self.settings.namespace}_{table}" for table in statements.TABLES]
        if foreign := session.run(statements.FOREIGN_TABLES, names):
            raise self.not_ours(foreign[0][0])
        session.ask(re.sub(r"(?m)^--.*", "", self.schema()).split(";")[:-1])

    def _translate(self, error: Exception) -> Exception:
        if not isinstance(error, pymysql.Error):
            return error
        code, reason = error_code(error), str(error.args[-1]).partition("\n")[0].rstrip(".")
        if code in _CONFLICT:
            return Transient(reason, applied=False)
        if code in READ_ONLY:  # after a failover, a new connection may reach the new primary
            return Transient(f"it is a read-only replica ({reason})", applied=False)
        if code == _NO_SUCH_COLUMN:
            return self.not_ours(reason)
        if code in _DENIED:
            return ConfigError(
                f"{self.label}: {reason}. If this user may not create tables, have one that may run what "
                "`stoker migrate --sql` prints, and grant this user their use."
            )
        if code == _STATEMENT_LOGGING:
            return ConfigError(f"{self.label} has binlog_format = STATEMENT. Stoker needs ROW or MIXED.")
        if code in _CONNECTION_LOST and "CERTIFICATE_VERIFY_FAILED" not in reason:
            return Transient(reason or "the connection was closed")
        return StoreUnavailable(f"{self.label} refused the call: {reason}.")

    def _call[T](
        self, work: Callable[[MysqlSession, _Seat], T], *, repeat: bool = True, timeout: float | None = None
    ) -> T:
        def call(session: MysqlSession, seat: _Seat) -> T:
            session.deadline = seat.deadline
            while True:
                try:
                    return work(session, seat)
                except Exception as error:
                    # A conflict is no reason to drop this connection and the idle ones, as the pool would.
                    if error_code(error) not in _CONFLICT or seat.time_left() < 0.1:
                        if not isinstance(self._translate(error), Transient):
                            seat.hang_up()  # which rolls back, and forgets what was held back
                        raise
                    session.roll_back()

        return self._pool.call(call, repeat=repeat, timeout=timeout)

    def open(self) -> list[str]:
        ((flush_at_commit, has_binlog, sync_binlog, packet_limit),) = self._select(statements.DURABILITY)
        warnings = []
        if flush_at_commit not in (1, 3):
            warnings.append(f"innodb_flush_log_at_trx_commit = {flush_at_commit}, so a crash can lose jobs")
        if has_binlog and sync_binlog != 1:
            warnings.append(f"sync_binlog = {sync_binlog}, so after a crash it and its replicas can lack jobs")
        if packet_limit < _ENOUGH_PACKET:
            warnings.append(f"max_allowed_packet = {packet_limit}, so it cannot take large jobs or results")
        return [f"MySQL runs with {warning}." for warning in warnings]

    def close(self) -> None:
        self._pool.close()

    def schema(self) -> str:
        script = re.sub(r"\$(\w+)", lambda found: statements.SCHEMA_PARTS[found[1]], self.read_schema())
        return with_names(script, self.settings.namespace, quote="`")

    def read_time(self) -> tuple[int, float]:
        def ask(session: MysqlSession) -> tuple[int, float]:
            began = time.monotonic()
            return session.run(statements.CURRENT_TIME)[0][0], time.monotonic() - began

        return self.reading(ask)

    # Transactions.

    def reading[T](self, work: Callable[[MysqlSession], T]) -> T:
        return self._call(lambda session, seat: work(session))

    def writing[T](self, work: Callable[[MysqlSession], T], *, timeout: float | None = None) -> T:
        def write(session: MysqlSession, seat: _Seat) -> T:
            session.begin()
            answer = work(session)
            session.commit()
            return answer

        return self._call(write, timeout=timeout)

    def changing(self, work: Callable[[MysqlSession], list[bool]]) -> list[bool]:
        def change(session: MysqlSession, seat: _Seat) -> list[bool]:
            session.begin()
            session.later([session.filled(statements.TAKE_RECEIPT, seat.sender, *[seat.number] * 3)])
            try:
                if answer := work(session):
                    session.later([session.filled(statements.KEEP_ANSWER, bytes(answer), seat.sender)])
                self._commit(session)
            except pymysql.Error as error:
                if error_code(error) != statements.NULL_REFUSED or "'number'" not in error.args[1]:
                    raise
                session.roll_back()
                return list(map(bool, session.run(statements.READ_ANSWER, seat.sender)[0][0] or b""))
            return answer

        answer = self._call(change)
        self._tidy_if_due()
        return answer

    def _commit(self, session: MysqlSession) -> None:
        session.commit()
        # A producer with no worker beside it tidies too.
        if session.place and session.place % _TIDY_EVERY_PLACES == 0:
            self._tidy_at = 0.0

    def lock_tokens(self, session: MysqlSession, table: str, ids: list[str]) -> list[tuple[str, int]]:
        return session.select(session.write.select("id, token", table, "id", sorted(ids), statements.LOCKING))

    def delete_records(self, session: MysqlSession, keys: list[str]) -> None:
        session.later(session.write.delete("{records}", "key", keys))
        session.made_work = True

    def delete_unlocked(self, session: MysqlSession, table: str, key: str, source: str, *params: object) -> int:
        keys = [value for (value,) in session.run(f"SELECT {key} {source} FOR UPDATE SKIP LOCKED", *params)]
        if keys:
            session.later(session.write.delete(table, key, keys))
            if table == "{history}":
                session.later(session.write.delete_payloads(keys))
        return len(keys)

    def read_records(self, session: MysqlSession, keys: list[str], now: int) -> dict[str, bytes]:
        exists = f"WHERE expires_at NOT BETWEEN 1 AND {now}"
        return dict(
            session.select(session.write.select("`key`, value", "{records}", "key", keys, exists) if keys else ())
        )

    def heartbeat(self, worker: str, info: bytes, lease: float) -> list[str]:
        orphans = super().heartbeat(worker, info, lease)
        self._tidy_if_due()
        return orphans

    def _tidy_if_due(self) -> None:
        def tidy(session: MysqlSession) -> None:
            self.delete_unlocked(session, "{receipts}", "sender", statements.OLD_RECEIPTS, int(RECEIPT_LIFE))
            self.delete_unlocked(session, "{places}", "place", statements.OLD_PLACES)

        if time.monotonic() >= self._tidy_at:
            self._tidy_at = time.monotonic() + _TIDY_EVERY
            with suppress(StokerError):
                self.writing(tidy, timeout=0.5)

    # The hot path.

    def add(self, rows: Sequence[Row]) -> None:
        def insert(session: MysqlSession) -> list[bool]:
            session.insert(rows)
            return []

        if rows:
            self.changing(insert)
            self.wake_workers()

    def exchange(self, moves: Sequence[Move], claim: Claim | None = None) -> Exchanged:
        return overlapped(self._exchange, moves, claim)

    def _exchange(self, moves: Sequence[Move], claim: Claim | None) -> Exchanged:
        now = self.clock.now()

        def exchange(session: MysqlSession, seat: _Seat) -> Exchanged:
            session.begin()
            try:
                exchanged = claims.exchange(session, moves, claim, now, self._lock_rows)
            except pymysql.Error as error:
                if error_code(error) not in _CONNECTION_LOST:
                    raise
                raise Transient(str(self._translate(error)), applied=False) from error  # no commit was sent
            self._commit(session)
            return exchanged

        exchanged = self._call(exchange, repeat=False)
        if requeues(moves):
            self.wake_workers()
        return exchanged

    def wake_workers(self) -> None:
        for reference in self._pollers:
            if poller := reference():
                poller.nudged.set()

    def watch(self, queues: Sequence[str]) -> Watch:
        poller = Poller(lambda: self._call(lambda session, seat: session.run(statements.NEWS), timeout=2))
        self._pollers = (*(each for each in self._pollers if each()), weakref.ref(poller))
        return poller

    async def add_on(
        self, connection: object, rows: Sequence[Row], reserve: Mapping[str, bytes], blocking: Blocking
    ) -> dict[str, bytes]:
        return await self._within.add(connection, rows, reserve, blocking)


def _read_format(session: MysqlSession) -> int:
    try:
        found: int = session.run("SELECT coalesce(max(stoker_format), 0) FROM {format}")[0][0]
    except pymysql.Error as error:
        if error_code(error) != _NO_SUCH_TABLE:
            raise
        return 0
    return found
