"""Finding, counting and trimming rows. Every query names its index: a queue's statistics are never current."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from stoker.stores.mongo.layout import (
    BY_ID,
    SETBACKS,
    SHELVES,
    UNMARKED,
    Document,
    load_rows,
    shelf_of,
    starting_with,
    stored_seq,
)
from stoker.stores.mongo.link import Link
from stoker.stores.rows import (
    ACTIVE,
    BLOCKED,
    DELAYED,
    FAILED,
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
)

# A part with more rows than this is read along an index of ids; a smaller one is sorted.
_FEW = 5000
_FEW_SHELVES = 200  # the most that the server merges in order
_MOST_PER_CALL = 100_000  # documents that a count reads; about a second's work
_IN_SHELF = ("queue", "lane")
_OMITTED = {"lane": "", "attempt": 0, "progress": 0, "started_at": 0}
_OMITTED |= {"queue": "", "name": "", "priority": 0, "run_at": 0}  # only by damage


class Part(NamedTuple):
    """Rows of a filter that are stored under one status, on no more shelves than can be merged."""

    stored_as: int
    shown_as: int
    indexed: Document  # what the index of shelves decides
    rest: Document


def parts_of(link: Link, where: Filter, now: int) -> list[Part]:
    statuses = LIVE + FINISHED if where.statuses is None else sorted(set(where.statuses))
    pairs = [(status, status) for status in statuses] + [(DELAYED, WAITING)] * (WAITING in statuses)
    # These are few, one or two for each queue and lane. Named one by one, they can be merged in order.
    spans = [{"shelf": {"$gte": str(WAITING), "$lt": str(BLOCKED)}}, {"shelf": {"$gte": str(FINISHED[0])}}]
    known = [*link.distinct(link.jobs, "shelf", span) for span in spans]
    parts = []
    for stored_as, shown_as in pairs:
        if stored_as in (BLOCKED, ACTIVE):
            groups = [starting_with(shelf_of(stored_as, ""))]
        else:
            groups = _in_groups([shelf for shelf in known if shelf[0] == str(stored_as) and _may_match(shelf, where)])
        timing = {"rank": {"$lte" if shown_as == WAITING else "$gt": now}} if stored_as == DELAYED else {}
        parts += [Part(stored_as, shown_as, {"shelf": group, **timing}, _rest_of(where, stored_as)) for group in groups]
    return parts


def _in_groups(shelves: list[str]) -> list[Document]:
    return [{"$in": shelves[start : start + _FEW_SHELVES]} for start in range(0, len(shelves), _FEW_SHELVES)]


def _split_at(status: int, parts: list[Part]) -> tuple[list[Part], list[Part]]:
    """Those from this status on, and those before it."""
    return [part for part in parts if part.stored_as >= status], [part for part in parts if part.stored_as < status]


def _may_match(shelf: str, where: Filter) -> bool:
    _, queue, lane = shelf.split("\t", 2)
    return Filter(where.queues, messages=where.messages, lane=where.lane).matches(Row("", queue, "", b"", lane=lane))


def _rest_of(where: Filter, status: int) -> Document:
    terms: list[Document] = []
    if status in (BLOCKED, ACTIVE):  # whose shelves name no queue or lane
        if where.queues is not None:
            terms.append({"queue": {"$in": list(where.queues)}})
        if where.messages is not None:
            terms.append({"lane": {"$eq" if where.messages else "$ne": MESSAGE_LANE}})
        if where.lane is not None:
            terms.append({"lane": where.lane or {"$in": ["", None]}})
    if where.names is not None:
        terms.append({"name": {"$in": list(where.names)}})
    if where.id_from is not None:
        terms.append({"_id": {"$gte": where.id_from}})
    if where.id_below is not None:
        terms.append({"_id": {"$lt": where.id_below}})
    return {"$and": terms} if terms else {}


def _field(name: str) -> Any:
    return {"$ifNull": [f"${name}", _OMITTED[name]]} if name in _OMITTED else f"${name}"


# Finding.


def page(link: Link, where: Filter, order: Order, after: Position | None, limit: int, now: int) -> list[Row]:
    parts = parts_of(link, where, now)
    if order.field == "id":
        found = _page_by_id(link, parts, order, after, limit)
    elif order.field == "finished_at":
        found = _page_by_end(link, parts, order, after, limit)
    else:
        found = [*_page_of(link, part, order, after, limit) for part in parts]
    # A row that moved between two of the reads comes only once.
    rows = load_rows({document["_id"]: document for document in found}.values(), now)
    return sorted(rows, key=order.position, reverse=order.descending)[:limit]


def _page_by_id(link: Link, parts: list[Part], order: Order, after: Position | None, limit: int) -> list[Document]:
    direction, later = (-1, "$lt") if order.descending else (1, "$gt")
    beyond = {} if after is None else {"_id": {later: after[0]}}

    def read(match: Document, index: str) -> list[Document]:
        sort = [("_id", direction)]
        return link.find(link.jobs, match | beyond, sort=sort, limit=limit, hint=index, allow_disk_use=True)

    setbacks, others = _split_at(FAILED, parts)
    groups = _in_groups([*part.indexed["shelf"]["$in"] for part in setbacks])
    rest = setbacks[0].rest if setbacks else {}
    if any(_count_up_to(link, part.indexed, _FEW) == _FEW for part in (parts if rest and len(groups) > 1 else others)):
        # All in one walk. Apart, one whose matches lie far ahead would walk there again for each page of another.
        return read({"$or": [part.indexed | part.rest for part in parts]}, BY_ID)
    found = [*read({"shelf": group, **rest}, SETBACKS) for group in groups]
    return found + [*read(part.indexed | part.rest, SHELVES) for part in others]


def _page_by_end(link: Link, parts: list[Part], order: Order, after: Position | None, limit: int) -> list[Document]:
    """Every live row ties at 0, so their order is that of their ids."""
    finished, live = _split_at(FINISHED[0], parts)
    found = [*_page_of(link, part, order, after, limit) for part in finished]
    if after is not None and after[0] == 0:
        return found + _page_by_id(link, live, order, after[1:], limit)
    is_past_live = after is not None and (after[0] < 0) == order.descending
    is_full = order.descending and len({each["_id"] for each in found if each.get("rank", 0) > 0}) >= limit
    return found if is_past_live or is_full else found + _page_by_id(link, live, order, None, limit)


def _page_of(link: Link, part: Part, order: Order, after: Position | None, limit: int) -> list[Document]:
    direction, later = (-1, "$lt") if order.descending else (1, "$gt")
    terms = [part.indexed, part.rest]
    stages: list[Document] = []
    is_ranked = part.stored_as in _RANKED_BY.get(order.field, ())
    key, tie = "rank" if is_ranked else "key", "seq" if order.field == "place" else "_id"
    beyond: Document = {}
    if after is not None:
        last = stored_seq(after[1]) if tie == "seq" else after[1]
        beyond = {key: {later + "e": after[0]}, "$or": [{key: {later: after[0]}}, {tie: {later: last}}]}
    if not is_ranked:
        stages = [{"$set": {"key": _SORT_KEYS.get(order.field) or _field(order.field)}}, {"$match": beyond}]
    else:
        terms.append(beyond)
        if tie == "_id":  # the index has no ids, but it can say where the page ends
            edge = link.find(
                link.jobs, {"$and": terms}, sort=[("rank", direction)], skip=limit - 1, limit=1, hint=SHELVES
            )
            terms += [{"rank": {"$gte" if order.descending else "$lte": found.get("rank", 0)}} for found in edge]
    stages = [{"$match": {"$and": terms}}, *stages, {"$sort": {key: direction, tie: direction}}, {"$limit": limit}]
    return link.aggregate(link.jobs, stages, hint=SHELVES, allowDiskUse=True)


_RANKED_BY: dict[str, Sequence[int]] = {"place": (WAITING, BLOCKED), "run_at": (DELAYED,), "finished_at": FINISHED}
_SORT_KEYS: dict[str, Document] = {"place": {"$subtract": [0, "$priority"]}}


# Counting.


type Call = Callable[[Callable[[Link], Any]], Any]  # makes one call to the store, with a time limit of its own
type Counted = tuple[Document, list[int]]  # the fields of a group, and its count and sums


def tally(call: Call, where: Filter, by: Sequence[GroupField], sums: Sequence[SumField], now: int) -> list[Tally]:
    totals: dict[tuple[Any, ...], list[int]] = {}
    for fields, numbers in _count(call, where, {field for field in by if field != "status"}, sums, now):
        group = tuple([fields[field] for field in by])
        before = totals.get(group, [0] * len(numbers))
        totals[group] = [old + int(new) for old, new in zip(before, numbers, strict=True)]
    return [Tally(group, count, tuple(rest)) for group, (count, *rest) in totals.items()]


def _count(call: Call, where: Filter, by: set[str], sums: Sequence[SumField], now: int) -> Iterator[Counted]:
    group = partial(_group, by=by, sums=sums, now=now)
    large: list[Document] = []
    for part in call(partial(parts_of, where=where, now=now)):
        if "$in" in part.indexed["shelf"] and by.issubset(_IN_SHELF) and not (sums or part.rest):
            yield from call(partial(_count_shelves, part=part))
        elif (size := call(partial(_count_up_to, match=part.indexed, limit=_MOST_PER_CALL))) == _MOST_PER_CALL:
            large.append(part.indexed | part.rest)
        elif size:
            yield from call(partial(group, match=part.indexed | part.rest, index=SHELVES))
    # All at once, these would outlast the time limit of a call.
    for ids in _spans_of_ids(call) if large else ():
        yield from call(partial(group, match={"_id": ids, "$or": large}, index=BY_ID))


def _spans_of_ids(call: Call) -> Iterator[Document]:
    def end_of(link: Link) -> list[Document]:
        options = {"projection": ["_id"], "sort": [("_id", 1)], "hint": BY_ID}
        return link.find(link.jobs, {"_id": rest}, skip=_MOST_PER_CALL, limit=1, **options)

    rest = {"$gte": ""}
    while end := call(end_of):
        yield rest | {"$lt": end[0]["_id"]}
        rest = {"$gte": end[0]["_id"]}
    yield rest


def _count_shelves(link: Link, part: Part) -> list[Counted]:
    """A bare count reads the index alone, and is many times faster than grouping."""
    return [
        (dict(zip(_IN_SHELF, shelf.split("\t", 2)[1:], strict=True), status=part.shown_as), [count])
        for shelf in part.indexed["shelf"]["$in"]
        if (count := _count_up_to(link, part.indexed | {"shelf": shelf}))
    ]


def _group(link: Link, match: Document, index: str, by: set[str], sums: Sequence[SumField], now: int) -> list[Counted]:
    totals = {f"sum_{number}": {"$sum": f"${field}"} for number, field in enumerate(sums)}
    key = {field: _field(field) for field in by}
    key |= {"stored_as": {"$substrBytes": ["$shelf", 0, 1]}, "is_due": {"$lte": ["$rank", now]}}
    stages = [{"$match": match}, {"$group": {"_id": key, "count": {"$sum": 1}, **totals}}]
    found = []
    for group in link.aggregate(link.jobs, stages, hint=index, allowDiskUse=True):
        fields = group["_id"]
        stored_as = int(fields["stored_as"])
        fields["status"] = WAITING if stored_as == DELAYED and fields["is_due"] else stored_as
        found.append((fields, [group[name] for name in ("count", *totals)]))
    return found


def _count_up_to(link: Link, match: Document, limit: int = 0) -> int:
    """A limit of 0 is none."""
    return int(link.command({"count": link.jobs.name, "query": match, "limit": limit, "hint": SHELVES})["n"])


# Trimming.


def trim(link: Link, queue: str, status: int, before: int, keep: int, limit: int) -> int:
    if not (shelves := link.distinct(link.jobs, "shelf", {"shelf": starting_with(shelf_of(status, queue, ""))})):
        return 0
    shelf = {"shelf": {"$in": shelves}}
    old = {**shelf, "rank": {"$lt": before}}
    if limit <= 0 or not link.find(link.jobs, old, projection=["_id"], limit=1, hint=SHELVES):
        return 0
    spare = _count_up_to(link, shelf, keep + limit) - keep
    if spare <= 0:
        return 0
    oldest = link.find(link.jobs, old, projection=["_id"], sort=[("rank", 1), ("seq", 1)], limit=spare, hint=SHELVES)
    return link.delete_by_id(link.jobs, [found["_id"] for found in oldest], old | UNMARKED)
