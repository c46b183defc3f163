"""Atomic changes on a standalone server, which changes only one document at a time.

1. Each document of the plan gets the change's `mark`, provided that it is as it was read and has no
   other mark. What it is to become waits in `next`, where null means deleted. A new document has no
   shelf or value yet, so nobody sees it.
2. One journaled insert, the verdict {_id: mark, commit: true}, makes the change final.
3. Each marked document becomes its `next`, and the verdict is removed.

Whoever meets a mark can finish the change. A mark names the time after which anyone may insert the
opposite verdict and undo it. The first verdict wins, and finishing touches only documents that still
bear the mark, so a client that wakes from a long stall can do no harm.
"""

import secrets
from collections.abc import Callable, Iterable, Sequence

from pymongo import ReturnDocument
from pymongo.collection import Collection

from stoker.errors import TooLarge
from stoker.stores.clock import SECOND, Clock
from stoker.stores.mongo.layout import UNMARKED, Document, changes_for, documents_for, has_token
from stoker.stores.mongo.link import JOURNALED, Conflict, Link, raise_failure
from stoker.stores.mongo.plans import Plan, fields_of, resolve_releases, stale_among, still_as_read
from stoker.stores.pool import RECEIPT_LIFE
from stoker.stores.rows import Move

_LEASE = 2 * SECOND
_LEASE_PER_DOCUMENT = 500
_IMMUTABLE_FIELD = 66
_BECOME_NEXT: list[Document] = [{"$replaceWith": {"$mergeObjects": ["$$ROOT", "$next"]}}, {"$unset": ["mark", "next"]}]


def _stamp(time: int) -> str:
    return f"{time:020}"


class Intents:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock

    def new_mark(self, lease: int) -> str:
        return _stamp(self._clock.estimate() + lease) + secrets.token_hex(8)

    def read(
        self, link: Link, collection: Collection[Document], ids: Sequence[str], fields: list[str] | None
    ) -> dict[str, Document]:
        projection = fields and [*fields, "shelf", "mark"]
        found = self.settled(link, collection, link.by_id(collection, ids, projection=projection), projection)
        return {document["_id"]: document for document in found}

    def in_bulk[T](self, link: Link, work: Callable[[], T]) -> T:
        return work()

    def settled(
        self, link: Link, collection: Collection[Document], found: list[Document], projection: list[str] | None = None
    ) -> list[Document]:
        """These documents after every change that is final, and before any that is not."""
        sure: list[Document] = []
        undecided: set[str | None] = {None}
        while True:
            doubtful = [document for document in found if document.get("mark") not in undecided]
            sure += [document for document in found if document.get("mark") in undecided]
            if not doubtful:
                return [document for document in sure if "shelf" in document or "value" in document]
            # Read again even with no verdict: there is none either once the change is finished.
            undecided.update(self.resolve(link, {document["mark"] for document in doubtful}))
            found = link.by_id(collection, [document["_id"] for document in doubtful], projection=projection)

    def resolve(self, link: Link, marks: Iterable[str]) -> list[str]:
        """Finish the changes that are decided or overdue, and return the marks of the others."""
        marks = list(marks)
        verdicts = {verdict["_id"]: verdict["commit"] for verdict in link.by_id(link.intents, marks)}
        now = _stamp(self._clock.estimate())
        verdicts |= {mark: _decide(link, mark, False) for mark in marks if mark not in verdicts and mark < now}
        for mark, commit in verdicts.items():
            _finish(link, mark, commit, [link.jobs, link.records])
        return [mark for mark in marks if mark not in verdicts]

    def recover(self, link: Link) -> None:
        """Finish what clients that died have left behind."""
        marked = {"mark": {"$gt": ""}}
        self.resolve(link, {*link.distinct(link.jobs, "mark", marked), *link.distinct(link.records, "mark", marked)})

    def sweep(self, link: Link) -> None:
        self.recover(link)  # a verdict must outlast its marks
        link.delete_all(link.intents, {"_id": {"$lt": _stamp(self._clock.estimate() - round(RECEIPT_LIFE * SECOND))}})

    def move(self, link: Link, moves: Sequence[Move]) -> list[str]:
        """Apply moves one by one, with no intent, and return the ids of the stale ones."""
        stale: list[str] = []

        def attempt() -> list[str]:
            nonlocal moves
            refused = _update_each(link, [move for move in moves if not move.drop])
            if drops := [move for move in moves if move.drop]:
                refused += _drop_each(link, drops, self.new_mark(_LEASE + len(drops) * _LEASE_PER_DOCUMENT))
            gone = stale_among(link, self.read, refused)
            stale.extend(gone)
            moves = [move for move in refused if move.old.id not in gone]
            if moves:  # they are marked
                raise Conflict
            return stale

        return link.contend(attempt)


class Intent:
    """One call's change. It outlives the connection, so that a later try can learn how an earlier one ended."""

    def __init__(self, intents: Intents, make_plan: Callable[[Link], Plan]) -> None:
        self._intents, self._make_plan = intents, make_plan
        self._plan = Plan()
        self._mark = ""
        self._commit: bool | None = None
        self._lease = _LEASE

    def carry_out(self, link: Link) -> Plan:
        return link.contend(lambda: self._attempt(link), lambda: self._intents.recover(link))

    def _attempt(self, link: Link) -> Plan:
        if not self._mark:
            plan = self._plan = self._make_plan(link)
            size = len(plan.expected) + len(plan.writes) + len(plan.moves) + len(plan.adds) + len(plan.releases)
            if not size:
                return plan
            self._mark, self._commit = self._intents.new_mark(self._lease + size * _LEASE_PER_DOCUMENT), None
            try:
                _mark_all(link, plan, self._mark)
            except Conflict:
                self._commit = False
            except TooLarge:
                _finish(link, self._mark, False, [link.jobs, link.records])
                raise
            else:
                self._commit = _decide(link, self._mark, True)
                self._lease *= 1 if self._commit else 2  # we were taken for dead
        elif self._commit is None:
            self._commit = _decide(link, self._mark, False)

        plan = self._plan
        used = [link.jobs] * bool(plan.moves or plan.adds) + [link.records] * bool(plan.expected or plan.writes)
        _finish(link, self._mark, self._commit, used, deletes=not self._commit or _deletes(plan))
        if not self._commit:
            self._mark = ""
            raise Conflict
        link.delete_all(link.intents, {"_id": self._mark})
        return plan


def _deletes(plan: Plan) -> bool:
    return (
        any(move.drop for move in plan.moves)
        or any(write.value is None for write in plan.writes.values())
        or any(seen is None and key not in plan.writes for key, seen in plan.expected.items())
    )


def _mark_all(link: Link, plan: Plan, mark: str) -> None:
    def mark_each(collection: Collection[Document], updates: list[Document]) -> None:
        if link.write("update", collection, updates) < len(updates):
            raise Conflict

    keys = sorted(plan.expected.keys() | plan.writes.keys())
    mark_each(link.records, [_record_marking(plan, key, mark) for key in keys])
    resolve_releases(link, plan)
    mark_each(link.jobs, [_row_marking(move, mark) for move in plan.moves])
    added = documents_for(plan.adds)
    for document in added:
        document["mark"], document["next"] = mark, {"shelf": document.pop("shelf")}
    link.write("insert", link.jobs, added)


def _row_marking(move: Move, mark: str) -> Document:
    return {"q": _guard(move), "u": {"$set": {"mark": mark, "next": None if move.drop else changes_for(move)}}}


def _record_marking(plan: Plan, key: str, mark: str) -> Document:
    seen, write = plan.expected.get(key), plan.writes.get(key)
    match: Document = {"_id": key, "mark": {"$exists": False}}
    if seen is not None:
        match |= {"value": seen["value"], "expires_at": seen["expires_at"]}
    elif key in plan.expected:
        match["value"] = {"$exists": False}
    if write is None:
        after: Document | None = None if seen is None else {}
    else:
        after = None if write.value is None else fields_of(write)
    return {"q": match, "u": {"$set": {"mark": mark, "next": after}}, "upsert": seen is None}


def _decide(link: Link, mark: str, commit: bool) -> bool:
    """Offer a verdict, and return the one that stands. The journal is in order, so it syncs the marks too."""
    verdict = link.intents.with_options(write_concern=JOURNALED).find_one_and_update(
        {"_id": mark}, {"$setOnInsert": {"commit": commit}}, upsert=True, return_document=ReturnDocument.AFTER
    )
    return verdict is not None and verdict["commit"]


def _finish(
    link: Link, mark: str, commit: bool, collections: list[Collection[Document]], *, deletes: bool = True
) -> None:
    # Jobs come before records: whoever next holds a key's record must see the rows parked under it.
    for collection in collections:
        if deletes:
            link.delete_all(
                collection, {"mark": mark, **({"next": None} if commit else {"shelf": None, "value": None})}
            )
        link.update_all(collection, {"mark": mark}, _BECOME_NEXT if commit else {"$unset": {"mark": 1, "next": 1}})


def _guard(move: Move) -> Document:
    return {"_id": move.old.id, **has_token(move.old.token), **UNMARKED}


def _update_each(link: Link, moves: list[Move]) -> list[Move]:
    """Returns the moves that did not match.

    A reply counts matches but lists errors, so a miss is made an error: an upsert that would alter its own id.
    """
    updates = [
        {"q": _guard(move), "u": {"$set": changes_for(move), "$setOnInsert": {"_id": 0}}, "upsert": True}
        for move in moves
    ]
    refused = []
    for start, reply in link.send("update", link.jobs, updates, ordered=False):
        for failure in reply.get("writeErrors", ()):
            if failure["code"] != _IMMUTABLE_FIELD:
                raise_failure(failure)
            refused.append(moves[start + failure["index"]])
    return refused


def _drop_each(link: Link, moves: list[Move], mark: str) -> list[Move]:
    """Returns the moves that did not match.

    A delete counts its rows but does not name them, so a mark first settles which of them are ours to delete.
    """
    matches = still_as_read([move.old for move in moves])
    markings = [{"q": match | UNMARKED, "u": {"$set": {"mark": mark}}, "multi": True} for match in matches]
    ours = {move.old.id for move in moves}
    if link.write("update", link.jobs, markings) < len(moves):
        ours = {found["_id"] for found in link.find(link.jobs, {"mark": mark}, projection=["_id"])}
    if link.delete_all(link.jobs, {"mark": mark}) < len(ours):
        return moves  # we were taken for dead, and cannot tell who deleted those that are gone
    return [move for move in moves if move.old.id not in ours]
