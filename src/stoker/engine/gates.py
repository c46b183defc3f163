"""Limits that hold across all workers: keys, concurrency and rates.

A claimed job passes its gates in a fixed order, and is parked at the first that is full, keeping those behind
it. A gate's record counts who holds it and who is parked, and is compared and set along with the job's row,
so no wake-up can be missed. A permit has no timer: any move that takes its job out of the running frees it.

A rate is a gate whose permit stays taken for a period after the start. No worker keeps a timer for it either:
one of the parked jobs, the pilot, is delayed until there is room, and its return calls the others.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from stoker.engine import moves
from stoker.engine.draft import Draft, Record
from stoker.engine.formats import Notes, hashed
from stoker.stores.clock import SECOND
from stoker.stores.rows import BLOCKED, Move

GATES = "gate:"
NAMED_GATES = f"{GATES}limit:"
_CALL_LAPSES = SECOND
_UNLIMITED = 1 << 40
_LONGEST_LEEWAY = SECOND


class Limit(Struct, frozen=True, gc=False):
    gate: str
    most: int  # 0: none is declared, but an operator may have set one
    period: int = 0


class Request(Move, kw_only=True):
    """Keeps a claimed job active, with these notes, if it can pass its gates."""

    notes: Notes
    limits: tuple[Limit, ...]
    least_leeway: int = 0


def key_gate(queue: str, key: str, task: str = "") -> str:
    """With a task, the gate that its jobs pass before that task's limits, where they wait without the key itself."""
    return hashed(f"{GATES}key:", f"{queue}\t{task}", key)


def gate_of(scope: str, name: str, option: str) -> str:
    """The gate for the "concurrency" or the "rate" of a "queue" or a "task"."""
    return f"{NAMED_GATES}{scope}:{option}:{name}"


def leeway(period: int, lapses: int, least: int) -> int:
    """How soon after passing a rate a job must start. The rate counts it for that much longer."""
    return min(max(period // 50, least) << 2 * min(lapses, 8), _LONGEST_LEEWAY)


class Gate(Record):
    most: int = 0
    period: int = 0
    is_overridden: bool = False
    held: int = 0
    parked: int = 0
    called: int = 0  # released, and not yet back
    overdue: int = 0  # of those, the ones for which no room is kept any longer
    called_at: int = 0  # or when one last came back
    starts: list[Any] = field(default_factory=list)  # [until when they count, how many], soonest first
    started: int = 0  # their sum
    pilot: str = ""
    pilot_due: int = 0

    def adopt(self, most: int, period: int, now: int) -> None:
        if period and period != self.period:
            self.starts = [[min(until, now + period + _LONGEST_LEEWAY), count] for until, count in self.starts]
        self.most, self.period = most, period

    def room(self, now: int) -> int:
        starts = self.starts
        while starts and starts[0][0] <= now:
            self.started -= starts.pop(0)[1]
        return (self.most or _UNLIMITED) - self.held - self.started

    def count_start(self, latest: int) -> int:
        # The margin covers the moment between a worker's last look at its clock and the task's first line.
        until = latest + self.period + min(self.period // 200, _LONGEST_LEEWAY)
        grain = max(self.period // 500, 1)  # which bounds the size of the record
        until += -until % grain
        self.started += 1
        if self.starts and self.starts[-1][0] >= until:
            self.starts[-1][1] += 1
            return int(self.starts[-1][0])
        self.starts.append([until, 1])
        return until

    def refund(self, until: int) -> None:
        for start in reversed(self.starts):
            if start[0] == until and start[1]:
                start[1] -= 1
                self.started -= 1
                return

    @property
    def expected(self) -> int:
        return max(self.called - self.overdue, 0)

    def is_stalled(self, now: int) -> bool:
        """Those that it called, or its pilot, may be on a queue that is paused or that nobody serves."""
        return self.parked > 0 and self.room(now) > 0 and now > max(self.called_at, self.pilot_due) + _CALL_LAPSES

    def call(self, draft: Draft, key: str, count: int) -> None:
        if (count := min(count, self.parked)) > 0:
            draft.release(key, count)
            self.parked, self.called, self.called_at = self.parked - count, self.called + count, draft.now

    def call_others(self, draft: Draft, key: str) -> None:
        """Twice as many each time, to get past a backlog that does not answer. Too many merely park again."""
        self.call(draft, key, min(self.called, 1000))
        self.overdue = self.called

    def needs_pilot(self, now: int) -> bool:
        return bool(self.starts) and not self.expected and not now < self.pilot_due <= self.starts[0][0]

    def close(self, draft: Draft, key: str) -> int | None:
        room = self.room(draft.now)
        if self.parked > 0:
            if self.period:  # a few at a time, as a small batch starts sooner after its claim and needs less leeway
                room = min(room, max(self.most // 16, 64))
            self.call(draft, key, max(room - self.expected, self.needs_pilot(draft.now)))
        self.overdue = min(self.overdue, self.called)
        if self.held > 0 or self.parked > 0 or self.called > 0 or self.is_overridden:
            return 0
        return self.starts[-1][0] if self.starts else None


def records_of(made: Iterable[tuple[Move, Notes]], requests: Sequence[Request]) -> list[str]:
    """The gates that must change along with moves that take jobs out of the running, and with requests."""
    names = [limit.gate for request in requests for limit in request.limits]
    for notes in [*(notes for _, notes in made), *(request.notes for request in requests)]:
        names += notes.holds
        if notes.waits:
            names.append(notes.waits)
    return names


def leave(draft: Draft, move: Move, notes: Notes) -> None:
    _free(draft, notes.holds)
    if notes.waits:
        _stop_waiting(draft, move, notes)
    if type(move) is moves.Unstarted:
        for name, until in notes.stamps:
            draft.record(name, Gate).refund(until)


def _free(draft: Draft, names: Iterable[str]) -> None:
    for name in names:
        draft.record(name, Gate).held -= 1


def _stop_waiting(draft: Draft, move: Move, notes: Notes) -> None:
    gate = draft.record(notes.waits, Gate)
    if move.old.status == BLOCKED:
        gate.parked -= 1
    elif not notes.is_pilot:
        gate.called, gate.called_at = gate.called - 1, draft.now
    elif gate.pilot == move.old.id:
        gate.pilot, gate.pilot_due = "", 0


def enter(draft: Draft, request: Request) -> Move:
    before, now = request.notes, draft.now
    if before.waits:
        _stop_waiting(draft, request, before)
    notes = replace(before, waits="", is_pilot=False)
    holds: list[str] = []
    rates: dict[str, Gate] = {}
    move = None
    for limit in request.limits:
        name = limit.gate
        gate = draft.record(name, Gate)
        if (gate.most != limit.most or gate.period != limit.period) and not gate.is_overridden:
            gate.adopt(limit.most, limit.period, now)
        if name not in before.holds:
            ahead = 0 if name == before.waits else gate.expected + gate.parked
            if gate.room(now) <= ahead:
                notes.holds, notes.waits = tuple(holds), name
                move = _wait(request, notes, gate, now, may_be_pilot=not ahead)
                break
            gate.held += 1
        holds.append(name)
        if gate.period:
            rates[name] = gate
    if before.holds:  # its limits may have changed while it waited
        _free(draft, set(before.holds).difference(holds))
    if move is not None:
        return move
    if rates:
        notes.start_by = now + leeway(min(gate.period for gate in rates.values()), notes.lapses, request.least_leeway)
        notes.stamps = tuple((name, gate.count_start(notes.start_by)) for name, gate in rates.items())
        _free(draft, rates)
        holds = [name for name in holds if name not in rates]
    notes.holds = tuple(holds)
    return moves.annotated(request.old, notes)


def _wait(request: Request, notes: Notes, gate: Gate, now: int, *, may_be_pilot: bool) -> Move:
    if may_be_pilot and gate.needs_pilot(now):
        notes.is_pilot, gate.pilot, gate.pilot_due = True, request.old.id, gate.starts[0][0]
        return moves.put_off(request.old, notes, gate.pilot_due)
    gate.parked += 1
    return moves.parked(request.old, notes, notes.waits)
