"""`app.health`."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from stoker.app import App


class Health:
    def __init__(self, app: App) -> None:
        self._app = app
