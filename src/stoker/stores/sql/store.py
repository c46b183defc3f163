"""The parts of the contract that read the same in every SQL dialect."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any
lazy import asyncio
lazy from importlib import resources

from stoker.errors import ConfigError, StokerError, StoreUnavailable
from stoker.stores.clock import SECOND
from stoker.stores.contract import Store, next_batch_size
from stoker.stores.rows import (
    ACTIVE,
    WAITING,
    WORKER_RECORDS,
    Filter,
    GroupField,
    Listed,
    Move,
    Order,
    Position,
    Release,
    Row,
    Step,
    SumField,
    Tally,
    Write,
    requeues,
)
from stoker.stores.sql import callers, search
from stoker.stores.sql.tables import COLUMNS, load_rows, table_of
from stoker.threads import in_place, without_loop

FORMAT = 1
EXISTS = "(expires_at = 0 OR expires_at > ?)"
_LAST_CHARACTER = "\U0010ffff"

Blocking = Callable[[Callable[[], Any]], Awaitable[Any]]


class BaseSession(ABC):
    """One connection. A list among the parameters is one value, for the dialect's `among`."""

    @abstractmethod
    def run(self, statement: str, *params: object) -> list[Any]: ...

    @abstractmethod
    def put_records(self, writes: Sequence[Write]) -> None: ...


class Session(BaseSession):
    """One that can take the parts of a change, one at a time."""

    @abstractmethod
    def lock_records(self, keys: list[str]) -> None:
        """Keep others from these sorted keys until the commit, whether or not they exist yet."""

    @abstractmethod
    def insert(self, rows: Sequence[Row]) -> None: ...

    @abstractmethod
    def move(self, moves: Sequence[Move]) -> list[str]:
        """Apply the moves, and return the ids of the stale ones."""

    @abstractmethod
    def release(self, releases: Sequence[Release], now: int) -> None: ...


class BaseSqlStore[B: BaseSession](Store):
    """All but `change`, for a dialect whose server works that out by itself."""

    among: str  # after a column: it is one of the values in a list parameter
    columns = ", ".join(COLUMNS)
    skip_locked = ""
    layout = search.Layout()

    @abstractmethod
    def reading[T](self, work: Callable[[B], T]) -> T: ...

    @abstractmethod
    def writing[T](self, work: Callable[[B], T], *, timeout: float | None = None) -> T:
        """Run `work` in a transaction that may be repeated, and need not be synced."""

    @abstractmethod
    def wake_workers(self) -> None:
        """Hint to every watch, after a commit."""

    @abstractmethod
    async def add_on(
        self, connection: object, rows: Sequence[Row], reserve: Mapping[str, bytes], blocking: Blocking
    ) -> dict[str, bytes]:
        """What `add_within` does. Calls on our own connections go through `blocking`."""

    def add_within(
        self, connection: object, rows: Sequence[Row], reserve: Mapping[str, bytes] | None = None
    ) -> dict[str, bytes]:
        if callers.is_async(connection):
            raise callers.must_be_awaited()
        with _as_our_errors():
            return without_loop(self.add_on(connection, rows, reserve or {}, in_place))

    async def aadd_within(
        self, connection: object, rows: Sequence[Row], reserve: Mapping[str, bytes] | None = None
    ) -> dict[str, bytes]:
        with _as_our_errors():
            return await self.add_on(connection, rows, reserve or {}, asyncio.to_thread)

    def read_schema(self) -> str:
        return resources.files(type(self).__module__.rpartition(".")[0]).joinpath("schema.sql").read_text()

    def not_ours(self, detail: object) -> ConfigError:
        return ConfigError(
            f"{self.label} holds tables with Stoker's names that are not Stoker's ({detail}). "
            "Choose another namespace or database."
        )

    def heartbeat(self, worker: str, info: bytes, lease: float) -> list[str]:
        now = self.clock.now()

        def beat(session: B) -> list[str]:
            session.put_records([Write(WORKER_RECORDS + worker, info, now + round(lease * SECOND))])
            expired = "FROM {records} WHERE expires_at > 0 AND expires_at <= ? LIMIT 1000"
            self.delete_unlocked(session, "{records}", "key", expired, now)
            orphans = session.run(
                f"SELECT worker FROM (SELECT DISTINCT worker FROM {{jobs}} WHERE status = {ACTIVE}) AS busy "
                f"WHERE NOT EXISTS (SELECT 1 FROM {{records}} WHERE key = ? || worker AND {EXISTS})",
                WORKER_RECORDS,
                now,
            )
            return [name for (name,) in orphans]

        return self.writing(beat, timeout=lease / 3)

    def held(self, worker: str) -> dict[str, int]:
        return dict(self._select(f"SELECT id, token FROM {{jobs}} WHERE status = {ACTIVE} AND worker = ?", worker))

    def get(self, ids: Sequence[str]) -> dict[str, Row]:
        now = self.clock.now()
        # One statement, so that a row on its way between the tables is seen exactly once.
        found = self._select(
            f"SELECT {self.columns} FROM {{jobs}} WHERE id {self.among} UNION ALL "
            f"SELECT {self.columns} FROM {{history}} WHERE id {self.among}",
            list(ids),
            list(ids),
        )
        return {row.id: row for row in load_rows(found, now)}

    def find(self, where: Filter, order: Order, after: Position | None = None, first: int = 100) -> Iterator[list[Row]]:
        now = self.clock.now()
        shelves = search.shelves(where, now, self.layout)
        if not shelves:
            return
        counting = search.sizes(shelves)
        (sizes,) = self._select(counting.text, *counting.params)
        chosen = [(shelf, size >= search.FEW) for shelf, size in zip(shelves, sizes, strict=True)]
        limit, last_status = first, WAITING
        while True:
            page = search.page(chosen, self.columns, order, after, limit, last_status)
            rows = load_rows(self._select(page.text, *page.params), now)
            yield rows
            if len(rows) < limit:
                return
            after, limit, last_status = order.position(rows[-1]), next_batch_size(rows, limit), rows[-1].status

    def tally(self, where: Filter, by: Sequence[GroupField], sums: Sequence[SumField] = ()) -> list[Tally]:
        shelves = search.shelves(where, self.clock.now(), self.layout)
        if not shelves:
            return []
        counting = search.totals(shelves, by, sums)
        groups: dict[tuple[Any, ...], list[int]] = {}
        for values in self._select(counting.text, *counting.params):
            group, numbers = values[: len(by)], values[len(by) :]
            if numbers[0]:
                before = groups.get(group, [0] * len(numbers))
                groups[group] = [old + int(new) for old, new in zip(before, numbers, strict=True)]
        return [Tally(group, numbers[0], tuple(numbers[1:])) for group, numbers in groups.items()]

    # Statements that a dialect may have to word in its own way.

    def delete_unlocked(self, session: B, table: str, key: str, source: str, *params: object) -> int:
        """Delete the rows that `source` (FROM to LIMIT) picks and no one has locked; say how many."""
        picked = f"SELECT {key} {source} {self.skip_locked}"
        return len(session.run(f"DELETE FROM {table} WHERE {key} IN ({picked}) RETURNING 1", *params))

    def trim(self, queue: str, status: int, before: int, keep: int, limit: int) -> int:
        shelf = f"FROM {{history}} WHERE status = {int(status)} AND queue = ?"
        if not self._select(f"SELECT 1 {shelf} AND finished_at < ? ORDER BY finished_at LIMIT 1", queue, before):
            return 0
        newest_to_go = self._select(
            f"SELECT finished_at, id {shelf} ORDER BY finished_at DESC, id DESC LIMIT 1 OFFSET ?", queue, keep
        )
        if not newest_to_go:
            return 0
        oldest = f"{shelf} AND finished_at < ? AND (finished_at, id) <= (?, ?) ORDER BY finished_at, id LIMIT ?"
        params = (queue, before, *newest_to_go[0], limit)
        return self.writing(lambda session: self.delete_unlocked(session, "{history}", "id", oldest, *params))

    def read(self, keys: Sequence[str]) -> dict[str, bytes]:
        now = self.clock.now()
        return self.reading(lambda session: self.read_records(session, list(keys), now))

    def read_records(self, session: B, keys: list[str], now: int) -> dict[str, bytes]:
        return dict(session.run(f"SELECT key, value FROM {{records}} WHERE key {self.among} AND {EXISTS}", keys, now))

    def scan(self, prefix: str) -> dict[str, bytes]:
        selecting = f"SELECT key, value FROM {{records}} WHERE key >= ? AND key <= ? AND {EXISTS}"
        return dict(self._select(selecting, prefix, prefix + _LAST_CHARACTER * 4, self.clock.now()))

    def listing(self, prefix: str, after: str = "", limit: int = 1000) -> list[Listed]:
        selecting = (
            "SELECT key, length(value), expires_at FROM {records} WHERE key >= ? AND key <= ? AND key <> ? "
            f"ORDER BY key LIMIT {int(limit)}"
        )
        found = self._select(selecting, max(prefix, after), prefix + _LAST_CHARACTER * 4, after)
        return [Listed(*values) for values in found]

    def _select(self, statement: str, *params: object) -> list[Any]:
        return self.reading(lambda session: session.run(statement, *params))


class SqlStore[S: Session](BaseSqlStore[S]):
    """Works out a change here, within a transaction."""

    @abstractmethod
    def changing(self, work: Callable[[S], list[bool]]) -> list[bool]:
        """Run `work` in a synced transaction, exactly once."""

    def change(self, steps: Sequence[Step]) -> list[bool]:
        now = self.clock.now()
        applied = self.changing(lambda session: self._apply(session, steps, now))
        if any(done and makes_work(step) for step, done in zip(steps, applied, strict=True)):
            self.wake_workers()
        return applied

    def _apply(self, session: S, steps: Sequence[Step], now: int) -> list[bool]:
        expected = {*step.expect for step in steps}
        if touched := expected | {write.key for step in steps for write in step.writes}:
            session.lock_records(sorted(touched))
        # Read after taking the locks: an earlier snapshot misses a change that just committed.
        records = self.read_records(session, list(expected), now) if expected else {}
        tokens = self._lock_rows(session, [move.old for step in steps for move in step.moves])
        applied = [
            all(records.get(key) == value for key, value in step.expect.items())
            and all(tokens.get(move.old.id) == move.old.token for move in step.moves)
            for step in steps
        ]
        steps = [step for step, done in zip(steps, applied, strict=True) if done]

        writes = {write.key: write for step in steps for write in step.writes}.values()
        if puts := [write for write in writes if write.value is not None]:
            session.put_records(puts)
        if deletes := [write.key for write in writes if write.value is None]:
            self.delete_records(session, deletes)
        if moves := [*step.moves for step in steps]:
            session.move(moves)
        if adds := [*step.adds for step in steps]:
            session.insert(adds)
        if releases := [*step.releases for step in steps]:
            session.release(releases, now)
        return applied

    def _lock_rows(self, session: S, rows: Sequence[Row]) -> dict[str, int]:
        ids: dict[str, list[str]] = {}
        for row in rows:
            ids.setdefault(table_of(row.status), []).append(row.id)
        tokens: dict[str, int] = {}
        for table in sorted(ids):
            tokens.update(self.lock_tokens(session, table, ids[table]))
        return tokens

    # Statements that a dialect may have to word in its own way.

    def lock_tokens(self, session: S, table: str, ids: list[str]) -> list[tuple[str, int]]:
        return session.run(f"SELECT id, token FROM {table} WHERE id {self.among} ORDER BY id", ids)

    def delete_records(self, session: S, keys: list[str]) -> None:
        session.run(f"DELETE FROM {{records}} WHERE key {self.among}", keys)


@contextmanager
def _as_our_errors() -> Iterator[None]:
    try:
        yield
    except StokerError:
        raise
    except Exception as error:  # each driver has a family of its own
        reason = callers.first_line(error)
        raise StoreUnavailable(f"The job could not be added on your connection: {reason}.") from error


def makes_work(step: Step) -> bool:
    deletes = any(write.value is None for write in step.writes)
    return bool(step.adds or step.releases) or deletes or requeues(step.moves)
