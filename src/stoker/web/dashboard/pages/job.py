"""One job: its arguments, its runs and its flow."""

from itertools import chain, islice
from typing import NamedTuple

from starlette.responses import Response

from stoker.engine import flows
from stoker.engine.draft import decode_record
from stoker.engine.formats import is_id, read_notes
from stoker.engine.gates import GATES
from stoker.engine.records import live_workers, pause_record
from stoker.errors import NotFound
from stoker.job import Job
from stoker.messages.leases import is_with_client
from stoker.shown import ShownJob
from stoker.stores.contract import Store
from stoker.stores.rows import ACTIVE, BLOCKED, FAILED, MESSAGE_LANE, WAITING, Filter, Order, Row
from stoker.web.dashboard.pages.fields import choice
from stoker.web.dashboard.visit import Visit

_MOST_RELATIVES = 24  # on each side
_LOOK_AHEAD = 2_000


class Relatives(NamedTuple):
    jobs: dict[str, ShownJob | None]  # None: it is no longer stored
    total: int


def _row(visit: Visit, job_id: str) -> Row:
    if row := visit.app.store.get([job_id]).get(job_id) if is_id(job_id) else None:
        return row
    visit.app.settings.need_jobs("Looking up a job that has not failed")
    raise NotFound(f"There is no job {job_id:.60}. It may have been deleted, or pruned after it finished.")


def detail(visit: Visit) -> Response:
    app, store = visit.app, visit.app.store
    row = _row(visit, visit.query.get("id", ""))
    parents, dependants, is_guess = flows.parents_of(row), [], False
    if read_notes(row.notes).is_awaited and not (dependants := _linked_dependants(store, row.id)):
        dependants = visit.recall(("dependants", row.id), lambda store: _later_dependants(store, row.id)) or []
        is_guess = True
    return visit.page(
        "job",
        job=ShownJob(app, row),
        situation=_situation(store, row),
        parents=_relatives(visit, parents),
        parents_done=flows.count_done(store, row) if parents else 0,
        dependants=_relatives(visit, dependants),
        looked_ahead=_LOOK_AHEAD if is_guess else 0,
    )


def _linked_dependants(store: Store, job_id: str) -> list[str]:
    key = flows.PARENTS + job_id
    parent = decode_record(flows.Parent, store.read([key]).get(key))
    pages = store.read(parent.page_keys(job_id)) if parent.pages else {}
    return sorted({*b" ".join(pages.values()).decode().split(), *parent.dependants})


def _later_dependants(store: Store, job_id: str) -> list[str]:
    """A job that has completed forgets who waited for it. They were most likely enqueued soon after it."""
    later = islice(chain.from_iterable(store.find(Filter(), Order(), (job_id,), first=250)), _LOOK_AHEAD)
    return [row.id for row in later if row.options and job_id in flows.parents_of(row)]


def _relatives(visit: Visit, ids: list[str]) -> Relatives:
    # More are read than shown, so that those that failed can come first.
    read = ids[: 10 * _MOST_RELATIVES]
    rows = visit.app.store.get(read) if read else {}
    read.sort(key=lambda job_id: job_id not in rows or rows[job_id].status != FAILED)
    jobs = {job_id: ShownJob(visit.app, rows[job_id]) if job_id in rows else None for job_id in read[:_MOST_RELATIVES]}
    return Relatives(jobs, len(ids))


def _situation(store: Store, row: Row) -> str:
    """Why it is not moving, where that can be told."""
    if row.status == ACTIVE and read_notes(row.notes).cancel:
        return "It was cancelled, and its run has yet to stop."
    if is_with_client(row):
        return "A client holds this message, and has yet to commit it."
    if row.status == BLOCKED:
        if row.parked_on.startswith(flows.INPUTS):
            return "It waits for the jobs before it in its flow."
        if row.parked_on.startswith(GATES):
            return "It is held back by a limit on concurrency or rate."
        return "It waits for an earlier job with the same key."
    if row.status == WAITING:
        if store.read([pause_record(row.queue)]):
            return "Its queue is paused."
        if row.lane != MESSAGE_LANE and not any(row.queue in worker.queues for worker in live_workers(store)):
            return "No live worker serves its queue."
    return ""


def act(visit: Visit) -> Response:
    action = choice(visit, ("retry", "cancel", "delete"))
    row = _row(visit, visit.form.get("id", ""))
    job: Job[object] = Job(visit.app, row)
    if action == "delete":
        job.delete()
        return visit.redirect("/jobs", queue=row.queue, done="delete")
    if action == "cancel":
        is_certain = job.cancel()
        return visit.back("cancel" if is_certain else "stopping" if job.status == "active" else "moved_on")
    # A colleague may have retried it since this page was drawn, and it must not run once more for that.
    if job.status != visit.form.get("status") or not job.retry():
        return visit.back("moved_on")
    return visit.back("retry") if visit.app.settings.keeps_jobs else visit.redirect("/jobs", done="retry")
