"""The four paths that a worker and a web server both answer."""

import asyncio
from typing import NamedTuple
lazy from concurrent.futures import Future

import msgspec

from stoker.threads import on_thread
lazy from stoker.app import App
lazy from stoker.observe.health import Probe

_PROBES: dict[str, Probe | None] = {"/health": None, "/health/live": "live", "/health/ready": "ready"}
PATHS = frozenset([*_PROBES, "/metrics"])


class Answer(NamedTuple):
    status: int
    body: bytes
    content_type: str = "text/plain; charset=utf-8"

    def headers(self) -> list[tuple[bytes, bytes]]:
        return [
            (b"content-type", self.content_type.encode()),
            (b"content-length", b"%d" % len(self.body)),
            (b"cache-control", b"no-store"),
            (b"x-content-type-options", b"nosniff"),
            *([(b"allow", b"GET, HEAD")] if self.status == 405 else []),
        ]


def refusal(method: str, path: str) -> Answer | None:
    if path not in PATHS:
        return Answer(404, b"The paths here are /health, /health/live, /health/ready and /metrics.\n")
    return None if method in ("GET", "HEAD") else Answer(405, b"Only GET and HEAD are answered here.\n")


class Endpoints:
    def __init__(self, app: App) -> None:
        self._app = app
        self._rendering: Future[str] | None = None

    async def answer(self, path: str) -> Answer:
        if path in _PROBES:
            report = await self._app.health.areport(_PROBES[path])
            return Answer(
                200 if report["status"] == "healthy" else 503, msgspec.json.encode(report), "application/json"
            )
        # Scrapes that come together share one thread, and none of those that the app's own calls need.
        if self._rendering is None or self._rendering.done():
            self._rendering = on_thread("metrics", self._app.metrics.render)
        text = await asyncio.wrap_future(self._rendering)
        return Answer(200, text.encode(), "text/plain; version=0.0.4; charset=utf-8")
