"""/api/queues."""

from typing import get_args

from starlette.responses import Response

from stoker.errors import InvalidArguments
from stoker.limits import OPTIONS
from stoker.queue import Queue
from stoker.search import Kind
from stoker.summaries import Summary, summaries
from stoker.web.replies import Json
from stoker.web.rest import shapes
from stoker.web.rest.parameters import Parameters, choice, choices
from stoker.web.rest.request import Request
from stoker.web.rest.routing import Name, new_router

router = new_router("queues")

_COUNTING = Parameters({"filter[kind]": choice("kind", get_args(Kind), "Count only jobs, or only messages.")})
_CLEARING = Parameters({"only": choices("only", OPTIONS, "The limit to clear. Default: both.")})


def _summary(queue: Queue, kind: Kind | None = None) -> Response:
    return Json(Summary(name=queue.name, paused=queue.is_paused(), counts=queue.counts(kind), limits=queue.limits()))


@router.get("", response_model=shapes.Queues, openapi_extra=_COUNTING.documented)
def list_queues(request: Request) -> Response:
    """Every queue that is declared, holds jobs or is paused, by name."""
    return Json({"data": summaries(request.app, **_COUNTING.read(request))})


@router.get("/{name}", response_model=shapes.Queue, openapi_extra=_COUNTING.documented)
def get_queue(request: Request, name: Name) -> Response:
    """Queues need no creating, so one that was never used is empty."""
    return _summary(request.app.any_queue(name), **_COUNTING.read(request))


@router.post("/{name}/pause", response_model=shapes.Queue)
def pause_queue(request: Request, name: Name) -> Response:
    """Stop every worker from taking this queue's jobs. Those that are running finish."""
    queue = request.app.any_queue(name)
    queue.pause()
    return _summary(queue)


@router.post("/{name}/resume", response_model=shapes.Queue)
def resume_queue(request: Request, name: Name) -> Response:
    queue = request.app.any_queue(name)
    queue.resume()
    return _summary(queue)


@router.post("/{name}/clean", response_model=shapes.Changed)
def clean_queue(request: Request, name: Name, body: shapes.Cleaning | None = None) -> Response:
    """Delete the jobs of a status that ended (or, if unfinished, were created) that long ago."""
    return Json({"count": request.app.any_queue(name).clean(**(body.given() if body else {}))})


@router.get("/{name}/limits", response_model=shapes.Limits)
def get_limits(request: Request, name: Name) -> Response:
    return Json(request.app.any_queue(name).limits())


@router.patch("/{name}/limits", response_model=shapes.Limits)
def set_limits(request: Request, name: Name, body: shapes.NewLimits) -> Response:
    """Override the limits that are given, on every worker, until they are cleared."""
    if not body.given():
        raise InvalidArguments("The body needs 'concurrency' or 'rate'. DELETE goes back to the declared limits.")
    queue = request.app.any_queue(name)
    queue.set_limits(**body.given())
    return Json(queue.limits())


@router.delete("/{name}/limits", response_model=shapes.Limits, openapi_extra=_CLEARING.documented)
def clear_limits(request: Request, name: Name) -> Response:
    """Go back to the declared limits."""
    queue = request.app.any_queue(name)
    queue.clear_limits(*_CLEARING.read(request).get("only", ()))
    return Json(queue.limits())
