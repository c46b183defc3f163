"""Finding and counting rows, by merging indexes that are read a page at a time."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, islice
from typing import Any, NamedTuple

from msgspec import Struct

from stoker.stores.contract import next_batch_size
from stoker.stores.redis import layout, scripts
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
    Row,
    SumField,
    Tally,
    tally_rows,
)

PROMOTIONS = 5000
_PAGE = 1000
_LANES_AT_ONCE = 250


class _Lane(NamedTuple):
    name: str
    due: int
    counts: list[int]  # by status


class _Walk(Struct):
    """The next page of some indexes that are read as one."""

    keys: list[str]
    low: str
    high: str
    has_runs: bool = False
    size: int = 0

    def spans(self, text: str) -> bool:
        return text >= self.low[1:] and (self.high == "+" or text < self.high[1:])


class Query:
    def __init__(
        self,
        run: Callable[[scripts.Script, dict[str, Any]], Any],
        get: Callable[[Sequence[str]], dict[str, Row]],
        where: Filter,
        now: int,
    ) -> None:
        self._run, self._get, self._where, self._due = run, get, where, layout.due_bound(now)
        self._statuses = [s for s in LIVE + FINISHED if where.statuses is None or s in where.statuses]
        self._low = "-" if where.id_from is None else "[" + where.id_from
        self._high = "+" if where.id_below is None else "(" + where.id_below

    def find(self, order: Order, after: Position | None, first: int) -> Iterator[list[Row]]:
        lanes = self._lanes()
        # So that an index holds just the rows of its status.
        if (WAITING in self._statuses) != (DELAYED in self._statuses) and self._promote(lanes):
            lanes = self._lanes()
        beyond = None if after is None else layout.sort_text(order.field, after)
        sources = self._sources(lanes, order, beyond, first)
        return self._fetch(heapq.merge(*sources, reverse=order.descending), order, first)

    def tally(self, by: Sequence[GroupField], sums: Sequence[SumField]) -> list[Tally]:
        if sums or self._where.names is not None or not {"queue", "lane", "status"}.issuperset(by):
            return tally_rows(self.find(Order(), None, 100), by, sums)
        totals: Counter[tuple[Any, ...]] = Counter()
        for values, count in self._counts():
            totals[tuple([values[field] for field in by])] += count
        return [Tally(group, count) for group, count in totals.items()]

    def _counts(self) -> Iterator[tuple[dict[str, Any], int]]:
        lanes = self._lanes()
        # The number of due rows takes no account of bounds on ids.
        has_bounds = (self._low, self._high) != ("-", "+")
        if has_bounds and self._promote(lanes):
            lanes = self._lanes()
        for name, due, counts in lanes:
            queue, _, lane = name.partition(layout.SEPARATOR)
            if not has_bounds:
                counts[WAITING] += due
                counts[DELAYED] -= due
            for status in self._statuses:
                if counts[status]:
                    yield {"queue": queue, "lane": lane, "status": status}, counts[status]

    def _lanes(self) -> list[_Lane]:
        where, found = self._where, []
        request = {"due": self._due, "low": self._low, "high": self._high, "limit": _LANES_AT_ONCE}
        ranges = [("-", "+")] if where.queues is None else [layout.lanes_of(q) for q in set(where.queues)]
        while ranges:
            finished, answer = self._run(scripts.COUNT, request | {"ranges": ranges[:_LANES_AT_ONCE]})
            found += [_Lane(name.decode(), due, counts) for name, due, *counts in answer]
            del ranges[:finished]
            if len(answer) == _LANES_AT_ONCE:
                ranges[0] = ("(" + found[-1].name, ranges[0][1])
        messages = layout.SEPARATOR + MESSAGE_LANE
        if where.lane is not None:
            found = [lane for lane in found if lane.name.endswith(layout.SEPARATOR + where.lane)]
        return [lane for lane in found if where.messages in (None, lane.name.endswith(messages))]

    def _promote(self, lanes: list[_Lane]) -> bool:
        names = [lane.name for lane in lanes if lane.due]
        while names and self._run(scripts.PROMOTE, {"lanes": names, "due": self._due, "limit": PROMOTIONS}):
            pass
        return bool(names)

    def _sources(self, lanes: list[_Lane], order: Order, beyond: str | None, first: int) -> list[Iterator[str]]:
        """The sort texts of all candidates, in runs that are each in order."""
        # Read together, or a row could slip from one to the other by promotion and be missed.
        pending = [status for status in self._statuses if status in (WAITING, DELAYED)]
        groups = [pending, *([status] for status in self._statuses if status not in pending)]
        indexed, unfinished, unindexed = [], [], []
        for lane in lanes:
            for statuses in groups:
                if not any(lane.counts[status] for status in statuses):
                    continue
                by_id = _Walk([layout.index_key("id", s, lane.name) for s in statuses], self._low, self._high)
                if order.field == "id":
                    indexed.append(by_id)
                elif all(order.field in layout.INDEXED[status] for status in statuses):
                    keys = [layout.index_key(order.field, s, lane.name) for s in statuses]
                    indexed.append(_Walk(keys, "-", "+", has_runs=order.field == "place" and WAITING in statuses))
                elif order.field == "finished_at":
                    unfinished.append(by_id)
                else:
                    unindexed.append(by_id)
        sources = self._start(indexed, order.descending, beyond, first)
        sources.append(self._unfinished(unfinished, order.descending, beyond, first))
        sources.append(self._sorted(unindexed, order, beyond))
        return sources

    def _unfinished(self, walks: list[_Walk], descending: bool, beyond: str | None, first: int) -> Iterator[str]:
        """Rows whose `finished_at` is 0, and so is ordered by id."""
        zero = layout.sortable(0)
        if beyond is not None and not beyond.startswith(zero) and (beyond > zero) != descending:
            return
        beyond = beyond[len(zero) :] if beyond is not None and beyond.startswith(zero) else None
        for id in heapq.merge(*self._start(walks, descending, beyond, first), reverse=descending):
            yield zero + id

    def _sorted(self, walks: list[_Walk], order: Order, beyond: str | None) -> Iterator[str]:
        """With no index for the order, every match is read once, and only its position is kept."""
        ids = heapq.merge(*self._start(walks, False, None, _PAGE))
        texts = [_text(order, row) for rows in self._fetch(ids, Order(), 100) for row in rows]
        if beyond is not None:
            texts = [text for text in texts if (text < beyond if order.descending else text > beyond)]
        return iter(sorted(texts, reverse=order.descending))

    def _start(self, walks: list[_Walk], descending: bool, beyond: str | None, first: int) -> list[Iterator[str]]:
        """Read the first page of many walks at a time, and the rest of each when it is reached."""
        for walk in walks:
            walk.size = max(min(first, _PAGE) // len(walks), 4)
            if beyond is not None:
                _skip_to(walk, beyond, descending)
        pages = []
        for at in range(0, len(walks), _LANES_AT_ONCE):
            pages += self._pages(walks[at : at + _LANES_AT_ONCE], descending)
        return [self._follow(walk, page, descending) for walk, page in zip(walks, pages, strict=True)]

    def _follow(self, walk: _Walk, page: list[str], descending: bool) -> Iterator[str]:
        yield from page
        while len(page) == walk.size:
            _skip_to(walk, page[-1], descending)
            walk.size = min(walk.size * 4, _PAGE)
            [page] = self._pages([walk], descending)
            yield from page

    def _pages(self, walks: list[_Walk], descending: bool) -> list[list[str]]:
        answer = self._run(scripts.PAGES, {"walks": walks, "descending": descending})
        pages = [[line.partition(" ")[0] for line in text.decode().split("\n") if line] for text in answer]
        return [
            sorted(filter(walk.spans, page) if walk.has_runs else page, reverse=descending)[: walk.size]
            for walk, page in zip(walks, pages, strict=True)
        ]

    def _fetch(self, texts: Iterator[str], order: Order, size: int) -> Iterator[list[Row]]:
        # A row that changed after its index was read may be in two, or no longer belong where it was.
        distinct = (text for text, _ in groupby(texts))
        while wanted := list(islice(distinct, max(size, 1))):
            ids = [text[-layout.ID_LENGTH :] for text in wanted]
            rows = self._get(ids)
            size = next_batch_size(list(rows.values()), size)
            yield [
                row
                for id, text in zip(ids, wanted, strict=True)
                if (row := rows.get(id)) and self._where.matches(row) and _text(order, row) == text
            ]


def _text(order: Order, row: Row) -> str:
    return layout.sort_text(order.field, order.position(row))


def _skip_to(walk: _Walk, text: str, descending: bool) -> None:
    """Narrow a walk to what lies beyond this text. A member may go on after it, with a space."""
    if descending:
        walk.high = "(" + (text if walk.high == "+" else min(text, walk.high[1:]))
    else:
        walk.low = "[" + max(text + "!", walk.low[1:])
