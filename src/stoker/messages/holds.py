"""Ending or extending what clients hold, by key or all at once."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple
lazy import secrets

from stoker import checks
from stoker.bridge import Bridges
from stoker.engine import moves
from stoker.engine.formats import first_id_at, is_id
from stoker.engine.settle import Decide
from stoker.errors import InvalidArguments, LeaseLost
from stoker.messages.leases import Lease, Leases, ending, id_in, is_with_client
from stoker.prepared import MAX_BYTES, MAX_JOBS
from stoker.stores.clock import SECOND
from stoker.stores.rows import ACTIVE, LIVE, MESSAGE_LANE, WAITING, Filter, Move, Order, Row
lazy from stoker.worker.execution import judge


class DeliveryFailed(Exception):
    """Recorded for a delivery that was failed with a reason in words."""


class _Request(NamedTuple):
    key: str
    decide: Decide
    row: Row | None = None  # as its holder last saw it


def _is_held(row: Row, now: int) -> bool:
    return (lease := Lease.on(row)) is not None and now < lease.until


def _opens(key: str, row: Row, now: int) -> bool:
    lease = Lease.on(row)
    return lease is not None and now < lease.until and key.isascii() and secrets.compare_digest(key, lease.key_for(row))


class Holds:
    def __init__(self, leases: Leases) -> None:
        self._leases, self._app, self._queue = leases, leases.app, leases.queue
        self._bridges = Bridges[_Request, Row | None](self._change, lambda request: 0)

    # What can become of a held message.

    def committed(self, row: Row, now: int) -> Move:
        return self._app.retaining(moves.completed(row, b"", row.started_at, now, moves.fresh_token()))

    def rolled_back(self, row: Row, now: int) -> Move:
        return self._app.retaining(moves.handed_back(row, now))

    def failing(self, why: str | BaseException) -> Decide:
        if not isinstance(why, str | BaseException):
            raise InvalidArguments(f"fail() takes a reason or an exception, got {checks.shown(why)}.")
        app, error = self._app, DeliveryFailed(why) if isinstance(why, str) else why
        return lambda row, now: app.retaining(moves.judged(row, judge(app, row, error), row.started_at, now))

    def extending(self, seconds: float | None) -> Decide:
        return lambda row, now: (lease := Lease.on(row)) and Lease(ending(now, seconds), lease.secret).put_on(row)

    # By key. Each returns the message as it leaves it.

    def change(self, key: str, decide: Decide, row: Row | None = None) -> Row:
        return self._or_lost(self._change([_Request(_checked(key), decide, row)])[0])

    async def achange(self, key: str, decide: Decide, row: Row | None = None) -> Row:
        return self._or_lost((await self._bridges.submit([_Request(_checked(key), decide, row)]))[0])

    def _or_lost(self, row: Row | None) -> Row:
        if row is None:
            raise LeaseLost(
                f"No message of the queue {self._queue!r} is held under this key. It was used already, its lease "
                "ran out, or it was never given out."
            )
        return row

    def _change(self, requests: list[_Request]) -> list[Row | None]:
        # A commit holds one move of a message, so a second request for it waits for the next.
        rounds: list[dict[str, int]] = []
        turns: dict[str, int] = {}
        for number, request in enumerate(requests):
            if is_id(job_id := id_in(request.key)):
                turn = turns[job_id] = turns.get(job_id, -1) + 1
                if turn == len(rounds):
                    rounds.append({})
                rounds[turn][job_id] = number
        answers: list[Row | None] = [None] * len(requests)
        for numbers in rounds:
            for job_id, move in self._change_each({job_id: requests[n] for job_id, n in numbers.items()}).items():
                answers[numbers[job_id]] = move.new
        return answers

    def _change_each(self, requests: dict[str, _Request]) -> dict[str, Move]:
        store = self._app.store
        now = store.clock.now()
        rows = {job_id: row for job_id, (key, _, row) in requests.items() if row and _opens(key, row, now)}
        if unknown := [job_id for job_id in requests if job_id not in rows]:
            rows |= store.get(unknown)

        def decide(row: Row, now: int) -> Move | None:
            request = requests[row.id]
            return request.decide(row, now) if row.queue == self._queue and _opens(request.key, row, now) else None

        return self._leases.move(list(rows.values()), decide)

    # All at once.

    def length(self) -> int:
        self._leases.reclaim()
        where = Filter([self._queue], [WAITING], lane=MESSAGE_LANE)
        return sum(tally.count for tally in self._app.store.tally(where, []))

    def held(self) -> list[Row]:
        now = self._app.store.clock.now()
        rows = [row for rows in self._portions([ACTIVE]) for row in rows if _is_held(row, now)]
        return sorted(rows, key=Order("place").position)

    def commit_all(self) -> int:
        # Not a claim that awaits its confirmation: nobody has seen that message yet.
        return self._end_all(lambda row, now: self.committed(row, now) if _is_held(row, now) else None)

    def rollback_all(self) -> int:
        return self._end_all(lambda row, now: self.rolled_back(row, now) if is_with_client(row) else None)

    def _end_all(self, decide: Decide) -> int:
        claims: dict[str, tuple[str, int]] = {}

        def decide_once(row: Row, now: int) -> Move | None:
            # One that has been taken anew since we read it is someone else's.
            claim = row.worker, row.started_at
            return decide(row, now) if claims.setdefault(row.id, claim) == claim else None

        return sum(len(self._leases.move(rows, decide_once)) for rows in self._portions([ACTIVE]))

    def clear(self) -> int:
        def delete(row: Row, now: int) -> Move | None:
            return moves.deleted(row, now) if row.status in LIVE else None

        began = self._app.store.clock.now()
        # Reading is no snapshot, so a second pass finds what was rolled back behind the first.
        passes = chain(self._portions(LIVE), self._portions(LIVE, began))
        return sum(len(self._leases.move(rows, delete)) for rows in passes)

    def _portions(self, statuses: Sequence[int], pushed_before: int = 0) -> Iterator[list[Row]]:
        """The queue's messages, in portions as large as one commit may be."""
        store = self._app.store
        # Leave out what is pushed from now on, or a busy producer could keep us going for ever.
        newest = first_id_at(pushed_before or store.clock.now() + SECOND)
        portion: list[Row] = []
        size = 0
        for rows in store.find(Filter([self._queue], statuses, id_below=newest, lane=MESSAGE_LANE), Order()):
            for row in rows:
                if len(portion) == MAX_JOBS or size > MAX_BYTES:
                    yield portion
                    portion, size = [], 0
                portion.append(row)
                size += len(row.payload)
        yield portion


def _checked(key: object) -> str:
    if not isinstance(key, str):
        raise InvalidArguments(f"A commit key should be a str, a delivery's .key, got {checks.shown(key)}.")
    return key
