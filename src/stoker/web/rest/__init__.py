"""The REST API. Each of jobs, queues, workers and schedules has a router; the other modules serve them.

routing      what every operation shares
bodies       reading a request's JSON within limits
parameters   filter[...], sort and page[...]
shapes       requests and replies, as the OpenAPI document shows them
"""

from __future__ import annotations

from importlib.metadata import version
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote

from fastapi import FastAPI
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import compile_path
from starlette.types import Receive, Scope, Send

from stoker.observe.asgi import ROUTE, route_of
from stoker.web.replies import Json, Refusal
from stoker.web.rest import jobs, queues, schedules, workers

if TYPE_CHECKING:
    from stoker.app import App

_DESCRIPTION = "Jobs, queues, workers and schedules. Durations are seconds, and times are RFC 3339 with an offset."


class RestApi:
    def __init__(self, app: App) -> None:
        # No Swagger page, as that comes from a CDN.
        self._api = FastAPI(
            title="Stoker",
            version=version("stoker"),
            description=_DESCRIPTION,
            openapi_url=None,
            redirect_slashes=False,
        )
        self._api.state.app = app
        for part in (jobs, queues, workers, schedules):
            self._api.include_router(part.router)
        self._api.add_route("/api/openapi.json", self._document)
        for status in (404, 405):
            self._api.add_exception_handler(status, self._unrouted)

    async def handle(self, path: str, scope: Scope, receive: Receive, send: Send) -> None:
        inner = {**scope, "path": _escaped(path, scope), "root_path": "", "stoker.root": scope.get("root_path", "")}
        await self._api(inner, receive, send)
        scope[ROUTE] = route_of(inner)

    async def _document(self, request: Request) -> Response:
        document = self._api.openapi()
        schemes = {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}}
        return Json(
            {
                **document,
                "servers": [{"url": quote(request.scope["stoker.root"]) or "/"}],
                "components": document["components"] | schemes,
                "security": [{"token": []}, {}],
            }
        )

    async def _unrouted(self, request: Request, error: Exception) -> Response:
        # Starlette would allow only the methods of the first route that has this path.
        path, paths = request.scope["path"], {"/api/openapi.json": ["get"], **self._api.openapi()["paths"]}
        for template, methods in paths.items():
            if compile_path(template)[0].match(path):
                allowed = ", ".join(methods).upper()
                return Refusal(405, f"This path takes only {allowed}.", {"allow": allowed}).as_object()
        return Refusal(404, f"There is nothing at {unquote(path)!r:.200}. See /api/openapi.json.").as_object()


def _escaped(path: str, scope: Scope) -> str:
    """The path with each segment escaped again, so that a name with a "/" in it, sent as %2F, stays one segment."""
    raw = (scope.get("raw_path") or b"").decode("latin-1").partition("?")[0].split("/")
    segments: list[str] = []
    length = 0
    while raw and length < len(path):  # from the end, as the mount point comes first
        segments.append(unquote(raw.pop()))
        length += len(segments[-1]) + 1
    segments = ["", *reversed(segments)]
    return "/".join(quote(part, safe="") for part in (segments if "/".join(segments) == path else path.split("/")))
