"""Filtering, sorting and paging schedules."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime
from functools import partial
from itertools import groupby, islice
from typing import Any, TypedDict, get_args
lazy import base64

import msgspec

from stoker import checks
from stoker.codec import UNREADABLE, as_json_value
from stoker.engine.ticks import SCHEDULES
from stoker.errors import ConfigError
from stoker.schedules.schedule import Schedule, ScheduleStatus
from stoker.search import several
from stoker.stores.contract import Store

_SORTS = ("name", "next_run", "last_run", "created_at")

Test = Callable[[Schedule], bool]
Position = tuple[bool, int, str]


class ScheduleFilters(TypedDict, total=False):
    enabled: bool | None
    declared: bool | None
    status: str | Iterable[str] | None
    task: str | Iterable[str] | None
    metadata: Mapping[str, Any] | None
    last_run_after: datetime | None
    last_run_before: datetime | None
    next_run_after: datetime | None
    next_run_before: datetime | None


class SchedulePage(list[Schedule]):
    """Schedules from a query. While `next_cursor` is not None there are more."""

    next_cursor: str | None = None


def _test(name: str, value: Any) -> Test:
    if name in ("enabled", "declared"):
        checks.flag(name, value)
        return lambda schedule: getattr(schedule, name) is value
    if name in ("status", "task"):
        is_status = partial(checks.one_of, known=get_args(ScheduleStatus))
        among = several("a status", value, is_status) if name == "status" else several(name, value, checks.name)
        return lambda schedule: getattr(schedule, name) in (among or ())
    if name == "metadata":
        if not isinstance(value, Mapping):
            raise ConfigError(f"metadata should be a dict, got {checks.shown(value)}.")
        wanted = as_json_value(name, dict(value)).items()
        return lambda schedule: bool(wanted <= schedule.metadata.items())
    checks.instant(name, value)
    field, _, side = name.rpartition("_")
    return lambda s: (at := getattr(s, field)) is not None and bool(at > value if side == "after" else at < value)


def _stored_names(store: Store, after: str, batch: int) -> Iterator[str]:
    key = SCHEDULES + after.partition("\0")[0]  # no name holds a NUL, and some stores refuse one
    while True:
        listed = store.listing(SCHEDULES, key, batch)
        yield from [each.key.removeprefix(SCHEDULES) for each in listed]
        if len(listed) < batch:
            return
        key = listed[-1].key


class Query:
    """A schedule that has no time to sort by comes last in either direction, and equal times go by name."""

    def __init__(self, sort: str, limit: int, cursor: str | None, filters: Mapping[str, Any]) -> None:
        for name in filters:
            checks.one_of("a filter", name, (*ScheduleFilters.__annotations__, "sort", "limit", "cursor"))
        self._tests = [_test(name, value) for name, value in filters.items() if value is not None]
        field = sort.removeprefix("-") if isinstance(sort, str) else sort
        self._sort, self._field = sort, checks.one_of("a field to sort by", field, _SORTS)
        self._limit = checks.whole("limit", limit)
        self._after = None if cursor is None else self._read_cursor(cursor)
        self.is_by_name = self._field == "name"
        self.batch = min(max(self._limit + 1, 64), 500)  # how many to read at a time

    def _read_cursor(self, cursor: str) -> Position:
        try:
            sort, position = msgspec.json.decode(base64.urlsafe_b64decode(cursor + "=="), type=tuple[str, Position])
            if sort == self._sort:
                return position
        except (TypeError, *UNREADABLE):
            pass
        raise ConfigError(f"The cursor {checks.shown(cursor)} is not from a query with this sort.")

    def _position(self, schedule: Schedule) -> Position:
        if self._field == "name" or (at := getattr(schedule, self._field)) is None:
            return True, 0, schedule.name
        return False, checks.instant("", at) * (-1 if self._sort.startswith("-") else 1), schedule.name

    def names(self, store: Store, declared: Iterable[str]) -> Iterator[str]:
        """For a sort by name: those beyond the cursor, in order."""
        after = self._after[2] if self._after else ""
        if self._sort == "-name":  # stores list only forwards
            names = {*declared, *_stored_names(store, "", 1000)}
            return iter(sorted([name for name in names if not after or name < after], reverse=True))
        merged = heapq.merge(sorted(declared), _stored_names(store, after, self.batch))
        return (name for name, _ in groupby(merged) if name > after)

    def page(self, schedules: Iterable[Schedule]) -> SchedulePage:
        """For a sort by name, they must come in the order of `names`."""
        is_backwards, after = self._sort == "-name", self._after
        passing = (each for each in schedules if all(test(each) for test in self._tests))
        found = {self._position(each): each for each in islice(passing, self._limit + 1 if self.is_by_name else None)}
        ahead = [at for at in found if after is None or (at < after if is_backwards else at > after)]
        chosen = heapq.nlargest(self._limit, ahead) if is_backwards else heapq.nsmallest(self._limit, ahead)
        page = SchedulePage(found[position] for position in chosen)
        if len(ahead) > len(chosen):
            raw = msgspec.json.encode([self._sort, chosen[-1]])
            page.next_cursor = base64.urlsafe_b64encode(raw).decode().rstrip("=")
        return page
