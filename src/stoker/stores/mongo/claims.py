"""Claiming. There is no skip-locked: candidates are read, and stamped if they are still as they were."""

import time
from collections.abc import Sequence

from stoker.stores.mongo.intents import Intents
from stoker.stores.mongo.layout import BY_ID, SHELVES, UNMARKED, Document, load_rows, shelf_of, value_of
from stoker.stores.mongo.link import Conflict, Link
from stoker.stores.mongo.plans import still_as_read
from stoker.stores.mongo.transactions import Transactions
from stoker.stores.rows import ACTIVE, DELAYED, WAITING, Claim, Row, Want

_MOST_AT_ONCE = 5000
_FEW_LANES = 2
_FIRST_LOOK = 32
_SECONDS_PER_ROW = 30e-6
_PATIENCE = 1.0
_INTO_WAITING: list[Document] = [
    {
        "$set": {
            "shelf": {"$concat": [str(WAITING), {"$substrBytes": ["$shelf", 1, -1]}]},
            "rank": {"$subtract": [0, {"$ifNull": ["$priority", 0]}]},
        }
    }
]


def claim_rows(link: Link, writer: Transactions | Intents, claim: Claim, now: int) -> tuple[list[Row], int]:
    """The rows taken, and when the next delayed one is due."""
    wants = _not_held_back(link, writer, claim.wants, now)
    if not wants:
        return [], 0
    next_due = _promote(link, wants, now)
    shelves = {shelf_of(WAITING, want.queue, want.lane): want for want in wants}
    if len(shelves) > _FEW_LANES:
        in_use = set(link.distinct(link.jobs, "shelf", {"shelf": {"$in": list(shelves)}}))
        wants = [want for shelf, want in shelves.items() if shelf in in_use]

    claimed: list[Row] = []
    room = max(claim.max_bytes, 1)
    for want in wants:
        while len(claimed) < claim.limit and room > 0:
            taken = _take(link, writer, want, claim, min(claim.limit - len(claimed), _MOST_AT_ONCE), room, now)
            if taken is None:
                break
            claimed += taken
            room -= _weight(taken)
    return claimed, 0 if claimed else next_due


def _not_held_back(link: Link, writer: Transactions | Intents, wants: Sequence[Want], now: int) -> list[Want]:
    guards = writer.read(link, link.records, list({want.unless for want in wants if want.unless}), None)
    return [want for want in wants if value_of(guards.get(want.unless), now) is None]


def _take(
    link: Link, writer: Transactions | Intents, want: Want, claim: Claim, limit: int, room: int, now: int
) -> list[Row] | None:
    """Those of the first rows that no one else took meanwhile, or None if the shelf is empty."""
    shelf = shelf_of(WAITING, want.queue, want.lane)
    skip, patient_until = 0, time.monotonic() + _PATIENCE

    def head(count: int, room: int) -> list[Row]:
        rows = _within(_head(link, shelf, skip, count, now), room)
        # The lane may have been held back since the claim began, and these rows added after that.
        return rows if rows and _not_held_back(link, writer, [want], now) else []

    def stamp_all(first: list[Row]) -> list[Row]:
        # Holding the first few keeps other claims off the shelf, before they have paid for reading the rest.
        taken = _stamp(link, shelf, first, claim, now)
        left = room - _weight(taken)
        if len(taken) == _FIRST_LOOK < limit and left > 0:
            taken += _stamp(link, shelf, head(limit - len(taken), left), claim, now)
        return taken

    def attempt() -> list[Row] | None:
        nonlocal skip
        if not (rows := head(min(limit, _FIRST_LOOK), room)):
            if not skip:
                return None
            skip = 0
            raise Conflict
        try:
            return writer.in_bulk(link, lambda: stamp_all(rows))
        except Conflict:
            # Their holder may have died. There is no telling how many it holds, so look ever further behind them.
            if time.monotonic() > patient_until:
                skip = 2 * skip + len(rows)
            raise

    # The rival's claim is most likely as large as ours, and trying again before it ends only slows it.
    return link.contend(attempt, lambda: writer.recover(link), min(0.001 + limit * _SECONDS_PER_ROW, 0.03))


def _promote(link: Link, wants: Sequence[Want], now: int) -> int:
    """Move due rows to their waiting shelves. Returns a time before which no other is due."""
    delayed = {"shelf": {"$in": [shelf_of(DELAYED, want.queue, want.lane) for want in wants]}}

    def soonest(match: Document, field: str, limit: int) -> list[Document]:
        return link.find(link.jobs, match, projection=[field], sort=[("rank", 1)], limit=limit, hint=SHELVES)

    first = soonest(delayed, "rank", 1)
    if first and first[0].get("rank", 0) <= now:
        due = {**delayed, "rank": {"$not": {"$gt": now}}, **UNMARKED}
        ids = [found["_id"] for found in soonest(due, "_id", _MOST_AT_ONCE)]
        link.write("update", link.jobs, [_for_all({"_id": {"$in": ids}, **due}, _INTO_WAITING)])
        first = soonest({**delayed, **UNMARKED}, "rank", 1)
    return int(first[0].get("rank", now)) if first else 0


def _head(link: Link, shelf: str, skip: int, limit: int, now: int) -> list[Row]:
    # A single batch is at most 16 MiB, however large the payloads.
    reply = link.command(
        {
            "find": link.jobs.name,
            "filter": {"shelf": shelf, **UNMARKED},
            "sort": {"rank": 1, "seq": 1},
            "hint": SHELVES,
            "skip": skip,
            "limit": limit,
            "batchSize": limit,
            "singleBatch": True,
        }
    )
    return load_rows(reply["cursor"]["firstBatch"], now)


def _weight(rows: list[Row]) -> int:
    return sum([len(row.payload) for row in rows])


def _within(rows: list[Row], room: int) -> list[Row]:
    for count, row in enumerate(rows, 1):
        room -= len(row.payload)
        if room <= 0:
            return rows[:count]
    return rows


def _stamp(link: Link, shelf: str, rows: list[Row], claim: Claim, now: int) -> list[Row]:
    ours = {"shelf": shelf_of(ACTIVE, claim.worker), "token": claim.token}
    update = {"$set": {**ours, "started_at": now}, "$inc": {"attempt": 1}}
    guard = {"shelf": shelf, **UNMARKED}
    updates = [_for_all(match | guard, update) for match in still_as_read(rows)]
    if damaged := [row.id for row in rows if not row.name]:  # the active shelf will not tell their queue
        naming = _for_all({"_id": {"$in": damaged}, **guard}, {"$set": {"queue": rows[0].queue}})
        link.write("update", link.jobs, [naming])
    if link.write("update", link.jobs, updates) < len(rows):
        match = {"_id": {"$in": [row.id for row in rows]}, **ours}
        won = {found["_id"] for found in link.find(link.jobs, match, projection=["_id"], hint=BY_ID)}
        rows = [row for row in rows if row.id in won]
    for row in rows:
        row.status, row.worker, row.token, row.started_at = ACTIVE, claim.worker, claim.token, now
        row.attempt += 1
    return rows


def _for_all(match: Document, update: Document | list[Document]) -> Document:
    return {"q": match, "u": update, "multi": True, "hint": BY_ID}
