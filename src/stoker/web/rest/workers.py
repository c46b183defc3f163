"""/api/workers."""

from starlette.responses import Response

from stoker.web.replies import Json
from stoker.web.rest import shapes
from stoker.web.rest.request import Request
from stoker.web.rest.routing import new_router

router = new_router("workers")


@router.get("", response_model=shapes.Workers)
def list_workers(request: Request) -> Response:
    """The workers that are alive, and what each was running at its last heartbeat."""
    return Json({"data": request.app.workers()})
