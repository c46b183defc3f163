"""Working out what a call's steps come to, from a few batched reads.

A plan is then written all at once, by a transaction or an intent. Either finds out whether what
was read has changed meanwhile.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace
from pymongo.collection import Collection

from stoker.stores.mongo.layout import FORMAT_ID, Document, check_size, has_token, load_rows, shelf_of, value_of
from stoker.stores.mongo.link import Link, in_parts
from stoker.stores.rows import BLOCKED, DELAYED, WAITING, Move, Order, Release, Row, Step, Write, requeues

# Documents by id, with these fields or all.
Read = Callable[[Link, Collection[Document], Sequence[str], list[str] | None], dict[str, Document]]

_LAST_SEQ = 2**64


class Plan(Struct):
    applied: list[bool] = []
    expected: dict[str, Document | None] = {}  # the records that must stay as they were read
    writes: dict[str, Write] = {}
    moves: list[Move] = []
    adds: list[Row] = []
    releases: list[Release] = []  # until `resolve_releases`
    now: int = 0

    def makes_work(self) -> bool:
        return bool(self.adds) or requeues(self.moves) or any(write.value is None for write in self.writes.values())


def fields_of(write: Write) -> Document:
    check_size(f"The record {write.key!r:.80}", write.value or b"")
    return {"value": write.value, "expires_at": write.expires_at}


def still_as_read(rows: Iterable[Row]) -> list[Document]:
    """Matches that between them meet each of these rows, unless its token has changed."""
    by_token: dict[int, list[str]] = {}
    for row in rows:
        by_token.setdefault(row.token, []).append(row.id)
    return [{"_id": {"$in": part}, **has_token(token)} for token, ids in by_token.items() for part in in_parts(ids)]


def stale_among(link: Link, read: Read, moves: Sequence[Move]) -> set[str]:
    found = read(link, link.jobs, [move.old.id for move in moves], ["token"])
    tokens = {job_id: document.get("token", 0) for job_id, document in found.items()}
    return {move.old.id for move in moves if tokens.get(move.old.id) != move.old.token}


def plan_steps(link: Link, read: Read, steps: Sequence[Step], now: int) -> Plan:
    records = read(link, link.records, list({*step.expect for step in steps}), None)
    stale = stale_among(link, read, [*step.moves for step in steps])
    plan = Plan(now=now)
    for step in steps:
        holds = all(value_of(records.get(key), now) == value for key, value in step.expect.items())
        plan.applied.append(holds and not any(move.old.id in stale for move in step.moves))
        if plan.applied[-1]:
            plan.expected.update({key: records.get(key) for key in step.expect})
            plan.writes.update({write.key: write for write in step.writes})
            plan.moves += step.moves
            plan.adds += step.adds
            plan.releases += [release for release in step.releases if release.count > 0]
    return plan


def resolve_releases(link: Link, plan: Plan) -> None:
    """Turn releases into moves, or amend the moves and adds of rows that the same call parks.

    Call it once the plan's records are held: until then, a row can still be parked under them.
    """
    releases, now = plan.releases, plan.now
    if not releases:
        return
    moves = {move.old.id: move for move in plan.moves}
    adds = {row.id: replace(row, seq=_LAST_SEQ + number) for number, row in enumerate(plan.adds)}
    leaving = Counter(move.old.parked_on for move in plan.moves if move.old.status == BLOCKED)
    stored = _first_parked(link, {each.parked_on: each.count + leaving[each.parked_on] for each in releases}, now)

    parked: dict[str, list[Row]] = {}
    arriving = [move.new for move in plan.moves if not move.drop]
    for row in [*[row for row in stored if row.id not in moves], *arriving, *adds.values()]:
        if row.status == BLOCKED:
            parked.setdefault(row.parked_on, []).append(row)

    for release in releases:
        for row in sorted(parked.get(release.parked_on, ()), key=Order("place").position)[: release.count]:
            freed = replace(row, status=DELAYED if row.run_at > now else WAITING, parked_on="", token=release.token)
            if row.id in adds:
                adds[row.id] = freed
            else:
                moves[row.id] = Move(moves[row.id].old if row.id in moves else row, freed)
    plan.moves, plan.adds = list(moves.values()), list(adds.values())


def _first_parked(link: Link, counts: dict[str, int], now: int) -> list[Row]:
    # $lookup walks the head of each tag's shelf in one command. Its limit must be a constant, so
    # tags are grouped by the next power of two.
    groups: dict[int, list[str]] = {}
    for tag, count in counts.items():
        groups.setdefault(1 << (count - 1).bit_length(), []).append(shelf_of(BLOCKED, tag))
    found: list[Document] = []
    for limit, shelves in groups.items():
        head = [{"$sort": {"rank": 1, "seq": 1}}, {"$limit": limit}, {"$unset": ["payload", "result", "next"]}]
        join = {"from": link.jobs.name, "localField": "shelf", "foreignField": "shelf", "pipeline": head, "as": "row"}
        for part in in_parts(shelves):
            stages: list[Document] = [
                {"$match": {"_id": FORMAT_ID}},
                {"$project": {"shelf": {"$literal": part}}},
                {"$unwind": "$shelf"},
                {"$lookup": join},
                {"$unwind": "$row"},
                {"$replaceWith": "$row"},
            ]
            found += link.aggregate(link.records, stages)
    return load_rows(found, now)
