"""Removing finished jobs as each queue's Keep says."""

from collections.abc import Iterator

from stoker.options import Keep, Policy
from stoker.stores.clock import SECOND
from stoker.stores.contract import Store
from stoker.stores.rows import COMPLETED, FINISHED

# The count spares recent jobs, whose results may still be awaited, but not without bound.
_RECENT = 300 * SECOND
_MOST_RECENT = 500_000
_BATCH = 5_000


def keep_for(policy: Policy, status: int) -> Keep:
    return policy.keep_completed if status == COMPLETED else policy.keep_failed


def prune(store: Store, queue: str, policy: Policy) -> Iterator[int]:
    """Works one batch at a time, yielding how many went, so that the caller can stop between two."""
    now = store.clock.now()
    for status in FINISHED:
        keep = keep_for(policy, status)
        rules = [] if keep.days is None else [(now - round(keep.days * 86_400 * SECOND), 0)]
        if keep.count is not None:
            rules += [(now - _RECENT, keep.count), (now, max(keep.count, _MOST_RECENT))]
        for before, newest in rules:
            while removed := store.trim(queue, status, before, newest, _BATCH):
                yield removed
                if removed < _BATCH:
                    break
