"""The REST API. Each of jobs, queues, workers and schedules has a router; the other modules serve them.

routing      declaring operations, and calling them
request      one request, and its JSON within limits
parameters   filter[...], sort and page[...]
shapes       requests and replies, as the OpenAPI document shows them
"""

import functools
from importlib.metadata import version
from typing import Any
from urllib.parse import unquote

from fastapi import APIRouter, FastAPI
from fastapi.routing import APIRoute
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from stoker.observe.asgi import ROUTE
from stoker.web.replies import Json, Refusal
from stoker.web.rest import jobs, queues, schedules, workers
from stoker.web.rest.request import Request
from stoker.web.rest.routing import Operation
lazy from stoker.app import App

_DESCRIPTION = "Jobs, queues, workers and schedules. Durations are seconds, and times are RFC 3339 with an offset."
_NAME_AT = 3  # among the segments of /api/jobs/{id}/retry

_own = APIRouter(include_in_schema=False)
_ROUTERS = (jobs.router, queues.router, workers.router, schedules.router, _own)


class RestApi:
    def __init__(self, app: App) -> None:
        self._app = app
        self._operations: dict[tuple[str | None, ...], dict[str, Operation]] = {}  # by segments, with None for a name
        for route in [route for router in _ROUTERS for route in router.routes if isinstance(route, APIRoute)]:
            segments = tuple(None if part.startswith("{") else part for part in route.path.split("/"))
            self._operations.setdefault(segments, {}).update(dict.fromkeys(route.methods or (), Operation(route)))

    async def handle(self, path: str, scope: Scope, receive: Receive, send: Send) -> None:
        segments, method = _segments(path, scope), scope["method"]
        method = "GET" if method == "HEAD" else method  # the server leaves the body out
        fixed = self._operations.get(segments, {})
        name = () if method in fixed else segments[_NAME_AT : _NAME_AT + 1]
        named = self._operations.get((*segments[:_NAME_AT], None, *segments[_NAME_AT + 1 :]), {}) if any(name) else {}
        if operation := fixed.get(method) or named.get(method):
            scope[ROUTE] = operation.path
            response = await operation.answer(Request(self._app, scope, receive), *name)
            return await response(scope, receive, send)
        if allowed := ", ".join(fixed or named):
            raise Refusal(405, f"This path takes only {allowed}.", {"allow": allowed})
        raise Refusal(404, f"There is nothing at {path!r:.200}. See /api/openapi.json.")


def _segments(path: str, scope: Scope) -> tuple[str, ...]:
    """A name with a "/" in it, sent as %2F, stays one segment."""
    raw = (scope.get("raw_path") or b"").decode("latin-1").partition("?")[0].split("/")
    segments: list[str] = []
    length = 0
    while raw and length < len(path):  # from the end, as the mount point comes first
        segments.append(unquote(raw.pop()))
        length += len(segments[-1]) + 1
    segments = ["", *reversed(segments)]
    return tuple(segments if "/".join(segments) == path else path.split("/"))


@_own.get("/api/openapi.json")
def _get_document(request: Request) -> Response:
    """There is no Swagger page, as that comes from a CDN."""
    return Json(_document() | {"servers": [{"url": request.root or "/"}]})


@functools.cache
def _document() -> dict[str, Any]:
    api = FastAPI(title="Stoker", version=version("stoker"), description=_DESCRIPTION)
    for router in _ROUTERS:
        api.include_router(router)
    document = api.openapi()
    document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    return document | {"security": [{"token": []}, {}]}
