"""How long a client holds a message, and taking back what has run out.

A client claims as a worker would, and then confirms the claim with a durable move that puts a lease in the
message's notes. No store indexes those, so each queue has reminders: records whose keys sort by when they fall due.
One names a message whose lease ends then, or a claimant that may have died before it confirmed. A reminder is
only a reason to look at the rows, so one too many does no harm.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple
lazy import secrets

from stoker.engine import moves
from stoker.engine.formats import LEASE_HOLDER, hashed, is_id, read_notes
from stoker.engine.settle import Decide, is_tied, settle_tied
from stoker.events import event_of
from stoker.loops import run_to_end
from stoker.stores.clock import SECOND
from stoker.stores.rows import ACTIVE, Move, Row, Step, Write
lazy from stoker.app import App

NEVER = 2**63 - 1
_SECRET_BITS = 128
_TIME_DIGITS = 16
_LOOK_EVERY = SECOND // 10
_GLANCE, _MOST_REMINDERS, _MOST_CLAIMANTS = 8, 500, 4
# A claim that was held up on its way may land after its claimant's reminder was seen to.
_LOOK_AGAIN_AFTER, _AGAIN = 600 * SECOND, "+"


class Lease(NamedTuple):
    """`Notes.lease` holds both parts as one number."""

    until: int
    secret: int

    @classmethod
    def fresh(cls, until: int) -> Lease:
        return cls(until, secrets.randbits(_SECRET_BITS))

    @classmethod
    def on(cls, row: Row) -> Lease | None:
        number = read_notes(row.notes).lease if row.notes and row.status == ACTIVE else 0
        return cls(*divmod(number, 1 << _SECRET_BITS)) if number else None

    def put_on(self, row: Row) -> Move:
        notes = read_notes(row.notes)
        notes.lease = self.until << _SECRET_BITS | self.secret
        return moves.annotated(row, notes)

    def key_for(self, row: Row) -> str:
        return f"{row.id}{self.secret:032x}"


def id_in(key: str) -> str:
    return key[: -_SECRET_BITS // 4]


def is_with_client(row: Row) -> bool:
    return row.status == ACTIVE and row.worker.startswith(LEASE_HOLDER)


def ending(now: int, seconds: float | None) -> int:
    return NEVER if seconds is None else now + round(seconds * SECOND)


class Leases:
    """Those of one queue. Safe from any thread."""

    def __init__(self, app: App, queue: str) -> None:
        self.app, self.queue = app, queue
        self.next_due = NEVER  # of the reminders, as far as we know
        self._prefix = hashed("lease:", "", queue) + ":"
        self._looked_at = 0

    def reminder(self, due: int, subject: str) -> str:
        return f"{self._prefix}{due:0{_TIME_DIGITS}x}{subject}"

    def move(self, rows: Sequence[Row], decide: Decide) -> dict[str, Move]:
        """Durably move each row as `decide` says, by id. A row that changes meanwhile is read and decided again."""
        store = self.app.store
        made: dict[str, Move] = {}
        while rows:
            now = store.clock.now()
            wanted = [move for row in rows if (move := decide(row, now)) is not None]
            missed = self._store(wanted, made)
            rows = list(store.get(missed).values()) if missed else []
        self.report(made)
        return made

    def report(self, made: dict[str, Move]) -> None:
        """Count moves that have been stored, and raise their events."""
        self.app.history.count(made.values())
        if self.app.events.listeners:
            self._announce(made.values())

    def _store(self, wanted: list[Move], made: dict[str, Move]) -> list[str]:
        store = self.app.store
        alone: list[Step] = []
        tied: list[Move] = []
        for move in wanted:
            if not (move.old.notes or move.new.notes):
                alone.append(Step(moves=(move,)))
            elif is_tied(move):
                tied.append(move)
            else:
                alone.append(Step(moves=(move,), writes=self._reminders_for(move)))
        refused: Sequence[str] = ()
        if alone:
            done = store.change(alone)
            made |= {step.moves[0].old.id: step.moves[0] for step, is_done in zip(alone, done, strict=True) if is_done}
        if tied:  # none of these begins a lease, so their reminders may be left to fall due
            settled = settle_tied(store, tied)
            made |= {move.old.id: move for move in settled.applied}
            self._announce(settled.knock_on)
            refused = list(settled.refusals)
        return [move.old.id for move in wanted if move.old.id not in made and move.old.id not in refused]

    def _reminders_for(self, move: Move) -> list[Write]:
        before, after = Lease.on(move.old), None if move.drop else Lease.on(move.new)
        values: dict[int, bytes | None] = {before.until: None} if before else {}
        if after:
            values[after.until] = b"1"
            self.next_due = min(self.next_due, after.until)
        return [Write(self.reminder(due, move.old.id), value) for due, value in values.items() if due != NEVER]

    def _announce(self, made: Iterable[Move]) -> None:
        for move in made:
            if move.new.status != move.old.status and (event := event_of(move)):
                self.app.emit(event, move.new, run_to_end)

    def is_worth_a_look(self, now: int) -> bool:
        return now >= self.next_due or not 0 <= now - self._looked_at < _LOOK_EVERY

    def reclaim(self) -> bool:
        """Take back a bounded number of the messages whose time is up, and say whether there were any."""
        store = self.app.store
        self._looked_at = now = store.clock.now()
        reminders = self._first(_GLANCE)
        if len(reminders) == _GLANCE and reminders[-1][0] <= now:
            reminders = self._first(_MOST_REMINDERS)
        overdue = [(due, subject) for due, subject in reminders if due <= now]
        of_messages = [(due, subject) for due, subject in overdue if is_id(subject)]
        of_claimants = [(due, subject) for due, subject in overdue if not is_id(subject)][:_MOST_CLAIMANTS]
        seen_to = {*of_messages, *of_claimants}
        left = [due for due, subject in reminders if (due, subject) not in seen_to]
        self.next_due = min(left, default=now if len(reminders) == _MOST_REMINDERS else NEVER)
        if not seen_to:
            return False

        claimants = {subject.removesuffix(_AGAIN) for _, subject in of_claimants}

        def take_back(row: Row, later: int) -> Move | None:
            if (lease := Lease.on(row)) is None:
                is_forsaken = row.status == ACTIVE and row.worker in claimants
                return self.app.retaining(moves.handed_back(row, later)) if is_forsaken else None
            if lease.until > max(now, later):
                return None
            return self.app.retaining(moves.interrupted(row, later, "Its lease ran out", lost=True))

        ids = [subject for _, subject in of_messages] + [*store.held(name) for name in claimants]
        made = self.move(list(store.get(ids).values()), take_back) if ids else {}
        writes = [Write(self.reminder(due, subject), None) for due, subject in seen_to]
        for due, name in of_claimants:
            if not name.endswith(_AGAIN):
                writes.append(Write(self.reminder(due + _LOOK_AGAIN_AFTER, name + _AGAIN), b"1"))
        store.change([Step(writes=writes)])
        return bool(made)

    def _first(self, count: int) -> list[tuple[int, str]]:
        names = [listed.key.removeprefix(self._prefix) for listed in self.app.store.listing(self._prefix, limit=count)]
        return [(int(name[:_TIME_DIGITS], 16), name[_TIME_DIGITS:]) for name in names]
