"""Statements that find and count rows.

A filter is split into shelves, one per status, because each status is one range of one index. No
planner can be trusted here: a queue's statistics are out of date within seconds.

A page takes a table's rows in one of two ways. If its shelves are all small, each is *sorted*. If one is large, they
are *walked*: read along the index of the order, and all at once, as one that has run out would be sought to the end.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from stoker.stores.rows import (
    DELAYED,
    FINISHED,
    LIVE,
    MESSAGE_LANE,
    WAITING,
    Filter,
    GroupField,
    Order,
    Position,
    SumField,
)
from stoker.stores.sql.tables import table_of

FEW = 5000  # a shelf of this many rows is large
_SORTED_IN_INDEX = 10  # times as many finished rows can be sorted in that time, as their index holds the ids


class Statement(NamedTuple):
    text: str
    params: Sequence[Any] = ()


class Layout(NamedTuple):
    """How a dialect's index of live rows differs from the usual one."""

    # A column that holds a delayed row's run_at and minus any other's priority. "" if there is none.
    turn: str = ""
    shares_seq: bool = False  # among the rows of one call, so that their ids must break the tie


class Shelf(NamedTuple):
    stored_as: int
    shown_as: int
    where: Filter
    now: int
    layout: Layout

    @property
    def table(self) -> str:
        return table_of(self.stored_as)

    def has_status(self) -> Statement:
        text = f"status = {self.stored_as}"
        if self.stored_as != DELAYED:
            return Statement(text)
        sign = "<=" if self.shown_as == WAITING else ">"
        return Statement(f"{text} AND {self.layout.turn or 'run_at'} {sign} ?", [self.now])

    def source(self, *more: Statement) -> Statement:
        """FROM and WHERE, through the shelf's index."""
        return _source(self.table, [self.has_status(), *_in_lanes(self.where), *more])


def shelves(where: Filter, now: int, layout: Layout) -> list[Shelf]:
    if any(values is not None and not values for values in (where.queues, where.names)):
        return []
    statuses = LIVE + FINISHED if where.statuses is None else sorted(set(where.statuses))
    found = [Shelf(status, status, where, now, layout) for status in statuses]
    if WAITING in statuses:
        found.append(Shelf(DELAYED, WAITING, where, now, layout))
    return found


# Putting statements together.


def _joined(separator: str, parts: Sequence[Statement], each: str = "{}", whole: str = "{}") -> Statement:
    text = whole.replace("{}", separator.join([each.replace("{}", part.text) for part in parts]))
    return Statement(text, [*part.params for part in parts])


def _within(whole: str, part: Statement) -> Statement:
    return Statement(whole.replace("{}", part.text), part.params)


def _union(parts: Sequence[Statement]) -> Statement:
    return _joined(" UNION ALL ", parts, "SELECT * FROM ({}) AS part")


def _source(table: str, terms: Sequence[Statement]) -> Statement:
    return _joined(" AND ", terms, whole=f"FROM {table} WHERE {{}}")


def _among(column: str, values: Sequence[str] | None) -> list[Statement]:
    return [] if values is None else [Statement(f"{column} IN ({', '.join('?' * len(values))})", values)]


def _in_lanes(where: Filter) -> list[Statement]:
    """The conditions that a shelf's index decides, besides the status."""
    terms = _among("queue", where.queues)
    if where.messages is not None:
        terms.append(Statement("lane = ?" if where.messages else "lane <> ?", [MESSAGE_LANE]))
    if where.lane is not None:
        terms.append(Statement("lane = ?", [where.lane]))
    return terms


def _between_ids(where: Filter) -> list[Statement]:
    bounds = (("id >= ?", where.id_from), ("id < ?", where.id_below))
    return [Statement(text, [bound]) for text, bound in bounds if bound is not None]


def _narrowing(where: Filter) -> list[Statement]:
    """The conditions that it does not."""
    return [*_among("name", where.names), *_between_ids(where)]


# Finding.


def sizes(chosen: Sequence[Shelf]) -> Statement:
    """One row, with FEW for each shelf that is to be walked and 0 for each other."""
    return _joined(", ", [_size(shelf) for shelf in chosen], whole="SELECT {}")


def _size(shelf: Shelf) -> Statement:
    where = shelf.where
    if where.statuses is None and not _in_lanes(where):  # the whole table, so a walk passes over nothing
        return Statement(str(FEW))
    few = FEW * _SORTED_IN_INDEX if shelf.stored_as in FINISHED and where.names is None else FEW
    return _within(f"coalesce((SELECT {FEW} {{}} LIMIT 1 OFFSET {few - 1}), 0)", shelf.source())


def _sort_keys(order: Order, layout: Layout, alias: str = "", *, use_index: bool = True) -> str:
    forward, backward = ("DESC", "ASC") if order.descending else ("ASC", "DESC")
    if order.field == "place":
        first = f"{layout.turn} {forward}" if layout.turn else f"priority {backward}"
        return f"{first}, seq {forward}" + (f", id {forward}" if layout.shares_seq else "")
    # An expression in place of a column keeps the planner off that column's index.
    by_id = f"id {forward}" if use_index else f"id || '' {forward}"
    if order.field == "id":
        return by_id
    return f"{alias or order.field}{'' if use_index else ' + 0'} {forward}, {by_id}"


def _beyond(order: Order, layout: Layout, after: Position | None, alias: str = "") -> list[Statement]:
    if after is None:
        return []
    later, earlier = "<>" if order.descending else "><"
    if order.field == "id":
        return [Statement(f"id {later} ?", after)]
    if order.field == "place":
        first, past, value = (layout.turn, later, after[0]) if layout.turn else ("priority", earlier, -after[0])
        tie = Statement(f" OR (seq = ? AND id {later} ?)", after[1:]) if layout.shares_seq else Statement("")
        text = f"{first} {past}= ? AND ({first} {past} ? OR seq {later} ?{tie.text})"
        return [Statement(text, [value, value, after[1], *tie.params])]
    column = alias or order.field
    text = f"{column} {later}= ? AND ({column} {later} ? OR id {later} ?)"
    return [Statement(text, [after[0], after[0], after[1]])]


class _TablePage:
    """What one table gives to a page."""

    def __init__(self, chosen: Sequence[tuple[Shelf, bool]], order: Order, after: Position | None, limit: int) -> None:
        self._shelves = [shelf for shelf, _ in chosen]
        first = self._shelves[0]
        if order.field == "finished_at" and first.stored_as in LIVE:
            # Every live row ties at 0, so their order is that of their ids.
            order = Order("id", order.descending)
            if after is not None and after[0]:
                after, limit = None, limit if order.descending else 0
            elif after is not None:
                after = after[1:]
        self._table, self._where, self._order, self._after, self._limit = first.table, first.where, order, after, limit
        # One queue's finished rows are in the order of their ends on their shelves already.
        self._has_index = order.field == "id" or (order.field == "finished_at" and len(first.where.queues or ()) != 1)
        self.is_walked = self._has_index and any(is_large for _, is_large in chosen)

    def parts(self, columns: str, *more: Statement) -> list[Statement]:
        if self.is_walked:
            return [_within(f"SELECT {columns} {{}}", self._walk(more))]
        if self._order.field == "place":
            return [_within(f"SELECT {columns} {{}}", self._sort(shelf)) for shelf in self._shelves]
        # Only ids are sorted, so that no payload is read but the page's own.
        whole = f"SELECT {columns} FROM (SELECT id AS picked {{}}) AS picks CROSS JOIN {self._table} WHERE id = picked"
        return [_within(whole, self._sort(shelf)) for shelf in self._shelves]

    def _walk(self, more: Sequence[Statement]) -> Statement:
        where = self._where
        statuses = _joined(" OR ", [shelf.has_status() for shelf in self._shelves], "({})", "({})")
        # In this form a planner finds no other index for them, and expects nearly every row to pass.
        tests = [statuses, *_in_lanes(where), *_among("name", where.names)]
        passes = _joined(" AND ", tests, whole="CASE WHEN {} THEN 1 ELSE 0 END <> 0")
        bounds = [*_between_ids(where), *_beyond(self._order, Layout(), self._after), *more]
        source = _source(self._table, [passes, *bounds])
        return _within(f"{{}} ORDER BY {_sort_keys(self._order, Layout())} LIMIT {self._limit}", source)

    def _sort(self, shelf: Shelf) -> Statement:
        layout = shelf.layout._replace(turn="") if shelf.stored_as in (DELAYED, *FINISHED) else shelf.layout
        # Its index holds a delayed row's run_at under another name.
        alias = shelf.layout.turn if (shelf.stored_as, self._order.field) == (DELAYED, "run_at") else ""
        source = shelf.source(*_narrowing(self._where), *_beyond(self._order, layout, self._after, alias))
        keys = _sort_keys(self._order, layout, alias, use_index=not self._has_index)
        return _within(f"{{}} ORDER BY {keys} LIMIT {self._limit}", source)


def page(
    chosen: Sequence[tuple[Shelf, bool]],
    columns: str,
    order: Order,
    after: Position | None,
    limit: int,
    last_status: int = WAITING,
) -> Statement:
    """The next rows of these shelves, each given with whether it is large. `last_status` is of the row at `after`."""
    tables: dict[bool, list[tuple[Shelf, bool]]] = {}
    for shelf, is_large in chosen:
        tables.setdefault(shelf.table != table_of(last_status), []).append((shelf, is_large))
    leader, *others = [_TablePage(tables[follows], order, after, limit) for follows in sorted(tables)]
    keys = _sort_keys(order, chosen[0][0].layout._replace(turn=""))
    in_order = f"{{}} ORDER BY {keys} LIMIT {limit}"
    if order.field != "id" or not any(other.is_walked for other in others):
        return _within(in_order, _union([*table.parts(columns) for table in (leader, *others)]))
    # The other table is walked no farther than where the leader alone fills the page. Or each page of a long read
    # would search all the rest of a table that has nothing to give just here.
    sign, no_end = (">=", "") if order.descending else ("<=", "g")
    fence = f"id {sign} coalesce((SELECT id FROM led ORDER BY {keys} LIMIT 1 OFFSET {limit - 1}), '{no_end}')"
    both = _union([Statement("SELECT * FROM led"), *others[0].parts(columns, Statement(fence))])
    return _joined(" ", [_within("WITH led AS ({})", _union(leader.parts(columns))), _within(in_order, both)])


# Counting.


def totals(chosen: Sequence[Shelf], by: Sequence[GroupField], sums: Sequence[SumField]) -> Statement:
    """Rows of group, count and sums. Two shelves may each give a part of the same group."""
    grouped = ", ".join(field for field in by if field != "status")
    grouping = f" GROUP BY {grouped}" if grouped else ""
    parts = []
    for shelf in chosen:
        values = [str(shelf.shown_as) if field == "status" else field for field in by]
        values += ["count(*)", *(f"sum({field})" for field in sums)]
        named = ", ".join(f"{value} AS value_{number}" for number, value in enumerate(values))
        parts.append(_within(f"SELECT {named} {{}}{grouping}", shelf.source(*_narrowing(shelf.where))))
    return _union(parts)
