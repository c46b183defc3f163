"""The one routine through which moves are stored together with all that must change beside them."""

from collections.abc import Callable, Iterable, Sequence
from itertools import takewhile

from msgspec import Struct

from stoker.engine import moves, strands
from stoker.engine.admission import Admission
from stoker.engine.cascades import ALLOWANCE, CASCADES, TooWide
from stoker.engine.draft import Contention, Draft
from stoker.engine.effects import Effects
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
    is_cut_short: bool = False  # a cascade is left for `carry_on`
    met_rival: bool = False

    def extend(self, other: Settled) -> None:
        self.applied += other.applied
        self.knock_on += other.knock_on
        self.refusals |= other.refusals
        self.has_released |= other.has_released
        self.is_cut_short |= other.is_cut_short
        self.met_rival |= other.met_rival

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


def settle_tied(store: Store, wanted: Sequence[Move], *, expect_rivals: bool = False) -> Settled:
    """Admissions that give out numbers stop at the first that is stale, as the rest of its line must not pass it."""
    contention, settled = Contention(store), Settled()
    is_in_order = any(type(move) is Admission and move.joins_line for move in wanted)
    while wanted and (contention.conflicts < _HALVE_AFTER or len(wanted) == 1):
        effects = Effects(store, contention.conflicts)
        try:
            effects.decide(wanted)
        except TooWide:
            break
        if (expect_rivals or settled.met_rival) and all(map(_may_go_apart, wanted)):
            refused = _commit_apart(effects.draft)
        else:
            refused = set() if effects.draft.commit() else {move.old.id for move in wanted}
        if not refused.issuperset([move.old.id for move in wanted]):
            settled.extend(_settled(effects, wanted, refused))
        if not refused:
            return settled
        settled.met_rival = True
        contention.lost()
        wanted = _current(store, [move for move in wanted if move.old.id in refused], is_in_order)
    if wanted:
        settled.extend(_in_halves(store, wanted, is_in_order))
    return settled


def _may_go_apart(move: Move) -> bool:
    if type(move) is Admission:  # one that is turned away names no line, and others of its line could pass it
        return not move.notes.has_ties_besides_line
    return not moves.revives(move)  # a retry may be refused for what was read, with no move to show it


def _commit_apart(draft: Draft) -> set[str]:
    """Returns the ids of the rows that were not moved."""
    steps = strands.apart(draft.as_step() or Step())
    done = draft.store.change(steps)
    return {move.old.id for step, is_done in zip(steps, done, strict=True) if not is_done for move in step.moves}


def _in_halves(store: Store, wanted: Sequence[Move], is_in_order: bool) -> Settled:
    half = len(wanted) // 2
    settled = settle_tied(store, wanted[:half])
    if not is_in_order or len(settled.applied) == half:
        settled.extend(settle_tied(store, wanted[half:]))
    return settled


def _current(store: Store, wanted: Sequence[Move], is_in_order: bool) -> list[Move]:
    rows = store.get([move.old.id for move in wanted])

    def is_current(move: Move) -> bool:
        return move.old.id in rows and rows[move.old.id].token == move.old.token

    return list(takewhile(is_current, wanted) if is_in_order else filter(is_current, wanted))


def _settled(effects: Effects, wanted: Sequence[Move], refused: Iterable[str] = ()) -> Settled:
    made = dict(effects.draft.moves)
    for job_id in refused:
        del made[job_id]
    applied = [made.pop(move.old.id) for move in wanted if move.old.id in made]
    knock_on = [move for move in made.values() if move.new.status != move.old.status]
    return Settled(applied, knock_on, effects.refusals, bool(effects.draft.releases), effects.cascade.is_cut_short)


def carry_on(store: Store) -> Settled | None:
    """Take one more step of the cascades that were cut short. None if there is none, or another has just taken it."""
    ids = [listed.key.removeprefix(CASCADES) for listed in store.listing(CASCADES, limit=ALLOWANCE)]
    contention = Contention(store)
    while ids and (effects := Effects(store, contention.conflicts)).resume(ids):
        if effects.draft.commit():
            return _settled(effects, ())
        contention.lost()
    return None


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
