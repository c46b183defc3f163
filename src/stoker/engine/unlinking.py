"""What a dependant's fate means for its parents.

It stays linked until it completes or is gone, so a retry of a failed parent finds it as it was. Retention does not
say which rows it removes. So one that ended without success leaves its parents' ids in a record, review:TIME:ID, and
is looked for at that time.
"""

from collections.abc import Sequence

from stoker.engine.draft import Draft, transact
from stoker.engine.flows import INPUTS, PARENTS, inputs_of, parent_of, parents_of
from stoker.engine.formats import first_id_at
from stoker.stores.clock import SECOND
from stoker.stores.contract import Store
from stoker.stores.rows import COMPLETED, Move

_REVIEWS = "review:"
_REVIEW_AFTER = 86_400 * SECOND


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
    inputs.review = f"{_REVIEWS}{first_id_at(draft.now + after)}:{job_id}"
    draft.write(inputs.review, parents)


def _unlink(draft: Draft, parents_by_id: dict[str, list[str]]) -> None:
    draft.load([PARENTS + parent for parents in parents_by_id.values() for parent in parents])
    for job_id, parents in parents_by_id.items():
        inputs = inputs_of(draft, job_id)
        inputs.total = 0
        if inputs.review:
            draft.write(inputs.review, None)
        for parent in parents:
            parent_of(draft, parent).links -= 1


def tidy(store: Store) -> int:
    """Unlink some of the dependants whose rows are gone. Says how many were looked at."""
    due_below = _REVIEWS + first_id_at(store.clock.now() + 1)
    keys = {
        each.key.rpartition(":")[2]: each.key for each in store.listing(_REVIEWS, limit=200) if each.key < due_below
    }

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
