"""The ASGI application. It finds the part that a path belongs to, asks `Access`, and hands the request over.

Every push and pop passes through here, so there is no framework and no middleware on the way.
"""

from __future__ import annotations

from collections.abc import Awaitable
from time import perf_counter
from typing import TYPE_CHECKING
from urllib.parse import quote

from starlette.responses import RedirectResponse, Response
from starlette.types import Message, Receive, Scope, Send

from stoker.observe.asgi import ROUTE, TIMED, UNMATCHED
from stoker.observe.endpoints import PATHS, Endpoints
from stoker.web.access import Access, Area
from stoker.web.dashboard import routes as pages
from stoker.web.dashboard.site import Dashboard
from stoker.web.replies import Refusal
from stoker.web.rest import RestApi
from stoker.web.tqserver import TqServer, route_for

if TYPE_CHECKING:
    from stoker.app import App

_SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
_NO_STORE = (b"cache-control", b"no-store")


class Server:
    def __init__(self, app: App, access: Access, notify: str | None = None) -> None:
        self._app, self._access = app, access
        self._messages = TqServer(app, notify)
        self._rest = RestApi(app)
        self._dashboard = Dashboard(app, access)
        self._endpoints = Endpoints(app)
        self._is_started = False

    async def start(self) -> None:
        if not self._is_started:
            self._is_started = True
            self._app.metrics.timed(self._app.store)
            await self._messages.start()

    async def stop(self) -> None:
        if self._is_started:
            await self._messages.stop()
            self._is_started = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._not_http(scope, receive, send)
        status, began = 0, perf_counter()

        def send_uncached(message: Message) -> Awaitable[None]:
            nonlocal status
            if not status:
                status = message["status"]
                message = {**message, "headers": [*message.get("headers", ()), _NO_STORE]}
            return send(message)

        path = _below_root(scope) if scope.get("root_path") else scope["path"]
        route = route_for(path)
        area: Area
        if route is not None:
            area, changes = "messages", route.action != "length"
            template = f"/{route.action}/{{key}}" if route.key else f"/{route.action}"
            scope[ROUTE] = f"/queues/{{queue}}{template}" if path.startswith("/queues/") else template
        else:
            area, changes = "probes" if path in PATHS else "management", scope["method"] not in _SAFE_METHODS
        access, headers = self._access, dict(scope["headers"])
        answer = None
        try:
            if route is None and path in pages.PATHS:  # it asks `Access` itself, as it has sessions and a sign-in page
                scope[ROUTE] = path or "/"
                return await self._dashboard.handle(path, scope, receive, send_uncached)
            answer = (
                None if access.admits_address(area, scope, headers) else await access.identify(area, scope, headers)
            )
            answer = answer or access.refuse_use(area, headers, changes=changes)
            if answer is None:
                if not self._is_started:  # a mounted application hears nothing of the lifespan
                    await self.start()
                if route is not None:
                    return await self._messages.handle(route, scope, receive, send_uncached)
                part = self._probes if area == "probes" else self._management
                return await part(path, scope, receive, send_uncached)
        except Exception as error:
            if status:
                raise
            answer = Refusal.of(error, self._app.logger)
        finally:
            if TIMED not in scope:  # by the application around us
                code = status or getattr(answer, "status", None) or getattr(answer, "status_code", 500)
                self._app.metrics.request(scope["method"], scope.get(ROUTE, UNMATCHED), code, perf_counter() - began)
        if isinstance(answer, Refusal):
            answer = answer.as_string() if area == "messages" else answer.as_object()
        return await answer(scope, receive, send_uncached)

    async def _probes(self, path: str, scope: Scope, receive: Receive, send: Send) -> None:
        scope[ROUTE] = path
        if scope["method"] not in ("GET", "HEAD"):
            raise Refusal(405, "This path takes only GET, HEAD.", {"allow": "GET, HEAD"})
        answer = await self._endpoints.answer(path)
        await Response(answer.body, answer.status, media_type=answer.content_type)(scope, receive, send)

    async def _management(self, path: str, scope: Scope, receive: Receive, send: Send) -> None:
        if path.startswith("/api/") and path != "/api/":
            await self._rest.handle(path, scope, receive, send)
        elif path in ("/api", "/api/"):
            root = quote(scope.get("root_path", "").rstrip("/"))
            await RedirectResponse(f"{root}/api/openapi.json")(scope, receive, send)
        else:
            raise _nothing_at(path)

    async def _not_http(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        elif scope["type"] == "lifespan":
            for act in (self.start, self.stop):
                event = await receive()
                await act()
                await send({"type": f"{event['type']}.complete"})


def _below_root(scope: Scope) -> str:
    """Some servers and frameworks leave the mount point in the path, and some take it off."""
    path: str = scope["path"]
    root = scope["root_path"].rstrip("/")
    return path[len(root) :] if f"{path}/".startswith(f"{root}/") else path


def _nothing_at(path: str) -> Refusal:
    return Refusal(404, f"There is nothing at {path!r:.200}.")
