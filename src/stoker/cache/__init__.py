"""`app.cache`."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from stoker.app import App


class Cache:
    def __init__(self, app: App, url: str | None) -> None:
        self._app, self._url = app, url

    def close(self) -> None:
        """Close idle connections."""
