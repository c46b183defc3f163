"""Jobs that wait for others. A parent is a job that is awaited, and its dependants are those that await it.

    parent:ID           how the parent stands, who has yet to hear of its success, and its result if that is short
    dependants:ID:N     more of those, a page at a time, so that adding one costs the same however many there are
    result:ID           the parent's name and a longer result; either kind outlives its row
    inputs:ID           how many of a dependant's parents are done; the dependant is parked on this name
    linking:ID          a dependant that came in a caller's transaction, and may not be linked yet

Here they are linked. `cascades` and `unlinking` have what follows from their endings.
"""

from collections.abc import Sequence
from contextlib import suppress

from msgspec import field
from msgspec.structs import replace

from stoker.engine import moves
from stoker.engine.draft import Draft, Record, decode_record
from stoker.engine.formats import read_notes, read_options
from stoker.errors import DependencyFailed, InvalidArguments, LeaseLost, TooLarge
from stoker.stores.contract import Store
from stoker.stores.rows import CANCELLED, COMPLETED, FAILED, FINISHED, Row

PARENTS, PAGES, RESULTS, INPUTS, LINKING = "parent:", "dependants:", "result:", "inputs:", "linking:"
UNFINISHED, DELETED = 0, -1  # a parent's status, besides those of finished rows
MAX_DEPENDANTS = 20_000

_PAGE = 200
_SHORT_RESULT = 256
_FATES = {FAILED: "failed", CANCELLED: "was cancelled", DELETED: "was deleted, or never stored"}


class Parent(Record):
    links: int = 0
    name: str = ""
    status: int = UNFINISHED
    dependants: list[str] = field(default_factory=list)
    pages: int = 0
    result: bytes = b""
    has_result: bool = False  # in a record of its own

    @property
    def reach(self) -> int:
        """How many have yet to hear of its success."""
        return self.pages * _PAGE + len(self.dependants)

    def waiting(self, draft: Draft, job_id: str) -> Sequence[str]:
        """Their ids."""
        if not self.pages:
            return self.dependants
        paged = b" ".join([draft.read(key) or b"" for key in self.page_keys(job_id)])
        return paged.decode().split() + self.dependants

    def reason(self, job_id: str) -> str:
        """Why its dependants fail."""
        name = f" ({self.name})" if self.name else ""
        return f"It waits for job {job_id}{name}, which {_FATES[self.status]}."

    def page_keys(self, job_id: str) -> list[str]:
        return [f"{PAGES}{job_id}:{number}" for number in range(self.pages)]

    def forget_dependants(self, draft: Draft, job_id: str) -> None:
        if self.pages:
            for key in self.page_keys(job_id):
                draft.write(key, None)
        self.dependants, self.pages = [], 0

    def keep_result(self, draft: Draft, row: Row) -> None:
        if len(row.result) <= _SHORT_RESULT and not self.has_result:
            self.result = row.result
        else:
            self.result, self.has_result = b"", True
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


def parent_of(draft: Draft, job_id: str) -> Parent:
    return draft.record(PARENTS + job_id, Parent)


# Linking.


def load(draft: Draft, dependants: Sequence[Row]) -> list[str]:
    """Fetch all that linking these jobs needs. Returns the parents that do not exist."""
    draft.load([INPUTS + row.id for row in dependants])
    ids = {*parents_of(row) for row in dependants if not inputs_of(draft, row.id).total}
    ids.difference_update(draft.adds)
    draft.load([PARENTS + job_id for job_id in ids])
    unlinked = [job_id for job_id in ids if not parent_of(draft, job_id).links]
    return sorted(set(unlinked).difference(draft.rows(unlinked)))


def link(draft: Draft, row: Row) -> Inputs:
    """Tie a job to its parents, unless it is already."""
    inputs = inputs_of(draft, row.id)
    if inputs.total or not (ids := parents_of(row)):
        return inputs
    inputs.total, inputs.runs_anyway = len(ids), read_options(row.options).if_failed == "run"
    draft.assume_absent([PARENTS + job_id for job_id in ids if job_id in draft.adds])
    for job_id in ids:
        parent = parent_of(draft, job_id)
        if not parent.links:
            _begin_awaiting(draft, job_id, parent)
        parent.links += 1
        if parent.status != UNFINISHED:
            inputs.count(parent.status)
        if parent.status != COMPLETED:
            parent.dependants.append(row.id)
        if len(parent.dependants) == _PAGE:
            draft.write(f"{PAGES}{job_id}:{parent.pages}", " ".join(parent.dependants).encode())
            parent.dependants, parent.pages = [], parent.pages + 1
    return inputs


def check_fan_out(draft: Draft, dependants: Sequence[Row]) -> None:
    """A parent's ending reaches all of its dependants in one step, which must stay within the store's time."""
    for job_id in {*parents_of(row) for row in dependants}:
        if (parent := parent_of(draft, job_id)).links > MAX_DEPENDANTS and parent.status != COMPLETED:
            raise TooLarge(f"Up to {MAX_DEPENDANTS:,} jobs can wait for job {job_id}, and nothing was stored.")


def _begin_awaiting(draft: Draft, job_id: str, parent: Parent) -> None:
    row = draft.rows([job_id]).get(job_id)
    if row is None:
        parent.status = DELETED
        return
    # The move also proves that the row still stands as we read it, and makes its worker look again.
    draft.move(moves.annotated(row, replace(read_notes(row.notes), is_awaited=True)))
    parent.name, parent.status = row.name, row.status if row.status in FINISHED else UNFINISHED
    parent.keep_result(draft, row)


def failure_among(draft: Draft, row: Row) -> DependencyFailed | None:
    """Why a linked job cannot run, if a parent rules that out."""
    if not inputs_of(draft, row.id).failed:
        return None
    ids = parents_of(row)
    draft.load([PARENTS + job_id for job_id in ids])
    reasons = (parent.reason(job_id) for job_id in ids if (parent := parent_of(draft, job_id)).status in _FATES)
    return DependencyFailed(next(reasons, "A job that it waits for has failed."))


# Looking.


def count_done(store: Store, row: Row) -> int:
    key = INPUTS + row.id
    if (inputs := decode_record(Inputs, store.read([key]).get(key))).total:
        return inputs.done
    return len(parents_of(row)) if row.status == COMPLETED else 0


def results_for(store: Store, ids: Sequence[str]) -> list[tuple[str, bytes]]:
    """The name and the result of each parent. The result is empty if there is none."""
    found = _read_all(store, [PARENTS + job_id for job_id in dict.fromkeys(ids)])
    parents = {job_id: decode_record(Parent, found[PARENTS + job_id]) for job_id in ids}
    longer = [RESULTS + job_id for job_id, parent in parents.items() if parent.has_result]
    for key, raw in _read_all(store, longer).items():
        parents[key.removeprefix(RESULTS)].result = raw.partition(b"\n")[2]
    return [(parents[job_id].name, parents[job_id].result) for job_id in ids]


def _read_all(store: Store, keys: Sequence[str]) -> dict[str, bytes]:
    found = store.read(keys) if keys else {}
    if len(found) < len(keys):
        raise LeaseLost("The job's inputs are gone, as it has been completed by another worker or deleted.")
    return found
