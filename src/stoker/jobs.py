"""`app.jobs`: looking at stored jobs, and changing many at once."""

import time
from collections.abc import Iterable, Sequence
from typing import Any, Unpack, get_args

from msgspec.structs import replace

from stoker import checks
from stoker.engine import moves
from stoker.engine.formats import first_id_at, is_id
from stoker.engine.settle import Decide, Settled, decide_and_settle
from stoker.errors import ConfigError, InvalidArguments
from stoker.events import event_of
from stoker.job import STATUSES, Job
from stoker.loops import run_to_end
from stoker.search import Filters, Search, cursor_at, order_for, position_of, search_for, several
from stoker.stores.clock import SECOND
from stoker.stores.rows import FAILED, LIVE, Order, Row, SumField, Tally, tally_rows
from stoker.twins import twin
lazy from stoker.app import App

_SEARCH_BUDGET = 0.15
GROUPS = ("queue", "status", "name", "priority", "attempt")


class Page(list[Job[Any]]):
    """Jobs from a query. While `next_cursor` is not None there may be more, even after a short page."""

    next_cursor: str | None = None


class Jobs:
    def __init__(self, app: App) -> None:
        self._app = app

    def get(self, id: str) -> Job[Any] | None:
        if not isinstance(id, str):
            raise InvalidArguments(f"A job's id should be a str, got {checks.shown(id)}.")
        row = self._app.store.get([id]).get(id) if is_id(id) else None
        if row is None or row.status != FAILED:
            self._app.settings.need_jobs("Looking up a job that has not failed")
        return None if row is None else Job(self._app, row)

    aget = twin(get)

    def query(
        self,
        *,
        sort: str = "-created_at",
        limit: int = 50,
        cursor: str | None = None,
        **filters: Unpack[Filters],
    ) -> Page:
        """A page of jobs. A search by argument or by end stops when its time is up, and gives a cursor to go on."""
        search, order = search_for(filters, also=("sort", "limit", "cursor")), order_for(sort)
        checks.whole("limit", limit)
        after = None if cursor is None else position_of(order, cursor)
        deadline = time.monotonic() + _SEARCH_BUDGET
        found: list[Row] = []
        last = None
        for rows in search.candidates(self._app.store, order, after, first=min(limit + 1, 200)):
            found += search.narrow(rows)
            if len(found) > limit:
                last = found[limit - 1]
                break
            if search.tests and rows and time.monotonic() > deadline:
                last = rows[-1]
                break
        page = Page(Job(self._app, row) for row in found[:limit])
        page.next_cursor = None if last is None else cursor_at(order, last)
        return page

    aquery = twin(query)

    def aggregate(
        self, by: str | Iterable[str] = (), *, avg: str | Iterable[str] = (), **filters: Unpack[Filters]
    ) -> list[dict[str, Any]]:
        """One dict per group, with the fields of `by`, "count", and "avg_<field>" for each field of `avg`."""
        search = search_for(filters, also=("by", "avg"))
        groups = several("a field to group by", by, lambda what, field: checks.one_of(what, field, GROUPS)) or []
        sums = several("a field to average", avg, lambda what, f: checks.one_of(what, f, get_args(SumField))) or []
        return [
            {
                field: STATUSES[value] if field == "status" else value
                for field, value in zip(groups, t.group, strict=True)
            }
            | {"count": t.count}
            | {f"avg_{field}": total / t.count for field, total in zip(sums, t.sums, strict=True)}
            for t in sorted(self._tally(search, groups, sums), key=lambda t: t.group)
        ]

    aaggregate = twin(aggregate)

    def _tally(self, search: Search, groups: list[Any], sums: list[Any]) -> list[Tally]:
        if not search.tests:
            return self._app.store.tally(search.where, groups, sums)
        batches = search.candidates(self._app.store, Order("finished_at", descending=True) if search.ended else Order())
        return tally_rows(map(search.narrow, batches), groups, sums)

    def retry(self, **filters: Unpack[Filters]) -> int:
        """Run the matching failed jobs afresh, or those of the statuses given. Says how many."""
        search = _required("retry", filters)
        if filters.get("status") is None:  # a filter by end has filled in every finished status
            search.where = replace(search.where, statuses=[FAILED])
        return self.change(search, moves.retried)

    aretry = twin(retry)

    def cancel(self, **filters: Unpack[Filters]) -> int:
        """Cancel the matching jobs that have not ended. Says how many."""
        return self.change(_required("cancel", filters), moves.cancelled, LIVE)

    acancel = twin(cancel)

    def delete(self, **filters: Unpack[Filters]) -> int:
        """Delete the matching jobs. Says how many."""
        return self.change(_required("delete", filters), moves.deleted)

    adelete = twin(delete)

    def change(self, search: Search, decide: Decide, statuses: Sequence[int] | None = None) -> int:
        store, where = self._app.store, search.where
        # Leave out what is enqueued from now on, or a busy producer could keep us going for ever.
        newest = first_id_at(store.clock.now() + SECOND)
        where = replace(
            where,
            statuses=statuses if where.statuses is None else where.statuses,
            id_below=min(newest, where.id_below or newest),
        )
        decide = replace(search, where=where).only_matching(decide)
        return sum(len(self.settle(search.narrow(rows), decide).applied) for rows in store.find(where, Order()))

    def settle(self, rows: Sequence[Row], decide: Decide) -> Settled:
        app = self._app
        settled = decide_and_settle(app.store, rows, lambda row, now: app.retaining(decide(row, now)))
        # No worker will see these, so their events are raised here.
        for move in settled.moves if app.events.listeners else ():
            if move.new.status != move.old.status and (event := event_of(move)):
                app.emit(event, move.new, run_to_end)
        return settled


def _required(action: str, filters: Filters) -> Search:
    search = search_for(filters)
    if all(value is None or value == {} for value in filters.values()):
        raise ConfigError(
            f"app.jobs.{action}() needs a filter, such as queue= or status=, so that it hits no job by mistake."
        )
    return search
