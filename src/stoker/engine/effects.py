"""All that must change along with some moves, decided in one draft."""

from collections.abc import Iterable, Sequence

from stoker.engine import admission, flows, gates, lines, moves, ticks, uniques, unlinking
from stoker.engine.admission import Admission
from stoker.engine.cascades import Cascade
from stoker.engine.draft import Draft
from stoker.engine.formats import Notes, read_notes
from stoker.engine.gates import Request
from stoker.errors import StokerError
from stoker.stores.contract import Store
from stoker.stores.rows import COMPLETED, Move


def _with_notes(made: Iterable[Move]) -> list[tuple[Move, Notes]]:
    return [(move, read_notes(move.old.notes)) for move in made]


def _records_of_endings(made: Iterable[tuple[Move, Notes]]) -> list[str]:
    """Those that are sure to be needed. Reading them together saves round trips."""
    keys = []
    for move, notes in made:
        if move.old.status != COMPLETED == move.new.status:
            if notes.turn:
                keys.append(notes.line)
            if notes.is_awaited:
                keys.append(flows.PARENTS + move.old.id)
            if notes.has_parents:
                keys += [flows.INPUTS + move.old.id, *[flows.PARENTS + each for each in flows.parents_of(move.old)]]
    return keys


class Effects:
    def __init__(self, store: Store, conflicts: int) -> None:
        self.draft = Draft(store)
        self.cascade = Cascade(self.draft, conflicts)
        self.refusals: dict[str, StokerError] = {}  # of retries, by job id

    def decide(self, wanted: Sequence[Move]) -> None:
        draft = self.draft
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
        draft.load(gates.records_of(others, requests) + _records_of_endings(others))

        # Leaving comes first, so that a permit can pass from one job to the next within one step.
        self._follow(others)
        for request in requests:
            draft.move(gates.enter(draft, request))
        if admissions:
            self._follow(_with_notes(admission.admit(draft, admissions)))
        self._revive(revivals)

    def resume(self, ids: Sequence[str]) -> bool:
        """Go on from the jobs at which cascades were cut short, and say whether that was still to do."""
        failing, freed = self.cascade.take_up(ids)
        self._follow(_with_notes(self.cascade.doom(failing)))
        self._revive(self.cascade.revive(freed))
        return bool(failing or freed)

    def _follow(self, made: list[tuple[Move, Notes]]) -> None:
        """Make these moves and those that follow from them, a generation of a flow at a time."""
        draft = self.draft
        while made:
            for move, notes in made:
                draft.move(move)
                if notes.holds or notes.waits or notes.stamps:
                    gates.leave(draft, move, notes)
            ended = [(move, notes) for move, notes in made if notes.has_ties and moves.ends(move)]
            for move, notes in ended:
                if notes.unique:
                    uniques.free(draft, move.old, notes)
            lines.leave(draft, [notes for _, notes in ended if notes.turn])
            ticks.ended(draft, [(notes.schedule, move) for move, notes in ended if notes.schedule])
            doomed = self.cascade.parents_ended([move for move, notes in ended if notes.is_awaited])
            unlinking.dependants_left(
                draft, [m for m, notes in made if notes.has_parents and (m.drop or moves.ends(m))]
            )
            made = _with_notes(doomed)

    def _revive(self, wanted: Sequence[Move]) -> None:
        """Oldest first and one at a time, so that each finds its parents as this very step has left them."""
        draft, refusals = self.draft, self.refusals
        refused: dict[str, Move] = {}
        while wanted:
            made = _with_notes(sorted(wanted, key=lambda move: move.old.id))
            draft.load([notes.unique for _, notes in made if notes.unique])
            self.cascade.load([move.old.id for move, notes in made if notes.is_awaited])
            flows.load(draft, [move.old for move, notes in made if notes.has_parents])
            freed: list[str] = []
            for move, notes in made:
                refusals.pop(move.old.id, None)
                if refusal := admission.readmit(draft, move, notes):
                    refusals[move.old.id], refused[move.old.id] = refusal, move
                elif notes.is_awaited:
                    freed += self.cascade.parent_revived(move.old.id)
            ticks.revived(draft, [(n.schedule, move) for move, n in made if n.schedule and move.old.id not in refusals])
            wanted = self.cascade.revive([job_id for job_id in freed if job_id not in refusals])
            wanted += [refused[job_id] for job_id in dict.fromkeys(freed) if job_id in refusals]
