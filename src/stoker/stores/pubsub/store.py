"""The contract on Pub/Sub.

The only rows that can be read or moved are those that this process holds, and the failed ones. A move publishes what
the row becomes, and then acknowledges what it was. Nothing fences a worker whose lease has run out.
"""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress

from msgspec.structs import replace

from stoker.errors import StokerError, TooLarge, Unsupported
from stoker.stores import store_for
from stoker.stores.contract import Settings, Store, Watch
from stoker.stores.pubsub import wire
from stoker.stores.pubsub.carrier import LONGEST_LEASE, Carrier
from stoker.stores.pubsub.dead import DeadLetters, Letters
from stoker.stores.pubsub.inbox import LOST, Inbox
from stoker.stores.pubsub.link import Link
from stoker.stores.pubsub.outbox import Outbox
from stoker.stores.pubsub.routes import Routes
from stoker.stores.rows import (
    ACTIVE,
    DELAYED,
    FAILED,
    WAITING,
    Claim,
    Exchanged,
    Filter,
    GroupField,
    Listed,
    Move,
    Order,
    Position,
    Row,
    Step,
    SumField,
    Tally,
    tally_rows,
)

_ONLY_FAILED = 'Only failed jobs can be listed, counted, retried and deleted there: ask for status="failed".'
_RECORDS = "Keeping schedules, the cache, pauses or the list of workers"


class _Bell(Watch):
    def __init__(self, bells: set[_Bell]) -> None:
        self.rung, self._bells = threading.Event(), bells
        bells.add(self)

    def wait(self, timeout: float) -> bool:
        if is_rung := self.rung.wait(timeout):
            self.rung.clear()
        return is_rung

    def close(self) -> None:
        self._bells.discard(self)


class PubSubStore(Store):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._link = Link(settings)
        self._routes = Routes(settings, self._link)
        self._carrier = Carrier(self._link, self._routes)
        self._dead = DeadLetters(self._carrier)
        self._inboxes: dict[str, Inbox] = {}
        self._bells: set[_Bell] = set()
        self._state = self._outbox = None
        if settings.state:
            self._state = store_for(replace(settings, url=settings.state, state="", driver_options={}))
            self._outbox = Outbox(self._state, self._carrier, self.clock)

    # What a worker needs.

    def add(self, rows: Sequence[Row]) -> None:
        """It is not atomic: it may raise PartlyAdded."""
        self._check_sizes(rows)
        self._carrier.publish(rows, are_new=True)
        self._expect_more()

    def _check_sizes(self, rows: Sequence[Row]) -> None:
        for row in rows:
            if (size := len(row.payload) + len(row.options)) > wire.MOST_PAYLOAD:
                raise TooLarge(f"{row.name}: a job on Pub/Sub takes up to {wire.MOST_PAYLOAD:,} bytes, got {size:,}.")

    def exchange(self, moves: Sequence[Move], claim: Claim | None = None) -> Exchanged:
        """No move is reported stale: one for a row that we no longer hold is a repeat of one that was applied."""
        inbox = self._inbox(claim.worker if claim else moves[0].old.worker)
        queues = self._unpaused(claim) if claim else []
        if claim:
            inbox.pull_ahead(queues, claim.limit)
        finished: set[str] = set()
        with inbox.settling([move.old for move in moves if move.new.status != ACTIVE], finished) as held:
            if following := _following([move for move in moves if move.old.id in held]):
                self._carrier.publish(following)
                self._expect_more()
            finished.update(held)
        inbox.flush()
        if claim is None:
            return Exchanged([], [])
        found = inbox.claim(claim, queues)
        with suppress(StokerError):  # the claim stands, and the next call tells of the fault
            inbox.flush()
        return found

    def _inbox(self, worker: str) -> Inbox:
        return self._inboxes.get(worker) or self._inboxes.setdefault(
            worker, Inbox(self._carrier, self.clock, self._ring)
        )

    def _unpaused(self, claim: Claim) -> list[str]:
        # A queue's lanes are one subscription.
        paused = self._state.read(list({want.unless for want in claim.wants})) if self._state and claim.wants else {}
        return list(dict.fromkeys([want.queue for want in claim.wants if want.unless not in paused]))

    def _ring(self) -> None:
        for bell in list(self._bells):
            bell.rung.set()

    def _expect_more(self) -> None:
        for inbox in list(self._inboxes.values()):
            inbox.expect_more()

    def heartbeat(self, worker: str, info: bytes, lease: float) -> list[str]:
        """Pub/Sub does not say who was lost with a row, so all those that come a second time are held by LOST."""
        if lease > LONGEST_LEASE:
            raise Unsupported(f"A lease on Pub/Sub is at most {LONGEST_LEASE} seconds, got {lease:g}.")
        self._inbox(worker).renew(lease)
        if self._state and self._outbox:
            self._state.heartbeat(worker, info, lease)
            with suppress(StokerError):  # an unpublished job is no reason to stop running others
                self._outbox.sweep()
        return [LOST] if self.held(LOST) else []

    def held(self, worker: str) -> dict[str, int]:
        rows = [hold.row for inbox in list(self._inboxes.values()) for hold in inbox.held.copy().values()]
        return {row.id: row.token for row in rows if row.worker == worker}

    def leave(self, worker: str) -> None:
        if inbox := self._inboxes.pop(worker, None):
            inbox.close()
        if self._state:
            self._state.leave(worker)

    def may_have_more(self, worker: str) -> bool:
        return self._inbox(worker).may_have_more()

    def watch(self, queues: Sequence[str]) -> Watch:
        return _Bell(self._bells)

    # Looking and managing.

    def get(self, ids: Sequence[str]) -> dict[str, Row]:
        inboxes = list(self._inboxes.values())
        rows = {job_id: hold.row for job_id in ids for inbox in inboxes if (hold := inbox.held.get(job_id))}
        if others := [job_id for job_id in ids if job_id not in rows]:
            with self._dead.with_ids(others) as letters:
                rows |= letters.rows
        return rows

    def find(self, where: Filter, order: Order, after: Position | None = None, first: int = 100) -> Iterator[list[Row]]:
        if where.statuses is None or set(where.statuses) - {FAILED}:
            self.settings.need_jobs("Looking at jobs", _ONLY_FAILED)

        def is_wanted(row: Row) -> bool:
            place = order.position(row)
            return where.matches(row) and (after is None or (place < after if order.descending else place > after))

        with self._dead.matching(is_wanted) as letters:
            rows = sorted(letters.rows.values(), key=order.position, reverse=order.descending)
        self.check_format(letters.format, wire.FORMAT)
        yield rows

    def tally(self, where: Filter, by: Sequence[GroupField], sums: Sequence[SumField] = ()) -> list[Tally]:
        return tally_rows(self.find(where, Order()), by, sums)

    def change(self, steps: Sequence[Step]) -> list[bool]:
        moves = [*step.moves for step in steps]
        self._check_sizes([*step.adds for step in steps])
        inboxes = list(self._inboxes.values()) if any(move.old.status == ACTIVE for move in moves) else []
        moved: set[str] = set()
        with ExitStack() as stack:
            failed = [move.old for move in moves if move.old.status == FAILED]
            letters = stack.enter_context(self._dead.with_ids([row.id for row in failed])) if failed else Letters()
            current = {row.id for row in failed if row.id in letters.rows and letters.rows[row.id].token == row.token}
            for inbox in inboxes:
                current.update(stack.enter_context(inbox.settling([move.old for move in moves], moved)))
            applied = self._apply(steps, [all(move.old.id in current for move in step.moves) for step in steps])
            moved |= {move.old.id for step, done in zip(steps, applied, strict=True) if done for move in step.moves}
            self._carrier.acknowledge([*letters.receipts.pop(job_id, ()) for job_id in moved])
        for inbox in inboxes:
            with suppress(StokerError):  # the steps stand, and the next exchange tells of the fault
                inbox.flush()
        if moved or any(step.adds for step in steps):
            self._expect_more()
        return applied

    def _apply(self, steps: Sequence[Step], are_current: list[bool]) -> list[bool]:
        applied = list(are_current)
        with_records = [place for place, step in enumerate(steps) if applied[place] and (step.expect or step.writes)]
        plain = [step for place, step in enumerate(steps) if applied[place] and not (step.expect or step.writes)]
        if plain:
            self._carrier.publish([*step.adds for step in plain], are_new=True)
            self._carrier.publish(_following([*step.moves for step in plain]))
        if with_records:
            self.settings.need_records(_RECORDS)
            assert self._outbox is not None
            chosen = [steps[place] for place in with_records]
            done = self._outbox.change(chosen, [_following(step.moves) for step in chosen])
            for place, is_done in zip(with_records, done, strict=True):
                applied[place] = is_done
        return applied

    def trim(self, queue: str, status: int, before: int, keep: int, limit: int) -> int:
        """Pub/Sub's own retention removes failed jobs, and no others are kept."""
        return 0

    @property
    def _records(self) -> Store:
        self.settings.need_records(_RECORDS)
        assert self._state is not None
        return self._state

    def read(self, keys: Sequence[str]) -> dict[str, bytes]:
        return self._records.read(keys)

    def scan(self, prefix: str) -> dict[str, bytes]:
        return self._records.scan(prefix)

    def listing(self, prefix: str, after: str = "", limit: int = 1000) -> list[Listed]:
        return self._records.listing(prefix, after, limit)

    # The store itself.

    def read_time(self) -> tuple[int, float]:
        """Pub/Sub tells no time, and an enqueue should not have to wait for the other store."""
        return time.time_ns() // 1000, 0

    def open(self) -> list[str]:
        self._routes.ready(self._routes.dead)
        return self._routes.warnings() + (self._state.open() if self._state else [])

    def ping(self) -> None:
        self._routes.describe(self._routes.dead)
        if self._state:
            self._state.ping()

    def close(self) -> None:
        self._link.close()
        if self._state:
            self._state.close()


def _following(moves: Sequence[Move]) -> list[Row]:
    """The rows that must be published for these moves."""
    return [move.new for move in moves if move.new.status in (WAITING, DELAYED, FAILED) and not move.drop]
