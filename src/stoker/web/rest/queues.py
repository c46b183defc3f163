"""/api/queues."""

from __future__ import annotations

from typing import Any, get_args

from starlette.requests import Request
from starlette.responses import Response

from stoker.errors import InvalidArguments
from stoker.job import STATUSES
from stoker.limits import OPTIONS
from stoker.queue import Queue
from stoker.search import Kind
from stoker.web.replies import Json
from stoker.web.rest import shapes
from stoker.web.rest.parameters import Parameters, choice, choices
from stoker.web.rest.routing import Name, app_of, new_router

router = new_router("queues")

_COUNTING = Parameters({"filter[kind]": choice("kind", get_args(Kind), "Count only jobs, or only messages.")})
_CLEARING = Parameters({"only": choices("only", OPTIONS, "The limit to clear. Default: both.")})


def _queue(request: Request, name: str) -> Queue:
    # Not app.queue(name), which would declare for ever every name that is asked about.
    app = app_of(request)
    return app.any_queue(name)


def _described(queue: Queue, counts: dict[str, int]) -> dict[str, Any]:
    return {"name": queue.name, "paused": queue.is_paused(), "counts": counts, "limits": queue.limits()}


@router.get("", response_model=shapes.Queues, openapi_extra=_COUNTING.documented)
def list_queues(request: Request) -> Response:
    """Every queue that is declared, holds jobs or is paused, by name."""
    app = app_of(request)
    groups = app.jobs.aggregate(["queue", "status"], **_COUNTING.read(request))
    counts = {(group["queue"], group["status"]): group["count"] for group in groups}
    queues = [
        _described(queue, {str(status): counts.get((queue.name, status), 0) for status in STATUSES})
        for queue in app.queues()
    ]
    return Json({"data": queues})


@router.get("/{name}", response_model=shapes.Queue, openapi_extra=_COUNTING.documented)
def get_queue(request: Request, name: Name) -> Response:
    """Queues need no creating, so one that was never used is empty."""
    queue = _queue(request, name)
    return Json(_described(queue, queue.counts(**_COUNTING.read(request))))


@router.post("/{name}/pause", response_model=shapes.Queue)
def pause_queue(request: Request, name: Name) -> Response:
    """Stop every worker from taking this queue's jobs. Those that are running finish."""
    queue = _queue(request, name)
    queue.pause()
    return Json(_described(queue, queue.counts()))


@router.post("/{name}/resume", response_model=shapes.Queue)
def resume_queue(request: Request, name: Name) -> Response:
    queue = _queue(request, name)
    queue.resume()
    return Json(_described(queue, queue.counts()))


@router.post("/{name}/clean", response_model=shapes.Changed)
def clean_queue(request: Request, name: Name, body: shapes.Cleaning | None = None) -> Response:
    """Delete the jobs of a status that ended (or, if unfinished, were created) that long ago."""
    return Json({"count": _queue(request, name).clean(**(body.given() if body else {}))})


@router.get("/{name}/limits", response_model=shapes.Limits)
def get_limits(request: Request, name: Name) -> Response:
    return Json(_queue(request, name).limits())


@router.patch("/{name}/limits", response_model=shapes.Limits)
def set_limits(request: Request, name: Name, body: shapes.NewLimits) -> Response:
    """Override the limits that are given, on every worker, until they are cleared."""
    if not body.given():
        raise InvalidArguments("The body needs 'concurrency' or 'rate'. DELETE goes back to the declared limits.")
    queue = _queue(request, name)
    queue.set_limits(**body.given())
    return Json(queue.limits())


@router.delete("/{name}/limits", response_model=shapes.Limits, openapi_extra=_CLEARING.documented)
def clear_limits(request: Request, name: Name) -> Response:
    """Go back to the declared limits."""
    queue = _queue(request, name)
    queue.clear_limits(*_CLEARING.read(request).get("only", ()))
    return Json(queue.limits())
