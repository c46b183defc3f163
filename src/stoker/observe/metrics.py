"""`app.metrics`."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from stoker.app import App


class Metrics:
    def __init__(self, app: App, statsd: str | None) -> None:
        self._app, self._statsd = app, statsd

    def close(self) -> None:
        """Send what is buffered."""
