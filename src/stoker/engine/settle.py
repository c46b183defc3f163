"""The one routine through which moves are stored together with all that must change beside them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import takewhile

from msgspec import Struct

from stoker.engine import admission, flows, gates, lines, moves, ticks, uniques
from stoker.engine.admission import Admission
from stoker.engine.draft import Contention, Draft
from stoker.engine.formats import Notes, read_notes
from stoker.engine.gates import Request
from stoker.errors import StokerError
from stoker.stores.contract import Store
from stoker.stores.rows import ACTIVE, Move, Row, Step

_HALVE_AFTER = 3  # conflicts; or a wide step could lose to narrow ones for ever

Decide = Callable[[Row, int], Move | None]


class Settled(Struct):
    applied: list[Move] = []  # those that were asked for, as they turned out
    knock_on: list[Move] = []  # of other jobs, in their flows
    refusals: dict[str, StokerError] = {}  # by job id
    has_released: bool = False

    def extend(self, other: Settled) -> None:
        self.applied += other.applied
        self.knock_on += other.knock_on
        self.refusals |= other.refusals
        self.has_released |= other.has_released

    @property
    def moves(self) -> list[Move]:
        return self.applied + self.knock_on


def is_tied(move: Move, notes: Notes | None = None) -> bool:
    """Whether records must change along with this move, which must then go through `settle`."""
    if type(move) in (Request, Admission):
        return True
    if not move.old.notes or (move.new.status == ACTIVE and not move.drop):
        return False
    notes = notes or read_notes(move.old.notes)
    return bool(notes.holds or notes.waits or notes.has_ties or (notes.stamps and type(move) is moves.Unstarted))


def settle(store: Store, wanted: Sequence[Move]) -> Settled:
    """Store the moves that are not stale."""
    tied: list[Move] = []
    alone: list[Move] = []
    for move in wanted:
        (tied if is_tied(move) else alone).append(move)
    settled = settle_tied(store, tied)
    if alone:
        done = store.change([Step(moves=[move]) for move in alone])
        settled.applied += [move for move, is_done in zip(alone, done, strict=True) if is_done]
    return settled


def settle_tied(store: Store, wanted: Sequence[Move]) -> Settled:
    """Admissions that give out numbers stop at the first that is stale, as the rest must not pass it."""
    contention = Contention(store)
    is_in_order = any(type(move) is Admission and move.joins_line for move in wanted)
    while wanted:
        if contention.conflicts >= _HALVE_AFTER and len(wanted) > 1:
            half = len(wanted) // 2
            settled = settle_tied(store, wanted[:half])
            if not is_in_order or len(settled.applied) == half:
                settled.extend(settle_tied(store, wanted[half:]))
            return settled
        draft = Draft(store)
        refusals = _decide(draft, wanted)
        if draft.commit():
            made = dict(draft.moves)
            applied = [made.pop(move.old.id) for move in wanted if move.old.id in made]
            knock_on = [move for move in made.values() if move.new.status != move.old.status]
            return Settled(applied, knock_on, refusals, bool(draft.releases))
        contention.lost()
        tokens = {job_id: row.token for job_id, row in store.get([move.old.id for move in wanted]).items()}
        wanted = _current(wanted, tokens, takewhile if is_in_order else filter)
    return Settled()


def _current(wanted: Sequence[Move], tokens: dict[str, int], pick: Callable[..., Iterable[Move]]) -> list[Move]:
    return list(pick(lambda move: tokens.get(move.old.id) == move.old.token, wanted))


def _decide(draft: Draft, wanted: Sequence[Move]) -> dict[str, StokerError]:
    requests: list[Request] = []
    admissions: list[Admission] = []
    revivals: list[Move] = []
    others: list[tuple[Move, Notes]] = []
    for move in wanted:
        if type(move) is Request:
            requests.append(move)
        elif type(move) is Admission:
            admissions.append(move)
        elif moves.revives(move):
            revivals.append(move)
        else:
            others.append((move, read_notes(move.old.notes)))
    draft.load(gates.records_of(others, requests))

    # Leaving comes first, so that a permit can pass from one job to the next within one step.
    _follow(draft, others)
    for request in requests:
        draft.move(gates.enter(draft, request))
    if admissions:
        _follow(draft, _with_notes(admission.admit(draft, admissions)))
    return _revive(draft, revivals)


def _with_notes(made: Sequence[Move]) -> list[tuple[Move, Notes]]:
    return [(move, read_notes(move.old.notes)) for move in made]


def _follow(draft: Draft, made: list[tuple[Move, Notes]]) -> None:
    """Make these moves and all that follow from them, a generation of a flow at a time."""
    while made:
        for move, notes in made:
            draft.move(move)
            if notes.holds or notes.waits or notes.stamps:
                gates.leave(draft, move, notes)
        ended = [(move, notes) for move, notes in made if notes.has_ties and moves.ends(move)]
        draft.load([notes.line for _, notes in ended if notes.turn])
        for move, notes in ended:
            if notes.unique:
                uniques.free(draft, move.old, notes)
            if notes.turn:
                lines.leave(draft, notes)
        ticks.ended(draft, [(notes.schedule, move) for move, notes in ended if notes.schedule])
        doomed = flows.parents_ended(draft, [move for move, notes in ended if notes.is_awaited])
        flows.dependants_left(draft, [m for m, notes in made if notes.has_parents and (m.drop or moves.ends(m))])
        made = _with_notes(doomed)


def _revive(draft: Draft, wanted: Sequence[Move]) -> dict[str, StokerError]:
    """One job at a time, so that each finds its parents as this very step has left them."""
    refusals: dict[str, StokerError] = {}
    while wanted:
        made = _with_notes(sorted(wanted, key=lambda move: move.old.id))
        draft.load([notes.unique for _, notes in made if notes.unique])
        draft.load([flows.PARENTS + move.old.id for move, notes in made if notes.is_awaited])
        flows.load(draft, [move.old for move, notes in made if notes.has_parents])
        affected: list[str] = []
        for move, notes in made:
            refusals.pop(move.old.id, None)
            if refusal := admission.readmit(draft, move, notes):
                refusals[move.old.id] = refusal
            elif notes.is_awaited:
                affected += flows.parent_revived(draft, move.old.id)
        ticks.revived(draft, [(n.schedule, move) for move, n in made if n.schedule and move.old.id not in refusals])
        rows = draft.rows(affected).values()
        for row in rows:
            admission.wait_again(draft, row)
        chosen = [row for row in rows if row.finished_at and (row.id in refusals or read_notes(row.notes).doomed)]
        wanted = [moves.afresh(row, draft.now, max(row.run_at, draft.now)) for row in chosen]
    return refusals


def decide_and_settle(store: Store, rows: Sequence[Row], decide: Decide) -> Settled:
    """Move each row as `decide` says. A row that changes meanwhile is read and decided again."""
    settled = Settled()
    while rows:
        now = store.clock.now()
        wanted = [move for row in rows if (move := decide(row, now)) is not None]
        done = settle(store, wanted)
        settled.extend(done)
        missed = {move.old.id for move in wanted} - {move.old.id for move in done.applied} - done.refusals.keys()
        rows = list(store.get(list(missed)).values()) if missed else []
    return settled
