"""The REST API."""

from __future__ import annotations

from typing import TYPE_CHECKING

from starlette.types import Receive, Scope, Send

from stoker.web.replies import Refusal

if TYPE_CHECKING:
    from stoker.app import App


class RestApi:
    def __init__(self, app: App) -> None:
        self._app = app

    async def handle(self, path: str, scope: Scope, receive: Receive, send: Send) -> None:
        raise Refusal(404, f"There is nothing at {path!r:.200}.")
