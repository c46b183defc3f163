"""Searching jobs, failures by kind, and changing a whole search."""

from contextlib import suppress

from msgspec.structs import replace
from starlette.responses import Response

from stoker.engine.formats import is_id
from stoker.errors import StoreUnavailable
from stoker.job import STATUSES
from stoker.shown import ShownJob
from stoker.web.dashboard import bulk
from stoker.web.dashboard.finding import Criteria
from stoker.web.dashboard.foreground import wait_for
from stoker.web.dashboard.pages.fields import choice
from stoker.web.dashboard.visit import Visit

_MOST_GROUPS = 100
_MOST_CHOICES = 300


def listing(visit: Visit) -> Response:
    app, criteria = visit.app, Criteria.of(visit.query)
    if not app.settings.keeps_jobs:
        criteria = replace(criteria, status=criteria.status or "failed")
    elif is_id(job_id := criteria.q.lower()) and not visit.problem and app.store.get([job_id]):
        return visit.redirect("/job", id=job_id)
    hunt, is_over = visit.hunts.watch(app.store, criteria, visit.query.get("before", ""), visit.patience)
    visit.is_partial |= not is_over
    census = None
    with suppress(StoreUnavailable):  # counting may time out in a store that can still be searched
        census = visit.census()
    queues = sorted({*app.declared_queues, *(census.counts if census else ())})[:_MOST_CHOICES]
    jobs = [ShownJob(app, row) for row in hunt.rows]
    return visit.page(
        "jobs",
        criteria=criteria,
        jobs=jobs,
        is_over=is_over,
        looked_at=hunt.looked_at,
        resume_at=hunt.resume_at,
        census=census,
        statuses=list(map(str, STATUSES)) if app.settings.keeps_jobs else ["failed"],
        queues=sorted({*queues, criteria.queue} - {""}),
        tasks=sorted({*list(app.tasks)[:_MOST_CHOICES], *(job.task for job in jobs)}),
    )


def failures(visit: Visit) -> Response:
    found = visit.failures(newest=True)  # the page does not update later
    groups = [(group, ShownJob(visit.app, group.latest)) for group in found.groups[:_MOST_GROUPS]] if found else []
    return visit.page("failures", failures=found, groups=groups)


def count(visit: Visit) -> Response:
    asked, work = bulk.begin(visit.app, choice(visit, bulk.ACTIONS), Criteria.of(visit.form))
    wait_for(work, visit.patience / 2)  # half, as a second request follows
    return visit.redirect("/bulk", key=asked.key)


def confirmation(visit: Visit) -> Response:
    asked = bulk.load(visit.app, visit.query.get("key", ""))
    visit.is_partial = asked.stage in ("counting", "running")
    if asked.changed:  # here too, as another process may be doing the work
        visit.memo.expire()
    return visit.page("bulk", bulk=asked)


def confirm(visit: Visit) -> Response:
    key = visit.form.get("key", "")
    if work := bulk.confirm(visit.app, key):
        work.add_done_callback(lambda _: visit.memo.expire())
        wait_for(work, visit.patience / 2)  # half, as a second request follows
    return visit.redirect("/bulk", key=key)
