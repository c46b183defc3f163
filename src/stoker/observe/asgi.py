"""Health and metrics for any ASGI server. It imports no framework."""

from collections.abc import Awaitable, Mapping
from time import perf_counter

from stoker import checks
from stoker.asgi import AsgiApp, Message, Receive, Send, below_root
from stoker.errors import ConfigError
from stoker.observe.endpoints import PATHS, Endpoints, refusal
from stoker.observe.metrics import Metrics
lazy from stoker.app import App

ROUTE = "stoker.route"  # in a scope: the template of its route
TIMED = "stoker.timed"  # in a scope that the middleware times already
UNMATCHED = "(unmatched)"
_DEEPEST_PREFIX = 16


class HealthApp:
    """Answers /health, /health/live, /health/ready and /metrics, to anyone. All else goes to `app`, if there is one."""

    def __init__(self, app: AsgiApp | None = None, *, stoker: App) -> None:
        if not isinstance(getattr(stoker, "metrics", None), Metrics):
            raise ConfigError(f"HealthApp: stoker should be a Stoker App, got {checks.shown(stoker)}.")
        self.app, self._endpoints = app, Endpoints(stoker)

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        path = below_root(scope).removesuffix("/") if scope["type"] == "http" else ""
        if path not in PATHS and self.app is not None:
            await self.app(scope, receive, send)
        elif scope["type"] == "http":
            if path in PATHS:
                scope[ROUTE] = path
            answer = refusal(scope["method"], path) or await self._endpoints.answer(path)
            await send({"type": "http.response.start", "status": answer.status, "headers": answer.headers()})
            await send({"type": "http.response.body", "body": b"" if scope["method"] == "HEAD" else answer.body})
        elif scope["type"] == "lifespan":
            for stage in ("startup", "shutdown"):
                await receive()
                await send({"type": f"lifespan.{stage}.complete"})
        else:
            await send({"type": "websocket.close"})


class MetricsMiddleware:
    """Times each request until its response has been sent, by the template of its route.

    Starlette and FastAPI leave their route in the scope. Any other app can put a template in `scope["stoker.route"]`.
    """

    def __init__(self, app: AsgiApp, *, metrics: Metrics) -> None:
        if not isinstance(metrics, Metrics):
            raise ConfigError(f"MetricsMiddleware: metrics should be an App's metrics, got {checks.shown(metrics)}.")
        self.app, self._metrics = app, metrics

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or TIMED in scope:
            return await self.app(scope, receive, send)
        status, ended, scope[TIMED] = 500, 0.0, True

        def watch(message: Message) -> Awaitable[None]:
            nonlocal status, ended
            if message["type"] == "http.response.start":
                status = message["status"]
            elif not message.get("more_body"):
                ended = perf_counter()  # background tasks come after this
            return send(message)

        began = perf_counter()
        try:
            return await self.app(scope, receive, watch)
        finally:
            self._metrics.request(scope["method"], route_of(scope), status, (ended or perf_counter()) - began)


def route_of(scope: Message) -> str:
    if named := scope.get(ROUTE):
        return str(named)
    route = scope.get("route")
    template, pattern = getattr(route, "path_format", None), getattr(route, "path_regex", None)
    if template is None or pattern is None:
        return UNMATCHED
    # A route knows only its own part of the path. What comes before is that of mounts and included routers.
    path, start = scope["path"], 0
    for _ in range(_DEEPEST_PREFIX):
        if pattern.match(path[start:]):
            prefix = _prefix(path[:start], scope.get("path_params", {}), pattern.groupindex) if start else ""
            return f"{prefix}{template}"
        if (start := path.find("/", start + 1)) < 0:
            start = len(path)
    return f"/*{template}"


def _prefix(text: str, parameters: Mapping[str, object], of_route: Mapping[str, int]) -> str:
    parts = text.split("/")
    for name, value in parameters.items():
        if name not in of_route:
            if parts.count(str(value)) != 1:  # nothing that a client chose may stay
                return "/*"
            parts[parts.index(str(value))] = f"{{{name}}}"
    return "/".join(parts)
