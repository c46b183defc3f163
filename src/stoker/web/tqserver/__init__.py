"""The TQServer protocol, as bare ASGI."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from stoker.app import App

_PLAIN = ("push", "pop", "tpop", "length", "commitAll", "rollbackAll", "clearAll")


class Route(NamedTuple):
    queue: str
    action: str
    key: str = ""


def route_for(path: str) -> Route | None:
    queue, parts = "messages", path.split("/")[1:]
    if len(parts) > 2 and parts[0] == "queues":
        queue, parts = parts[1], parts[2:]
    if (len(parts) == 1 and parts[0] in _PLAIN) or (len(parts) == 2 and parts[0] in ("commit", "rollback")):
        return Route(queue, *parts)
    return None


class TqServer:
    def __init__(self, app: App, notify: str | None = None) -> None:
        self._app = app

    async def start(self) -> None: ...

    async def stop(self) -> None: ...

    async def handle(self, route: Route, scope: Any, receive: Any, send: Any) -> None:
        await send({"type": "http.response.start", "status": 501, "headers": []})
        await send({"type": "http.response.body"})
