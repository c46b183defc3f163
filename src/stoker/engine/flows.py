"""Jobs that wait for others. A parent is a job that is awaited, and its dependants are those that await it.

    parent:ID           how the parent stands, and who has yet to hear of its success
    dependants:ID:N     more of those, a page at a time, so that adding one costs the same however many there are
    result:ID           the parent's name and result, which outlive its row
    inputs:ID           how many of a dependant's parents are done; the dependant is parked on this name
    linking:ID          a dependant that came in a caller's transaction, and may not be linked yet
    review:TIME:ID      the parents of a dependant that ended without success, until its row is gone

A dependant stays linked until it completes or is gone, so a retry of a failed parent finds it as it was.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from msgspec import field
from msgspec.structs import replace

from stoker.engine import moves
from stoker.engine.draft import Draft, Record, decode_record, transact
from stoker.engine.formats import first_id_at, read_notes, read_options
from stoker.errors import DependencyFailed, InvalidArguments, TooLarge
from stoker.stores.clock import SECOND
from stoker.stores.contract import Store
from stoker.stores.rows import CANCELLED, COMPLETED, FAILED, FINISHED, LIVE, Move, Row

PARENTS, PAGES, RESULTS, INPUTS, REVIEWS = "parent:", "dependants:", "result:", "inputs:", "review:"
LINKING = "linking:"
MAX_DEPENDANTS = 20_000

_PAGE = 200
_REVIEW_AFTER = 86_400 * SECOND
_UNFINISHED, _DELETED = 0, -1
_FATES = {FAILED: "failed", CANCELLED: "was cancelled", _DELETED: "was deleted, or never stored"}


class Parent(Record):
    links: int = 0
    name: str = ""
    status: int = _UNFINISHED
    dependants: list[str] = field(default_factory=list)
    pages: int = 0
    has_result: bool = False

    def page_keys(self, job_id: str) -> list[str]:
        return [f"{PAGES}{job_id}:{number}" for number in range(self.pages)]

    def forget_dependants(self, draft: Draft, job_id: str) -> None:
        if self.pages:
            for key in self.page_keys(job_id):
                draft.write(key, None)
        self.dependants, self.pages = [], 0

    def keep_result(self, draft: Draft, row: Row) -> None:
        if row.result or self.has_result:
            self.has_result = True
            draft.write(RESULTS + row.id, b"%s\n%s" % (row.name.encode(), row.result))

    def close(self, draft: Draft, key: str) -> int | None:
        if self.links > 0:
            return 0
        job_id = key.removeprefix(PARENTS)
        self.forget_dependants(draft, job_id)
        if self.has_result:
            draft.write(RESULTS + job_id, None)
        return None


class Inputs(Record):
    total: int = 0  # 0: the job is not linked
    done: int = 0
    failed: int = 0
    runs_anyway: bool = False
    review: str = ""
    retries: int = 0  # so that a parent's ending, which has read the job as finished, notices a retry

    def count(self, status: int, by: int = 1) -> None:
        if status == COMPLETED or self.runs_anyway:
            self.done += by
        else:
            self.failed += by

    def close(self, draft: Draft, key: str) -> int | None:
        return 0 if self.total else None


def parents_of(row: Row) -> list[str]:
    with suppress(InvalidArguments):  # the job fails for that when it is claimed
        return list(dict.fromkeys(read_options(row.options).after))
    return []


def inputs_of(draft: Draft, job_id: str) -> Inputs:
    return draft.record(INPUTS + job_id, Inputs)


def _parent(draft: Draft, job_id: str) -> Parent:
    return draft.record(PARENTS + job_id, Parent)


# Linking.


def load(draft: Draft, dependants: Sequence[Row]) -> list[str]:
    """Fetch all that linking these jobs needs. Returns the parents that do not exist."""
    draft.load([INPUTS + row.id for row in dependants])
    ids = {job_id for row in dependants if not inputs_of(draft, row.id).total for job_id in parents_of(row)}
    ids.difference_update(draft.adds)
    draft.load([PARENTS + job_id for job_id in ids])
    unlinked = [job_id for job_id in ids if not _parent(draft, job_id).links]
    return sorted(set(unlinked).difference(draft.rows(unlinked)))


def link(draft: Draft, row: Row) -> Inputs:
    """Tie a job to its parents, unless it is already."""
    inputs = inputs_of(draft, row.id)
    if inputs.total or not (ids := parents_of(row)):
        return inputs
    inputs.total, inputs.runs_anyway = len(ids), read_options(row.options).if_failed == "run"
    draft.assume_absent([PARENTS + job_id for job_id in ids if job_id in draft.adds])
    for job_id in ids:
        parent = _parent(draft, job_id)
        if not parent.links:
            _begin_awaiting(draft, job_id, parent)
        parent.links += 1
        if parent.status != _UNFINISHED:
            inputs.count(parent.status)
        if parent.status != COMPLETED:
            parent.dependants.append(row.id)
        if len(parent.dependants) == _PAGE:
            draft.write(f"{PAGES}{job_id}:{parent.pages}", " ".join(parent.dependants).encode())
            parent.dependants, parent.pages = [], parent.pages + 1
    return inputs


def check_fan_out(draft: Draft, dependants: Sequence[Row]) -> None:
    """A parent's ending reaches all of its dependants in one step, which must stay within the store's time."""
    for job_id in {job_id for row in dependants for job_id in parents_of(row)}:
        if (parent := _parent(draft, job_id)).links > MAX_DEPENDANTS and parent.status != COMPLETED:
            raise TooLarge(f"Up to {MAX_DEPENDANTS:,} jobs can wait for job {job_id}, and nothing was stored.")


def _begin_awaiting(draft: Draft, job_id: str, parent: Parent) -> None:
    row = draft.rows([job_id]).get(job_id)
    if row is None:
        parent.status = _DELETED
        return
    # The move also proves that the row still stands as we read it, and makes its worker look again.
    draft.move(moves.annotated(row, replace(read_notes(row.notes), is_awaited=True)))
    parent.name, parent.status = row.name, row.status if row.status in FINISHED else _UNFINISHED
    parent.keep_result(draft, row)


def failure_among(draft: Draft, row: Row) -> DependencyFailed | None:
    """Why a linked job cannot run, if a parent rules that out."""
    if not inputs_of(draft, row.id).failed:
        return None
    ids = parents_of(row)
    draft.load([PARENTS + job_id for job_id in ids])
    failures = (_failure(job_id, parent) for job_id in ids if (parent := _parent(draft, job_id)).status in _FATES)
    return next(failures, DependencyFailed("A job that it waits for has failed."))


def _failure(job_id: str, parent: Parent) -> DependencyFailed:
    name = f" ({parent.name})" if parent.name else ""
    return DependencyFailed(f"It waits for job {job_id}{name}, which {_FATES[parent.status]}.")


# What a parent's fate means for its dependants.


def _dependants(draft: Draft, ids: Iterable[str]) -> Iterator[tuple[str, Parent, str, Inputs]]:
    parents = {job_id: _parent(draft, job_id) for job_id in ids}
    draft.load([key for job_id, parent in parents.items() if parent.pages for key in parent.page_keys(job_id)])
    pairs = []
    for job_id, parent in parents.items():
        for key in parent.page_keys(job_id) if parent.pages else ():
            pairs += [(job_id, dependant) for dependant in (draft.read(key) or b"").decode().split()]
        pairs += [(job_id, dependant) for dependant in parent.dependants]
    draft.load([INPUTS + dependant for _, dependant in pairs])
    for job_id, dependant in dict.fromkeys(pairs):
        if (inputs := inputs_of(draft, dependant)).total:
            yield job_id, parents[job_id], dependant, inputs


def parents_ended(draft: Draft, endings: Sequence[Move]) -> list[Move]:
    """Returns the endings of the dependants that can now never run."""
    draft.load([PARENTS + move.old.id for move in endings])
    awaited = {}
    for move in endings:
        row, parent = move.new, _parent(draft, move.old.id)
        if parent.links:
            parent.status = row.status if row.status in FINISHED else _DELETED
            awaited[row.id] = parent
            if row.status == COMPLETED:
                parent.keep_result(draft, row)
        elif move.drop and row.status in FINISHED:
            # Its dependant came in the same transaction, and is about to be admitted. Retention takes it later.
            draft.move(replace(move, drop=False))

    reasons: dict[str, DependencyFailed] = {}
    for job_id, parent, dependant, inputs in _dependants(draft, awaited):
        inputs.count(parent.status)
        if inputs.done == inputs.total:
            draft.release(INPUTS + dependant)
        elif parent.status != COMPLETED and not inputs.runs_anyway and dependant not in reasons:
            reasons[dependant] = _failure(job_id, parent)
    for job_id, parent in awaited.items():
        if parent.status == COMPLETED:
            parent.forget_dependants(draft, job_id)
    doomed = [row for row in draft.rows(reasons).values() if row.status in LIVE]
    return [moves.turned_away(row, FAILED, reasons[row.id], draft.now, doomed=True) for row in doomed]


def parent_revived(draft: Draft, job_id: str) -> list[str]:
    """Returns the dependants that no failed parent holds back any longer."""
    freed = []
    for _, parent, dependant, inputs in _dependants(draft, [job_id]):
        inputs.count(parent.status, -1)
        if not inputs.failed:
            freed.append(dependant)
    _parent(draft, job_id).status = _UNFINISHED
    return freed


# What a dependant's fate means for its parents.


def dependants_left(draft: Draft, leaving: Sequence[Move]) -> None:
    """They have ended, or been deleted."""
    draft.load([INPUTS + move.old.id for move in leaving])
    linked = [move for move in leaving if inputs_of(draft, move.old.id).total]
    _unlink(draft, {move.old.id: parents_of(move.old) for move in linked if move.new.status == COMPLETED})
    # Not at once: its other parents may be ending all the while, and a step this wide would never get through.
    for move in linked:
        if move.new.status != COMPLETED:
            _review(draft, move.old.id, " ".join(parents_of(move.old)).encode(), 0 if move.drop else _REVIEW_AFTER)


def _review(draft: Draft, job_id: str, parents: bytes, after: int) -> None:
    inputs = inputs_of(draft, job_id)
    if inputs.review:
        draft.write(inputs.review, None)
    inputs.review = f"{REVIEWS}{first_id_at(draft.now + after)}:{job_id}"
    draft.write(inputs.review, parents)


def _unlink(draft: Draft, parents_by_id: dict[str, list[str]]) -> None:
    draft.load([PARENTS + parent for parents in parents_by_id.values() for parent in parents])
    for job_id, parents in parents_by_id.items():
        inputs = inputs_of(draft, job_id)
        inputs.total = 0
        if inputs.review:
            draft.write(inputs.review, None)
        for parent in parents:
            _parent(draft, parent).links -= 1


def tidy(store: Store) -> int:
    """Unlink some of the dependants whose rows are gone. Says how many were looked at."""
    due_below = REVIEWS + first_id_at(store.clock.now() + 1)
    keys = {each.key.rpartition(":")[2]: each.key for each in store.listing(REVIEWS, limit=200) if each.key < due_below}

    def decide(draft: Draft) -> None:
        draft.load([*keys.values(), *(INPUTS + job_id for job_id in keys)])
        kept, gone = draft.rows(keys), {}
        for job_id, key in keys.items():
            if (parents := draft.read(key)) is not None and job_id in kept:
                _review(draft, job_id, parents, _REVIEW_AFTER)
            elif parents is not None:
                draft.write(key, None)
                gone[job_id] = parents.decode().split()
        _unlink(draft, gone)

    if keys:
        transact(store, decide)
    return len(keys)


# Looking.


def count_done(store: Store, row: Row) -> int:
    key = INPUTS + row.id
    if (inputs := decode_record(Inputs, store.read([key]).get(key))).total:
        return inputs.done
    return len(parents_of(row)) if row.status == COMPLETED else 0


def results_for(store: Store, ids: Sequence[str]) -> list[tuple[str, bytes]]:
    """The name and the result of each parent. The result is empty if there is none."""
    found = store.read([RESULTS + job_id for job_id in dict.fromkeys(ids)]) if ids else {}
    parts = [found.get(RESULTS + job_id, b"").partition(b"\n") for job_id in ids]
    return [(name.decode(), result) for name, _, result in parts]
