"""The store contract on PostgreSQL."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from stoker.errors import StokerError
from stoker.stores.contract import Settings, Watch
from stoker.stores.overlap import overlapped
from stoker.stores.pool import RECEIPT_LIFE, Pool, Seat, Transient
from stoker.stores.rows import ACTIVE, Claim, Exchanged, Filter, GroupField, Move, Row, Step, SumField, Tally, requeues
from stoker.stores.sql.postgres import arrays, counts, statements
from stoker.stores.sql.postgres.listener import THROTTLE, Listener
from stoker.stores.sql.postgres.server import Server, schema
from stoker.stores.sql.postgres.session import PostgresSession
from stoker.stores.sql.postgres.vacuum import Vacuum
from stoker.stores.sql.postgres.within import Within
from stoker.stores.sql.store import BaseSqlStore, Blocking, makes_work

_Seat = Seat[PostgresSession]

CALLS_PER_RECEIPT = 500
_NO_CLAIM = Claim("", 0, (), 0)
_SWEEP_EVERY = 60.0
_LONGEST_LOCK_WAIT = 5.0


class PostgresStore(BaseSqlStore[PostgresSession]):
    among = "= ANY(?::text[])"
    skip_locked = "FOR UPDATE SKIP LOCKED"

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._server = server = Server(self)
        self._pool = Pool(self.label, settings.pool_size, settings.timeout, server.connect, server.translate)
        self._within = Within(self)
        self._vacuum = Vacuum(server.connect_apart)
        self._folding = counts.Folding(lambda: self._best_effort(statements.FOLD_COUNTS))
        self._notified_at = self._swept_at = -math.inf

    def open(self) -> list[str]:
        unsafe = self._select(statements.UNSAFE_SETTINGS)
        return [f"PostgreSQL runs with {name} off, so a crash of the server can lose jobs." for (name,) in unsafe]

    def close(self) -> None:
        self._pool.close()

    def schema(self) -> str:
        return schema(self.settings.namespace)

    def read_time(self) -> tuple[int, float]:
        def ask(session: PostgresSession) -> tuple[int, float]:
            began = time.monotonic()
            return session.run(statements.CURRENT_TIME)[0][0], time.monotonic() - began

        return self.reading(ask)

    # Ways to call.

    def _call[T](
        self, work: Callable[[PostgresSession, _Seat], T], *, repeat: bool = True, timeout: float | None = None
    ) -> T:
        def call(session: PostgresSession, seat: _Seat) -> T:
            if not repeat and session.is_broken():
                raise Transient("the connection was closed", applied=False)
            session.connection.deadline = seat.deadline
            return work(session, seat)

        return self._pool.call(call, repeat=repeat, timeout=timeout)

    def _run(self, statement: str, *params: object, repeat: bool = True, timeout: float | None = None) -> list[Any]:
        return self._call(lambda session, _: session.run_prepared(statement, *params), repeat=repeat, timeout=timeout)

    def _best_effort(self, statement: str, *params: object) -> None:
        with suppress(StokerError):
            self._run(statement, *params, timeout=0.5)

    def reading[T](self, work: Callable[[PostgresSession], T]) -> T:
        return self._call(lambda session, _: work(session))

    def writing[T](self, work: Callable[[PostgresSession], T], *, timeout: float | None = None) -> T:
        def write(session: PostgresSession, seat: _Seat) -> T:
            session.begin(_LONGEST_LOCK_WAIT)
            try:
                answer = work(session)
            except BaseException:
                seat.hang_up()  # which rolls back, without waiting for a server that may be silent
                raise
            session.run_script("COMMIT")
            return answer

        return self._call(write, timeout=timeout)

    # Writing.

    def add(self, rows: Sequence[Row]) -> None:
        statement = statements.INSERT_ONE_ONCE if len(rows) == 1 else statements.INSERT_ONCE
        values = arrays.of_add(rows[0]) if len(rows) == 1 else arrays.of_adds(rows)
        self._call(lambda session, seat: session.run_prepared(statement, _receipt(seat), seat.number, *values))
        self._wrote(len(rows), made_work=True)

    async def add_on(
        self, connection: object, rows: Sequence[Row], reserve: Mapping[str, bytes], blocking: Blocking
    ) -> dict[str, bytes]:
        taken = await self._within.add(connection, rows, reserve, blocking)
        if self._folding.is_due(len(rows)):
            await blocking(self._folding.fold)
        return taken

    def change(self, steps: Sequence[Step]) -> list[bool]:
        values = self.clock.now(), len(steps), *arrays.of_steps(steps)

        def change(session: PostgresSession, seat: _Seat) -> Any:
            patience = f"{math.ceil(min(seat.time_left(), _LONGEST_LOCK_WAIT) * 1000)}ms"
            return session.run_prepared(statements.CHANGE, _receipt(seat), seat.number, patience, *values)[0][0]

        applied: list[bool] = self._call(change)
        done = [step for step, holds in zip(steps, applied, strict=True) if holds]
        rows = sum([len(step.moves) + len(step.adds) + len(step.releases) for step in done])
        self._vacuum.count(0, [*step.moves for step in done])
        self._wrote(rows, made_work=any(map(makes_work, done)))
        return applied

    def exchange(self, moves: Sequence[Move], claim: Claim | None = None) -> Exchanged:
        exchanged = overlapped(self._exchange, moves, claim)
        self._vacuum.count(len(exchanged.claimed), moves)
        self._wrote(len(moves) + len(exchanged.claimed), made_work=requeues(moves))
        return exchanged

    def _exchange(self, moves: Sequence[Move], claim: Claim | None) -> Exchanged:
        claim = claim or _NO_CLAIM
        worker, token, now = claim.worker, claim.token, self.clock.now()
        lanes = {(want.queue, want.lane): want.unless for want in claim.wants}  # one named twice would count twice
        *claimed, last = self._run(
            statements.EXCHANGE,
            *([queue for queue, _ in lanes], [lane for _, lane in lanes], list(lanes.values())),
            *(worker, token, claim.limit, claim.max_bytes, now),
            *arrays.of_moves(moves),
            repeat=False,
        )
        rows = [
            Row(
                id, queue, name, payload, priority, options, run_at, ACTIVE, lane, token, attempt, progress, now, 0,
                worker, "", result, notes, seq,
            )
            for id, queue, name, payload, priority, options, run_at, lane, attempt, progress, result, notes, seq, _
            in claimed
        ]  # fmt: skip
        if len(rows) > 1:
            turns = {lane: turn for turn, lane in enumerate(lanes)}
            rows.sort(key=lambda row: (turns[row.queue, row.lane], -row.priority, row.seq))
        return Exchanged(rows, stale=last[-1] or [], next_due=last[6] or 0)

    def _wrote(self, rows: int, *, made_work: bool = False) -> None:
        if made_work:
            self.wake_workers()
        if self._folding.is_due(rows):
            self._folding.fold()

    def wake_workers(self) -> None:
        if time.monotonic() - self._notified_at >= THROTTLE:
            self._notified_at = time.monotonic()
            self._best_effort("NOTIFY {wake}")

    def watch(self, queues: Sequence[str]) -> Watch:
        return Listener(self._server.connect_apart)

    # Reading.

    def read(self, keys: Sequence[str]) -> dict[str, bytes]:
        return dict(self._run(statements.READ, list(keys), self.clock.now()))

    def tally(self, where: Filter, by: Sequence[GroupField], sums: Sequence[SumField] = ()) -> list[Tally]:
        if sums or not counts.can_tally(where, by):
            return super().tally(where, by, sums)
        queues = None if where.queues is None else list(where.queues)
        return counts.tally(self._run(statements.TALLY, queues, self.clock.now()), where, by)

    # Tidying.

    def trim(self, queue: str, status: int, before: int, keep: int, limit: int) -> int:
        removed: int = self._run(statements.TRIM, queue, status, before, keep, limit)[0][0]
        self._wrote(removed)
        return removed

    def heartbeat(self, worker: str, info: bytes, lease: float) -> list[str]:
        orphans = super().heartbeat(worker, info, lease)
        if time.monotonic() - self._swept_at > _SWEEP_EVERY:
            self._swept_at = time.monotonic()
            self._best_effort(statements.SWEEP_RECEIPTS, RECEIPT_LIFE)
            self._folding.fold()  # for writers that end before their turn comes
        return orphans

    def delete_unlocked(self, session: PostgresSession, table: str, key: str, source: str, *params: object) -> int:
        # An array in place of a join, which the planner can turn inside out on a table that it believes empty.
        picked = f"ARRAY(SELECT {key} {source} {self.skip_locked})"
        return len(session.run(f"DELETE FROM {table} WHERE {key} = ANY({picked}) RETURNING 1", *params))


def _receipt(seat: _Seat) -> str:
    # Not one row for ever: while an old snapshot is open, each update walks past all the earlier versions of its row.
    return f"{seat.sender}:{seat.number // CALLS_PER_RECEIPT}"
