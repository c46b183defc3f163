"""One request, as a page sees it."""

import functools
import time
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, urlencode

import jinja2
from starlette.responses import HTMLResponse, RedirectResponse, Response

from stoker.stores.contract import Store
from stoker.web.dashboard import wording
from stoker.web.dashboard.census import Census, Failures, group_failures, take_census
from stoker.web.dashboard.finding import Hunts
from stoker.web.dashboard.memo import Memo
lazy from stoker.app import App

_PATIENCE = 0.08  # of a page, with all that it reads in the background


@functools.cache
def templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("stoker.web.dashboard"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        auto_reload=False,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update({function.__name__: function for function in wording.FILTERS})
    return environment


def pairs_in(encoded: str) -> dict[str, str]:
    return dict(parse_qsl(encoded, keep_blank_values=True))


@dataclass
class Visit:
    app: App
    memo: Memo
    hunts: Hunts
    root: str
    path: str  # of the page. For an action, of the page that its form was on.
    query: Mapping[str, str]
    form_token: str
    read_only: bool
    has_session: bool
    is_admitted: bool = False
    form: Mapping[str, str] = field(default_factory=dict)
    problem: str = ""  # why the form was refused
    is_partial: bool = False  # something is still being read, so the page should come again soon
    began: float = field(default_factory=time.monotonic)

    @property
    def now(self) -> int:
        return self.app.store.clock.estimate()

    # Links.

    def url(self, path: str, /, **query: object) -> str:
        given = urlencode({name: value for name, value in query.items() if value})
        return f"{self.root}{path}?{given}" if given else self.root + path

    def here(self, /, **changes: object) -> str:
        kept = {name: value for name, value in self.query.items() if name != "done"}
        return self.url(self.path, **kept | changes)

    # Slow readings.

    @property
    def patience(self) -> float:
        return max(self.began + _PATIENCE - time.monotonic(), 0)

    def recall[T](self, key: Hashable, read: Callable[[Store], T], *, newest: bool = False) -> T | None:
        """With `newest`, an old reading only stands in until the page comes again."""
        store = self.app.store
        value, is_renewing = self.memo.get((store, key), lambda: read(store), self.patience)
        self.is_partial |= value is None or (newest and is_renewing)
        return value

    def census(self) -> Census | None:
        return self.recall("census", take_census) if self.app.settings.keeps_jobs else None

    def failures(self, *, newest: bool = False) -> Failures | None:
        return self.recall("failures", group_failures, newest=newest)

    # Answers.

    def page(self, template: str, status: int = 200, /, **values: Any) -> Response:
        html = templates().get_template(f"{template}.html").render(visit=self, **values)
        return HTMLResponse(html.encode(errors="backslashreplace"), status)

    def redirect(self, path: str, **query: object) -> Response:
        return RedirectResponse(self.url(path, **query), 303)

    def back(self, done: str = "") -> Response:
        """To the page that the form was on. `done` is a key of the notices in base.html."""
        return RedirectResponse(self.here(done=done), 303)
