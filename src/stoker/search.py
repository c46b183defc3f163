"""Checking the filters and cursors of a search, and matching rows by argument."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, Literal, TypedDict
lazy import base64

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from stoker import checks
from stoker.codec import UNREADABLE, as_json_value
from stoker.engine.formats import first_id_at, is_id
from stoker.engine.settle import Decide
from stoker.errors import ConfigError, InvalidArguments
from stoker.job import STATUSES
from stoker.stores.contract import Store
from stoker.stores.rows import FINISHED, Filter, Order, Position, Row, SortField

Kind = Literal["job", "message"]

_NEVER = 2**62

SORTS: dict[str, SortField] = {
    "created_at": "id",
    "id": "id",
    "run_at": "run_at",
    "started_at": "started_at",
    "finished_at": "finished_at",
    "priority": "priority",
    "attempt": "attempt",
}


class Filters(TypedDict, total=False):
    queue: str | Iterable[str] | None
    status: str | Iterable[str] | None
    name: str | Iterable[str] | None
    kind: Kind | None
    arguments: Mapping[str, Any] | None
    created_after: datetime | None
    created_before: datetime | None
    finished_after: datetime | None
    finished_before: datetime | None


class Search(Struct):
    """What the store can filter by, and the tests that it cannot make: of the arguments, and of the end."""

    where: Filter
    tests: Sequence[Callable[[Row], bool]] = ()
    ended: tuple[int, int] | None = None  # the times that a match ended between

    def candidates(
        self, store: Store, order: Order, after: Position | None = None, first: int = 100
    ) -> Iterator[list[Row]]:
        """Batches to narrow. In the order of their ends, they begin and stop at the bounds of `ended`."""
        if self.ended is None or order.field != "finished_at":
            yield from store.find(self.where, order, after, first)
            return
        above, below = self.ended
        start = (below, "") if order.descending else (above + 1, "")
        for rows in store.find(self.where, order, after or start, first):
            yield rows
            if rows and (rows[-1].finished_at <= above if order.descending else rows[-1].finished_at >= below):
                return

    def only_matching(self, decide: Decide) -> Decide:
        """For rows that may have changed since they were found."""
        return lambda row, now: decide(row, now) if self.where.matches(row) and self.narrow([row]) else None

    def narrow(self, rows: list[Row]) -> list[Row]:
        for test in self.tests:
            rows = list(filter(test, rows))
        return rows


def several(what: str, value: Any, check: Callable[[str, Any], Any]) -> list[Any] | None:
    if value is None:
        return None
    values = value if isinstance(value, Iterable) and not isinstance(value, str | bytes) else [value]
    return list(dict.fromkeys(check(what, item) for item in values))


def _status_number(what: str, value: Any) -> int:
    return STATUSES.index(checks.one_of("a status", value, STATUSES))  # type: ignore[arg-type]


def search_for(filters: Filters, also: tuple[str, ...] = ()) -> Search:
    for name in filters:
        checks.one_of("a filter", name, (*Filters.__annotations__, *also))
    kind, after, before = filters.get("kind"), filters.get("created_after"), filters.get("created_before")
    where = Filter(
        queues=several("queue", filters.get("queue"), checks.name),
        statuses=several("status", filters.get("status"), _status_number),
        names=several("name", filters.get("name"), checks.name),
        messages=None if kind is None else checks.one_of("a kind", kind, ("job", "message")) == "message",
        id_from=None if after is None else first_id_at(min(checks.instant("created_after", after) + 1, 16**14 - 1)),
        id_below=None if before is None else first_id_at(min(checks.instant("created_before", before), 16**14 - 1)),
    )
    arguments = filters.get("arguments")
    if arguments is not None and not isinstance(arguments, Mapping):
        raise InvalidArguments(f"arguments should be a dict by parameter name, got {checks.shown(arguments)}.")
    search = Search(where, [_matcher(as_json_value("arguments", dict(arguments)))] if arguments else [])
    return _ending(search, filters.get("finished_after"), filters.get("finished_before"))


def _ending(search: Search, after: datetime | None, before: datetime | None) -> Search:
    if after is None and before is None:
        return search
    above = 0 if after is None else checks.instant("finished_after", after)
    below = _NEVER if before is None else checks.instant("finished_before", before)
    wanted = search.where.statuses
    where = replace(search.where, statuses=[status for status in FINISHED if wanted is None or status in wanted])
    return Search(where, [lambda row: above < row.finished_at < below, *search.tests], (above, below))


def json_or_text(text: str) -> Any:
    """An argument as it is typed in a command or a URL."""
    try:
        return msgspec.json.decode(text)
    except UNREADABLE:
        return text


def put_at(holder: Any, path: Sequence[str], value: Any) -> bool:
    """Set a value within nested dicts, and say whether its place was free."""
    for step in path[:-1]:
        holder = holder.setdefault(step, {}) if isinstance(holder, dict) else holder
    if not isinstance(holder, dict) or path[-1] in holder:
        return False
    holder[path[-1]] = value
    return True


def _contains(stored: Any, wanted: Any) -> bool:
    if isinstance(wanted, dict) and wanted:
        return isinstance(stored, dict) and all(k in stored and _contains(stored[k], v) for k, v in wanted.items())
    return bool(stored == wanted) and isinstance(stored, bool) == isinstance(wanted, bool)


def _matcher(wanted: dict[str, Any]) -> Callable[[Row], bool]:
    # Most rows can be ruled out by their bytes, without being parsed. With a backslash, text has many spellings.
    needles = [
        msgspec.json.encode(v) for v in wanted.values() if isinstance(v, str) or (type(v) is int and abs(v) < 1e15)
    ]
    needle = max(needles, key=len, default=b"")

    def matches(row: Row) -> bool:
        if needle not in row.payload and b"\\" not in row.payload:
            return False
        try:
            return _contains(msgspec.json.decode(row.payload), wanted)
        except UNREADABLE:
            return False

    return matches


def order_for(sort: str) -> Order:
    field = checks.one_of("a field to sort by", sort.removeprefix("-") if isinstance(sort, str) else sort, SORTS)
    return Order(SORTS[field], sort.startswith("-"))


def cursor_at(order: Order, row: Row) -> str:
    raw = msgspec.json.encode([order.field, order.descending, *order.position(row)])
    return base64.urlsafe_b64encode(raw).decode().rstrip("=")


def position_of(order: Order, cursor: str) -> Position:
    try:
        field, descending, *numbers, job_id = msgspec.json.decode(base64.urlsafe_b64decode(cursor + "=="))
        if Order(field, descending) == order and is_id(job_id) and len(numbers) == (field != "id"):
            return (*(checks.whole("", number, -(2**62), 2**62) for number in numbers), job_id)
    except (TypeError, *UNREADABLE):
        pass
    raise ConfigError(f"The cursor {checks.shown(cursor)} is not from a query with this sort.")
