"""Workers, and what each is running."""

from starlette.responses import Response

from stoker.web.dashboard.visit import Visit

_ON_PAGE = 40


def listing(visit: Visit) -> Response:
    workers = visit.app.workers()
    later = sorted((worker for worker in workers if worker.id > visit.query.get("after", "")), key=lambda w: w.id)
    return visit.page("workers", total=len(workers), workers=later[:_ON_PAGE], has_more=len(later) > _ON_PAGE)
