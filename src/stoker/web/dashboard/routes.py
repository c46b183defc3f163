"""Which page or action a path names. Users' names go in the query, where neither "/" nor ".." means anything."""

from collections.abc import Callable

from starlette.responses import Response

from stoker.web.dashboard.pages import job, jobs, queues, schedules, workers
from stoker.web.dashboard.visit import Visit

Handler = Callable[[Visit], Response]

SIGN_IN, SIGN_OUT = "/sign-in", "/sign-out"
STATIC = {
    "/static/frame.css": "text/css",
    "/static/parts.css": "text/css",
    "/static/dashboard.js": "text/javascript",
    "/static/icon.svg": "image/svg+xml",
}
PAGES: dict[str, Handler] = {
    "/": queues.overview,
    "/queues": queues.listing,
    "/queue": queues.detail,
    "/jobs": jobs.listing,
    "/job": job.detail,
    "/failures": jobs.failures,
    "/bulk": jobs.confirmation,
    "/schedules": schedules.listing,
    "/schedule": schedules.detail,
    "/workers": workers.listing,
}
ACTIONS: dict[str, Handler] = {
    "/do/queue": queues.act,
    "/do/limits": queues.set_limits,
    "/do/job": job.act,
    "/do/count": jobs.count,
    "/do/confirm": jobs.confirm,
    "/do/schedules": schedules.act_on_all,
    "/do/schedule": schedules.act,
    "/do/edit": schedules.edit,
}
PATHS = frozenset(("", SIGN_IN, SIGN_OUT, *STATIC, *PAGES, *ACTIONS))
