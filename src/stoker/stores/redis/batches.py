"""Turning adds and moves into batches, so that a script spends a few commands on each and not on each row."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from operator import attrgetter, countOf

from msgspec import Struct
from msgspec.structs import replace

from stoker.stores.redis import layout
from stoker.stores.rows import ACTIVE, BLOCKED, DELAYED, WAITING, Move, Row

_FEWEST_FOR_RUNS = 16  # fewer would save little, and a run leaves its state in each body for life
_state_when_added = attrgetter("queue", "lane", "status", "parked_on", "priority", "run_at", "notes")


class Entry(Struct, omit_defaults=True):
    """An index, and the members that a batch has in it."""

    key: str
    members: list[str] | None = None  # None: the ids themselves
    seq_at: int | None = None
    id_at: int | None = None
    tags: list[str] | None = None  # each member goes to the index whose key ends with its own tag
    has_runs: bool = False


class Batch(Struct, omit_defaults=True):
    ids: list[str]
    tokens: list[int] | None = None  # None: the rows are new
    leaves: list[Entry] | None = None
    worker: str | None = None  # who stops holding them
    joins: list[Entry] | None = None  # besides the index of ids
    lane: str | None = None
    status: int | None = None
    states: int | None = None  # an offset in ARGV; None: the rows are dropped
    bodies: int | None = None
    alike: bool = False  # the state and members of the first row stand for those of all
    rank: str | None = None  # up to its seq, for new rows that are stored as runs (see `lua/runs.lua`)


class Blobs(list[bytes]):
    """The bytes that follow a request in ARGV."""

    def put(self, value: bytes) -> int:
        """Returns the value's index."""
        self.append(value)
        return len(self) + 1

    def put_all(self, values: list[bytes]) -> int:
        """Returns the index before that of the first value."""
        offset = len(self) + 1
        self.extend(values)
        return offset


def of_adds(rows: Sequence[Row], blobs: Blobs) -> list[Batch]:
    if _are_alike(rows):
        return [_of_like_adds(rows, blobs, alike=True, has_queue_to_itself=True)]
    groups: defaultdict[tuple[str, str, int], list[Row]] = defaultdict(list)
    for row in rows:
        groups[row.queue, row.lane, row.status].append(row)
    per_queue = Counter([queue for queue, _, _ in groups])
    return [_of_like_adds(each, blobs, _are_alike(each), per_queue[each[0].queue] == 1) for each in groups.values()]


def _are_alike(rows: Sequence[Row]) -> bool:
    return bool(rows) and countOf(map(_state_when_added, rows), _state_when_added(rows[0])) == len(rows)


def _of_like_adds(rows: Sequence[Row], blobs: Blobs, alike: bool, has_queue_to_itself: bool) -> Batch:
    batch = Batch([row.id for row in rows], bodies=blobs.put_all(layout.pack_bodies(rows)), alike=alike)
    if alike and has_queue_to_itself and rows[0].status == WAITING and len(rows) >= _FEWEST_FOR_RUNS:
        batch.rank = layout.rank_before_seq(rows[0].priority)
    _arrive(batch, [replace(row, seq=0) if row.seq else row for row in (rows[:1] if alike else rows)], blobs)
    return batch


def of_moves(moves: Sequence[Move], blobs: Blobs) -> list[Batch]:
    groups: defaultdict[object, list[Move]] = defaultdict(list)
    for move in moves:
        old, new = move.old, move.new
        groups[old.queue, old.lane, old.status, old.worker, new.lane, new.status, move.drop].append(move)
    return [_of_like_moves(group, blobs) for group in groups.values()]


def _of_like_moves(moves: list[Move], blobs: Blobs) -> Batch:
    first, olds = moves[0], [move.old for move in moves]
    was = first.old.status
    # Promotion changes no token, so the row may be in the indexes of either status.
    statuses = (WAITING, DELAYED) if was in (WAITING, DELAYED) else (was,)
    lane = layout.lane_name(first.old.queue, first.old.lane)
    leaves = [Entry(layout.index_key("id", status, lane)) for status in statuses]
    leaves += [*_entries(olds, status) for status in statuses]
    batch = Batch([row.id for row in olds], [row.token for row in olds], leaves)
    if was == ACTIVE and (first.drop or first.new.status != ACTIVE):
        batch.worker = first.old.worker
    if not first.drop:
        _arrive(batch, [move.new for move in moves], blobs)
    return batch


def _arrive(batch: Batch, rows: list[Row], blobs: Blobs) -> None:
    first = rows[0]
    batch.lane, batch.status = layout.lane_name(first.queue, first.lane), first.status
    batch.joins = [] if batch.rank else _entries(rows, first.status)
    batch.states = blobs.put_all(layout.pack_states(rows))


def _entries(rows: list[Row], status: int) -> list[Entry]:
    lane = layout.lane_name(rows[0].queue, rows[0].lane)
    entries = []
    for field in layout.INDEXED[status]:
        key = layout.index_key(field, status, lane)
        members = layout.members(field, rows)
        entries.append(Entry(key, members, layout.SEQ_AT.get(field), layout.ID_AT[field], has_runs=status == WAITING))
    if status == BLOCKED:
        tags = [row.parked_on for row in rows]
        key, own_tags = (f"parked:{tags[0]}", None) if len(set(tags)) == 1 else ("parked:", tags)
        members = layout.members("parked", rows)
        entries.append(Entry(key, members, layout.SEQ_AT["parked"], layout.ID_AT["parked"], own_tags))
    return entries
