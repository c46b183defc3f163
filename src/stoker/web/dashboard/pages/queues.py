"""The overview, and queues."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from starlette.responses import Response

from stoker import checks
from stoker.engine.records import live_workers
from stoker.limits import Limits
from stoker.observe import history
from stoker.shown import ShownJob
from stoker.summaries import limited_queues, paused_queues
from stoker.web.dashboard.charts import Series
from stoker.web.dashboard.pages.fields import choice, whole_number
from stoker.web.dashboard.visit import Visit

_SPANS = {"hour": history.HOUR, "day": history.DAY}
_ON_OVERVIEW, _ON_PAGE = 12, 50


class QueueLine(NamedTuple):
    name: str
    counts: Mapping[str, int] | None
    due_since: int
    is_paused: bool
    workers: int | None  # None where they cannot be listed
    series: Series | None
    limits: Limits | None


class Survey:
    """All that is known of the queues, as far as this store can tell."""

    def __init__(self, visit: Visit) -> None:
        app, store = visit.app, visit.app.store
        self._visit = visit
        self.period = checks.one_of("a period", visit.query.get("period") or "hour", _SPANS)
        self.has_records = app.settings.keeps_records
        self.workers = live_workers(store) if self.has_records else []
        self._served = Counter(queue for worker in self.workers for queue in worker.queues)
        self._paused = paused_queues(app)
        self._buckets = history.read(store, _SPANS[self.period]) if self.has_records else {}
        self.census = visit.census()
        self.names = sorted(
            {*app.declared_queues, *self._served, *self._paused, *(self.census.counts if self.census else ())}.union(
                *(bucket.queues for bucket in self._buckets.values())
            )
        )

    def series(self, queue: str = "") -> Series | None:
        return Series(_SPANS[self.period], self._buckets, queue) if self._buckets else None

    def busiest(self, count: int) -> list[str]:
        def weight(name: str) -> int:
            counts = self.census.of(name) if self.census else Counter[str]()
            return counts["waiting"] + counts["active"] + counts["failed"]

        return sorted(sorted(self.names, key=weight, reverse=True)[:count])

    def lines(self, names: list[str]) -> list[QueueLine]:
        census, limits = self.census, limited_queues(self._visit.app, names)
        return [
            QueueLine(
                name,
                census.of(name) if census else None,
                census.due_since.get(name, 0) if census else 0,
                name in self._paused,
                self._served[name] if self.has_records else None,
                self.series(name),
                limits.get(name),
            )
            for name in names
        ]


def overview(visit: Visit) -> Response:
    survey = Survey(visit)
    # On Pub/Sub, to look at the failed jobs is to pull them all.
    failures = visit.failures() if visit.app.settings.keeps_jobs else None
    groups = [(group, ShownJob(visit.app, group.latest)) for group in failures.groups[:4]] if failures else []
    lines = survey.lines(survey.busiest(_ON_OVERVIEW))
    return visit.page("overview", survey=survey, lines=lines, failures=failures, groups=groups)


def listing(visit: Visit) -> Response:
    survey = Survey(visit)
    names = [name for name in survey.names if name > visit.query.get("after", "")]
    return visit.page("queues", survey=survey, lines=survey.lines(names[:_ON_PAGE]), has_more=len(names) > _ON_PAGE)


def detail(visit: Visit) -> Response:
    name, survey = visit.app.any_queue(visit.query.get("name", "")).name, Survey(visit)
    return visit.page("queue", survey=survey, line=survey.lines([name])[0])


def act(visit: Visit) -> Response:
    queue = visit.app.any_queue(visit.form.get("name", ""))
    action = choice(visit, actions := {"pause": queue.pause, "resume": queue.resume})
    actions[action]()
    return visit.back(action)


def set_limits(visit: Visit) -> Response:
    """A field that is left empty goes back to what is declared."""
    queue = visit.app.any_queue(visit.form.get("name", ""))
    concurrency, rate = whole_number(visit, "concurrency"), visit.form.get("rate", "").strip() or None
    if concurrency is not None or rate is not None:
        queue.set_limits(concurrency=concurrency, rate=rate)
    if concurrency is None:
        queue.clear_limits("concurrency")
    if rate is None:
        queue.clear_limits("rate")
    return visit.back("limits")
