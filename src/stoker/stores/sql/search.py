"""Statements that find and count rows.

A filter is split into shelves, one per status, because each status is one range of one index. No
planner can be trusted here: a queue's statistics are out of date within seconds.
"""

from __future__ import annotations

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

# A shelf with more matches than this is read along the index of the order; a smaller one is sorted.
FEW = 5000


class Statement(NamedTuple):
    text: str
    params: list[Any]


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

    def source(self, *, use_shelf_index: bool = True, narrow: bool = True) -> Statement:
        """FROM and WHERE. With `narrow=False`, only the conditions that the shelf's index decides."""
        where = self.where
        # An expression in place of a column keeps the planner off that column's index.
        terms = [f"{'status' if use_shelf_index else 'status + 0'} = {self.stored_as}"]
        params: list[Any] = []

        def require(term: str, *values: object) -> None:
            terms.append(term)
            params.extend(values)

        def require_among(column: str, values: Sequence[str] | None) -> None:
            if values is not None:
                require(f"{column} IN ({', '.join('?' * len(values))})", *values)

        require_among("queue", where.queues)
        if self.stored_as == DELAYED:
            require(f"{self.layout.turn or 'run_at'} {'<=' if self.shown_as == WAITING else '>'} ?", self.now)
        if where.messages is not None:
            require("lane = ?" if where.messages else "lane <> ?", MESSAGE_LANE)
        if where.lane is not None:
            require("lane = ?", where.lane)
        if narrow:
            require_among("name", where.names)
            if where.id_from is not None:
                require("id >= ?", where.id_from)
            if where.id_below is not None:
                require("id < ?", where.id_below)
        return Statement(f"FROM {table_of(self.stored_as)} WHERE {' AND '.join(terms)}", params)


def shelves(where: Filter, now: int, layout: Layout) -> list[Shelf]:
    if any(values is not None and not values for values in (where.queues, where.names)):
        return []
    statuses = LIVE + FINISHED if where.statuses is None else sorted(set(where.statuses))
    found = [Shelf(status, status, where, now, layout) for status in statuses]
    if WAITING in statuses:
        found.append(Shelf(DELAYED, WAITING, where, now, layout))
    return found


def _union(parts: Sequence[Statement]) -> Statement:
    text = " UNION ALL ".join(f"SELECT * FROM ({part.text}) AS part" for part in parts)
    return Statement(text, [param for part in parts for param in part.params])


def sizes(chosen: Sequence[Shelf]) -> Statement:
    """One row: how full each shelf is, counting no further than FEW."""
    sources = [shelf.source(narrow=False) for shelf in chosen]
    counts = [f"(SELECT count(*) FROM (SELECT 1 {source.text} LIMIT {FEW}) AS few)" for source in sources]
    return Statement(f"SELECT {', '.join(counts)}", [p for source in sources for p in source.params])


def _sort_keys(order: Order, layout: Layout, *, use_index: bool = True) -> str:
    forward, backward = ("DESC", "ASC") if order.descending else ("ASC", "DESC")
    if order.field == "place":
        first = f"{layout.turn} {forward}" if layout.turn else f"priority {backward}"
        return f"{first}, seq {forward}" + (f", id {forward}" if layout.shares_seq else "")
    by_id = f"id {forward}" if use_index else f"id || '' {forward}"
    if order.field == "id":
        return by_id
    return f"{order.field}{'' if use_index else ' + 0'} {forward}, {by_id}"


def _beyond(order: Order, layout: Layout, after: Position) -> Statement:
    later, earlier = "<>" if order.descending else "><"
    if order.field == "id":
        return Statement(f"id {later} ?", [after[0]])
    if order.field == "place":
        first, past, value = (layout.turn, later, after[0]) if layout.turn else ("priority", earlier, -after[0])
        tie = Statement(f" OR (seq = ? AND id {later} ?)", list(after[1:])) if layout.shares_seq else Statement("", [])
        text = f"{first} {past}= ? AND ({first} {past} ? OR seq {later} ?{tie.text})"
        return Statement(text, [value, value, after[1], *tie.params])
    text = f"{order.field} {later}= ? AND ({order.field} {later} ? OR id {later} ?)"
    return Statement(text, [after[0], after[0], after[1]])


def _shelf_page(
    shelf: Shelf, is_large: bool, columns: str, order: Order, after: Position | None, limit: int
) -> Statement:
    if order.field == "finished_at" and shelf.stored_as in LIVE:
        # Every live row ties at 0, so their order is that of their ids.
        order = Order("id", order.descending)
        if after is not None and after[0]:
            after, limit = None, limit if order.descending else 0
        elif after is not None:
            after = after[1:]
    one_queue = shelf.where.queues is not None and len(shelf.where.queues) == 1
    has_own_index = order.field == "id" or (order.field == "finished_at" and not one_queue)
    source = shelf.source(use_shelf_index=not (has_own_index and is_large))
    layout = shelf.layout if shelf.stored_as not in (DELAYED, *FINISHED) else shelf.layout._replace(turn="")
    beyond = Statement("1 = 1", []) if after is None else _beyond(order, layout, after)
    keys = _sort_keys(order, layout, use_index=is_large or not has_own_index)
    text = f"SELECT {columns} {source.text} AND {beyond.text} ORDER BY {keys} LIMIT {limit}"
    return Statement(text, source.params + beyond.params)


def page(
    chosen: Sequence[tuple[Shelf, bool]], columns: str, order: Order, after: Position | None, limit: int
) -> Statement:
    """The next rows of these shelves, each given with whether it is large."""
    parts = _union([_shelf_page(shelf, large, columns, order, after, limit) for shelf, large in chosen])
    keys = _sort_keys(order, chosen[0][0].layout._replace(turn=""))
    return Statement(f"{parts.text} ORDER BY {keys} LIMIT {limit}", parts.params)


def totals(chosen: Sequence[Shelf], by: Sequence[GroupField], sums: Sequence[SumField]) -> Statement:
    """Rows of group, count and sums. Two shelves may each give a part of the same group."""
    grouped = ", ".join(field for field in by if field != "status")
    parts = []
    for shelf in chosen:
        values = [str(shelf.shown_as) if field == "status" else field for field in by]
        values += ["count(*)", *(f"sum({field})" for field in sums)]
        named = ", ".join(f"{value} AS value_{number}" for number, value in enumerate(values))
        source = shelf.source()
        grouping = f" GROUP BY {grouped}" if grouped else ""
        parts.append(Statement(f"SELECT {named} {source.text}{grouping}", source.params))
    return _union(parts)
