"""Adding rows and reserving records inside a caller's transaction.

That transaction most likely reads from an old snapshot, and keeps each lock to its end, even the one
that an insert takes on a duplicate. So our own connections find out which keys are taken, and the
caller's locks only those that were free a moment before.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from stoker.errors import Unsupported
from stoker.stores.rows import Row, Write
from stoker.stores.sql.callers import first_line, require_transaction, unusable
from stoker.stores.sql.mysql import statements
from stoker.stores.sql.mysql.callers import READ_ONLY, Run, error_code, runner_for
from stoker.stores.sql.mysql.session import MysqlSession
from stoker.stores.sql.mysql.statements import Statements
from stoker.stores.sql.store import Blocking, SqlStore

_NO_SUCH_SAVEPOINT = 1305
_TABLE_NEWER_THAN_SNAPSHOT = 1412
_DENIED = (1044, 1142, 1143)


class _Home(NamedTuple):
    """Where our tables are, for telling whether a caller's connection leads to them."""

    server: bytes
    database: str
    # MariaDB may end a transaction that locks a row newer than its snapshot. This goes before such a statement.
    past_snapshot: str


class Within:
    def __init__(self, store: SqlStore[MysqlSession]) -> None:
        self._store = store
        self._home: _Home | None = None

    async def add(
        self, connection: object, rows: Sequence[Row], reserve: Mapping[str, bytes], blocking: Blocking
    ) -> dict[str, bytes]:
        run = runner_for(connection)
        home = self._home or await blocking(self._find_home)
        ((server, autocommit, packet_limit, last_id),) = await run(
            f"SELECT {statements.SERVER}, @@autocommit, @@max_allowed_packet, LAST_INSERT_ID()"
        )
        if _unhex(server) != home.server:
            home = await blocking(self._find_home)  # what we knew is out of date after a failover
        if _unhex(server) != home.server:
            raise Unsupported(
                f"The connection is not to {self._store.label}, where the jobs are, so one transaction cannot hold "
                "both."
            )
        require_transaction(not int(autocommit) or await _is_in_transaction(run))
        write = Statements(self._store.settings.namespace, int(packet_limit), home.database)
        inserts = list(write.insert(rows)) if rows else []  # all written first, in case one is too large
        try:
            taken = await self._reserve(run, write, home, reserve, blocking)
            for statement in inserts:
                await run(statement)
        except Exception as error:
            if error_code(error) in READ_ONLY:
                raise unusable("its transaction is read-only") from error
            if error_code(error) in _DENIED:
                raise unusable(first_line(error)) from error
            raise
        if inserts:
            await run(f"DO LAST_INSERT_ID({int(last_id)})")  # the caller may yet ask for their own
        return taken

    def _find_home(self) -> _Home:
        def look(session: MysqlSession) -> _Home:
            ((server, database),) = session.run(f"SELECT {statements.SERVER}, DATABASE()")
            has_check = session.run("SHOW VARIABLES LIKE 'innodb_snapshot_isolation'")
            prefix = "SET STATEMENT innodb_snapshot_isolation = OFF FOR " if has_check else ""
            return _Home(_unhex(server), database, prefix)

        self._home = self._store.reading(look)
        return self._home

    async def _reserve(
        self, run: Run, write: Statements, home: _Home, wanted: Mapping[str, bytes], blocking: Blocking
    ) -> dict[str, bytes]:
        async def on_ours(work: Callable[..., Any], *arguments: object) -> Any:
            return await blocking(partial(self._store.reading, lambda session: work(session, *arguments)))

        taken: dict[str, bytes] = {}
        keys = sorted(wanted)  # in the order in which everyone locks them
        while keys:
            now = self._store.clock.estimate()
            taken |= await on_ours(_prepare, keys, now)
            if not (keys := [key for key in keys if key not in taken]):
                break
            try:
                locked = await _lock_free(run, write, home, keys, now)
            except Exception as error:
                if error_code(error) != _TABLE_NEWER_THAN_SNAPSHOT:
                    raise
                # The store was set up during this transaction, which can insert but cannot read our tables.
                await on_ours(_clear_expired, keys, now)
                for statement in write.create_records({key: wanted[key] for key in keys}):
                    await run(statement)
                written = await on_ours(_read_uncommitted, keys)
                return taken | {key: value for key, value in written if value != wanted[key]}
            taken |= {key: value for key, value in locked.items() if value is not None}
            if free := [Write(key, wanted[key]) for key, value in locked.items() if value is None]:
                for statement in write.put_records(free):
                    await run(home.past_snapshot + statement)
            if keys := [key for key in keys if key not in locked]:
                await on_ours(_wait_for_holders, keys)
        return taken


def _unhex(text: str | bytes) -> bytes:
    return bytes.fromhex(text if isinstance(text, str) else text.decode())


async def _is_in_transaction(run: Run) -> bool:
    # MySQL has no variable that tells, but outside a transaction a savepoint is gone at once.
    await run("SAVEPOINT stoker_probe")
    try:
        await run("RELEASE SAVEPOINT stoker_probe")
    except Exception as error:
        if error_code(error) != _NO_SUCH_SAVEPOINT:
            raise
        return False
    return True


async def _lock_free(run: Run, write: Statements, home: _Home, keys: list[str], now: int) -> dict[str, bytes | None]:
    """Lock the records that no one else has locked. One that exists is most likely this transaction's own."""
    columns = f"HEX(`key`), IF(expires_at BETWEEN 1 AND {now}, NULL, HEX(value))"
    locked: dict[str, bytes | None] = {}
    for statement in write.select(columns, "{records}", "key", keys, f"{statements.LOCKING} SKIP LOCKED"):
        for key, value in await run(home.past_snapshot + statement):
            locked[_unhex(key).decode()] = None if value is None else _unhex(value)
    return locked


def _prepare(session: MysqlSession, keys: list[str], now: int) -> dict[str, bytes]:
    """Return the records that exist, and give each other key an expired row that can be locked without its gap."""
    while True:
        found = session.select(session.write.select("`key`, value, expires_at", "{records}", "key", keys))
        if missing := sorted(set(keys) - {key for key, _, _ in found}):
            # Inserting over an uncommitted row would wait, and it may be the caller's own.
            missing = sorted(set(missing) - {key for key, _ in _read_uncommitted(session, missing)})
        if not missing:
            return {key: value for key, value, expires_at in found if not 0 < expires_at <= now}
        session.ask(session.write.lock_records(missing))


def _clear_expired(session: MysqlSession, keys: list[str], now: int) -> None:
    session.begin()
    ending = f"WHERE expires_at BETWEEN 1 AND {now} {statements.LOCKING} SKIP LOCKED"
    if expired := session.select(session.write.select("`key`", "{records}", "key", keys, ending)):
        session.later(session.write.delete("{records}", "key", [key for (key,) in expired]))
    session.commit()


def _wait_for_holders(session: MysqlSession, keys: list[str]) -> None:
    session.ask(session.write.select("1", "{records}", "key", keys, statements.LOCKING))


def _read_uncommitted(session: MysqlSession, keys: list[str]) -> list[Any]:
    found = []
    for statement in session.write.select("`key`, value", "{records}", "key", keys):
        found += session.select(["SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED", statement])
    return found
