"""What a parent's fate means for its dependants, and for theirs.

A parent's ending or retry is counted toward all its own dependants in the same step. Failing or reviving those goes
on from there, as far as the step's allowance reaches. Each of the rest gets a record, cascade:ID, and any worker goes
on from that. Meanwhile such a job cannot run: it is still parked, or still failed.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from stoker.engine import admission, flows, moves
from stoker.engine.draft import Draft
from stoker.engine.flows import INPUTS, PARENTS, Inputs, Parent, inputs_of, parent_of
from stoker.engine.formats import read_notes
from stoker.errors import DependencyFailed
from stoker.stores.rows import COMPLETED, FAILED, FINISHED, LIVE, Move, Row

CASCADES = "cascade:"
ALLOWANCE = 2_000  # each job that is failed or revived takes one, and one more for each of its dependants
WIDEST = 5_000  # the most dependants that several parents may have in one step

_PER_GENERATION = 20  # for its reads, which cannot be batched with those of the next
_TO_REVIVE = "retried"  # in a record, in place of the reason to fail


class TooWide(Exception):
    """These moves must be stored in several steps."""


class Cascade:
    """One step's share. It shrinks with each conflict, or a long step could lose to short ones for ever."""

    def __init__(self, draft: Draft, conflicts: int) -> None:
        self.is_cut_short = False
        self._draft = draft
        self._allowance = max(ALLOWANCE >> conflicts, 1)
        self._must_advance = False

    def load(self, parents: Sequence[str]) -> None:
        """Fetch the records of those who wait for these jobs."""
        draft = self._draft
        draft.load([PARENTS + job_id for job_id in parents])
        records = {job_id: parent_of(draft, job_id) for job_id in parents}
        if len(records) > 1 and sum([parent.reach for parent in records.values()]) > WIDEST:
            raise TooWide
        draft.load([*parent.page_keys(job_id) for job_id, parent in records.items() if parent.pages])
        draft.load({INPUTS + each for job_id, parent in records.items() for each in parent.waiting(draft, job_id)})

    def _dependants(self, job_id: str, parent: Parent) -> Iterator[tuple[str, Inputs]]:
        for dependant in dict.fromkeys(parent.waiting(self._draft, job_id)):  # one that was linked anew is there twice
            if (inputs := inputs_of(self._draft, dependant)).total:
                yield dependant, inputs

    def parents_ended(self, endings: Sequence[Move]) -> list[Move]:
        """Returns the endings of the dependants that can now never run."""
        draft = self._draft
        self.load([move.old.id for move in endings])
        reasons: dict[str, str] = {}
        for move in endings:
            row, parent = move.new, parent_of(draft, move.old.id)
            if not parent.links:
                # Its dependant came in the same transaction, and is about to be admitted. Retention takes it later.
                if move.drop and row.status in FINISHED:
                    draft.move(replace(move, drop=False))
                continue
            parent.status = row.status if row.status in FINISHED else flows.DELETED
            for dependant, inputs in self._dependants(row.id, parent):
                inputs.count(parent.status)
                if inputs.done == inputs.total:
                    draft.release(INPUTS + dependant)
                elif parent.status != COMPLETED and inputs.failed == 1:  # only the first failure changes its fate
                    reasons[dependant] = parent.reason(row.id)
            if parent.status == COMPLETED:
                parent.keep_result(draft, row)
                parent.forget_dependants(draft, row.id)
        return self.doom(reasons)

    def parent_revived(self, job_id: str) -> list[str]:
        """After `load`. Returns those of its dependants that have no failed parent any longer."""
        parent, freed = parent_of(self._draft, job_id), []
        for dependant, inputs in self._dependants(job_id, parent):
            inputs.count(parent.status, -1)
            if not inputs.failed:
                freed.append(dependant)
        parent.status = flows.UNFINISHED
        return freed

    def doom(self, reasons: Mapping[str, str]) -> list[Move]:
        rows, now = self._afford(reasons, lambda row: row.status in LIVE), self._draft.now
        return [moves.turned_away(row, FAILED, DependencyFailed(reasons[row.id]), now, doomed=True) for row in rows]

    def revive(self, ids: Sequence[str]) -> list[Move]:
        """The retries of those that failed only for a parent's sake."""
        draft = self._draft
        # These were let go by the failure, and are stopped at once.
        released = dict.fromkeys([job_id for job_id in ids if inputs_of(draft, job_id).runs_anyway])
        for row in draft.rows(released).values():
            admission.wait_again(draft, row)
        doomed = {job_id: _TO_REVIVE for job_id in ids if job_id not in released}
        rows = self._afford(doomed, lambda row: row.status == FAILED and read_notes(row.notes).doomed)
        return [moves.afresh(row, draft.now, max(row.run_at, draft.now)) for row in rows]

    def _afford(self, reasons: Mapping[str, str], is_due: Callable[[Row], bool]) -> list[Row]:
        """The rows to deal with in this step. The others get their records."""
        draft, moved = self._draft, self._draft.moves
        ids = [job_id for job_id in reasons if job_id not in moved or is_due(moved[job_id].new)]
        if not ids:
            return []
        near, count = ids[: max(self._allowance, self._must_advance)], 0
        draft.load([PARENTS + job_id for job_id in near])
        for job_id in near:
            cost = 1 + parent_of(draft, job_id).reach
            if cost > self._allowance and not self._must_advance:
                break
            self._allowance, self._must_advance, count = self._allowance - cost, False, count + 1
        self._allowance -= _PER_GENERATION
        for job_id in ids[count:]:
            draft.write(CASCADES + job_id, reasons[job_id].encode())
            self.is_cut_short = True
        return [row for row in draft.rows(ids[:count]).values() if is_due(row)]

    def take_up(self, ids: Sequence[str]) -> tuple[dict[str, str], list[str]]:
        """Of these jobs with records, those for `doom` and those for `revive`, as their parents stand by now."""
        draft, ids = self._draft, ids[: self._allowance]
        draft.load([prefix + job_id for job_id in ids for prefix in (CASCADES, INPUTS)])
        reasons = {job_id: reason.decode() for job_id in ids if (reason := draft.read(CASCADES + job_id))}
        for job_id in reasons:
            draft.write(CASCADES + job_id, None)
        self._must_advance = True
        failing = {job_id: reason for job_id, reason in reasons.items() if inputs_of(draft, job_id).failed}
        return failing, [job_id for job_id in reasons if job_id not in failing]
