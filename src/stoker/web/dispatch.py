"""The ASGI application. It finds the part that a path belongs to, asks `Access`, and hands the request over.

Every push and pop passes through here, so there is no framework and no middleware on the way.
"""

from collections.abc import Awaitable
from time import perf_counter
from urllib.parse import quote

from starlette.responses import RedirectResponse, Response
from starlette.types import Message, Receive, Scope, Send

from stoker.asgi import below_root
from stoker.observe.asgi import ROUTE, TIMED, UNMATCHED
from stoker.observe.endpoints import PATHS, Endpoints
from stoker.web.access import Access, Area, Headers
from stoker.web.dashboard import routes as pages
from stoker.web.dashboard.site import Dashboard
from stoker.web.replies import NO_STORE, Refusal
from stoker.web.rest import RestApi
from stoker.web.tqserver import TqServer, route_for
lazy from stoker.app import App

_SAFE_METHODS = ("GET", "HEAD", "OPTIONS")


class _Reply:
    """A `send` that forbids caching, and notes the status."""

    def __init__(self, send: Send) -> None:
        self._send, self.status = send, 0

    def __call__(self, message: Message) -> Awaitable[None]:
        if not self.status:
            self.status = message["status"]
            message = {**message, "headers": [*message.get("headers", ()), NO_STORE]}
        return self._send(message)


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
        status, began = 500, perf_counter()
        path = below_root(scope) if scope.get("root_path") else scope["path"]
        headers = dict(scope["headers"])
        try:
            if (route := route_for(path)) is None:
                status = await self._other(path, scope, headers, receive, _Reply(send))
                return None
            scope[ROUTE] = route.template
            if refusal := await self._admit("messages", scope, headers, route.action != "length"):
                reply = _Reply(send)
                await (refusal.as_string() if isinstance(refusal, Refusal) else refusal)(scope, receive, reply)
                status = reply.status
            else:
                status = await self._messages.handle(route, scope, headers, receive, send)
        finally:
            if TIMED not in scope:  # by the application around us
                self._app.metrics.request(scope["method"], scope.get(ROUTE, UNMATCHED), status, perf_counter() - began)

    async def _admit(self, area: Area, scope: Scope, headers: Headers, changes: bool) -> Refusal | Response | None:
        """The answer to a request that may not go on."""
        access = self._access
        try:
            no = None if access.admits_address(area, scope, headers) else await access.identify(area, scope, headers)
            no = no or access.refuse_use(area, headers, changes=changes)
            if no is None and not self._is_started:  # a mounted application hears nothing of the lifespan
                await self.start()
            return no
        except Exception as error:
            return Refusal.of(error, self._app.logger)

    async def _other(self, path: str, scope: Scope, headers: Headers, receive: Receive, reply: _Reply) -> int:
        answer = None
        try:
            if path in pages.PATHS:  # it asks `Access` itself, as it has sessions and a sign-in page
                scope[ROUTE] = path or "/"
                await self._dashboard.handle(path, scope, receive, reply)
            else:
                area: Area = "probes" if path in PATHS else "management"
                if (answer := await self._admit(area, scope, headers, scope["method"] not in _SAFE_METHODS)) is None:
                    await (self._probes if area == "probes" else self._management)(path, scope, receive, reply)
        except Exception as error:
            if reply.status:
                raise
            answer = Refusal.of(error, self._app.logger)
        if answer is not None:
            await (answer.as_object() if isinstance(answer, Refusal) else answer)(scope, receive, reply)
        return reply.status or 500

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


def _nothing_at(path: str) -> Refusal:
    return Refusal(404, f"There is nothing at {path!r:.200}.")
