"""The plain values that cross the store contract.

Times are whole microseconds since the epoch, and 0 means "not set". Bytes are opaque to a store.
Text never holds a control character, so a store may join texts with one.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Final, Literal

from msgspec import Struct

# These numbers are part of the stored format.
WAITING: Final = 0
DELAYED: Final = 1
BLOCKED: Final = 2
ACTIVE: Final = 3
COMPLETED: Final = 4
FAILED: Final = 5
CANCELLED: Final = 6
LIVE: Final = (WAITING, DELAYED, BLOCKED, ACTIVE)
FINISHED: Final = (COMPLETED, FAILED, CANCELLED)

MAIN_LANE: Final = ""
MESSAGE_LANE: Final = "message"
INTAKE_LANE: Final = "intake"  # jobs that a worker has yet to admit; never claimed
WORKER_RECORDS: Final = "worker:"


class Row(Struct, array_like=True, gc=False):
    """One stored job. A store never changes a Row that it was given.

    A delayed row whose `run_at` has come is waiting in every answer (rows, filters and tallies),
    whether or not the store has moved it yet.
    """

    # Fixed when the row is added.
    id: str  # 26 lower-case hex digits, made by the client; they sort by time of creation
    queue: str
    name: str  # "" in a row too damaged to read, whose raw bytes are then its payload
    payload: bytes
    priority: int = 0  # fits 32 signed bits
    options: bytes = b""

    # Replaced by a move.
    run_at: int = 0
    status: int = WAITING
    lane: str = MAIN_LANE  # a queue's lanes are claimed separately
    token: int = 0  # guards every move; below 2**53
    attempt: int = 0
    progress: int = 0
    started_at: int = 0
    finished_at: int = 0  # set if and only if the status is one of FINISHED
    worker: str = ""  # set only while ACTIVE
    parked_on: str = ""  # set only while BLOCKED
    result: bytes = b""
    notes: bytes = b""

    # Assigned by the store when the row is added, and kept for life. Rows of one call may share it.
    seq: int = 0


class Move(Struct, gc=False):
    """Replace a row, provided that it still exists and its token is still `old.token`.

    `old` is the row as the store gave it. A move may lead from any status to any other, except that
    only a claim makes a row ACTIVE or changes whose it is. A move that changes anything but the progress
    changes the token too. One call holds at most one move per row.
    """

    old: Row
    new: Row
    drop: bool = False  # delete the row instead


def requeues(moves: Sequence[Move]) -> bool:
    return any(move.new.status <= DELAYED and not move.drop for move in moves)


class Want(Struct, frozen=True):
    """A lane to claim from. It is skipped while the record `unless` exists, even by a claim under way."""

    queue: str
    lane: str = MAIN_LANE
    unless: str = ""


class Claim(Struct):
    """Take waiting rows: each lane in turn, in order of place, until `limit` is reached.

    Where many lanes have rows, a store may first take an equal share from each.
    A claimed row becomes ACTIVE with this `worker` and `token`, `attempt` one higher and `started_at`
    now. The store stops soon after the payloads taken pass `max_bytes`, but takes at least one row.
    """

    worker: str
    token: int
    wants: Sequence[Want]
    limit: int
    max_bytes: int = 8 << 20


class Exchanged(Struct):
    claimed: list[Row]
    stale: list[str]  # ids of the moves that were not applied
    # After a claim that took nothing: no delayed row of the wanted lanes is due before this time,
    # and 0 means that there is none. It may be too early, but is in the past only if another claim
    # at once could find more.
    next_due: int = 0


class Write(Struct):
    """Set a keyed record, or delete it with None. Once it has expired, a record does not exist."""

    key: str
    value: bytes | None
    expires_at: int = 0


class Listed(Struct, gc=False):
    """A record, without its value."""

    key: str
    size: int  # of the value, in bytes
    expires_at: int


class Release(Struct):
    """Unblock the first `count` rows parked on a tag, in order of place, and give them this token.

    Each becomes waiting, or delayed if its `run_at` is still to come.
    """

    parked_on: str
    count: int
    token: int


class Step(Struct):
    """Changes that happen together or not at all.

    A step applies if every record in `expect` has that value (None: does not exist) and none of its
    moves is stale. Its releases come last, so they see the rows that it parked. The steps of one
    call share no row, no step writes a record that another expects or writes, and no two releases
    of one call name the same tag.
    """

    expect: Mapping[str, bytes | None] = {}
    writes: Sequence[Write] = ()
    moves: Sequence[Move] = ()
    adds: Sequence[Row] = ()
    releases: Sequence[Release] = ()


class Filter(Struct, frozen=True):
    """Rows that meet every condition. None matches all, and an empty sequence matches nothing."""

    queues: Sequence[str] | None = None
    statuses: Sequence[int] | None = None
    names: Sequence[str] | None = None
    messages: bool | None = None  # whether the lane is MESSAGE_LANE
    id_from: str | None = None  # id >= this, compared as text
    id_below: str | None = None  # id < this
    lane: str | None = None

    def matches(self, row: Row) -> bool:
        return (
            (self.queues is None or row.queue in self.queues)
            and (self.statuses is None or row.status in self.statuses)
            and (self.names is None or row.name in self.names)
            and (self.messages is None or self.messages == (row.lane == MESSAGE_LANE))
            and (self.lane is None or row.lane == self.lane)
            and (self.id_from is None or row.id >= self.id_from)
            and (self.id_below is None or row.id < self.id_below)
        )


SortField = Literal["id", "place", "run_at", "started_at", "finished_at", "priority", "attempt"]
GroupField = Literal["queue", "lane", "status", "name", "priority", "attempt"]
SumField = Literal["attempt", "progress", "priority"]
Position = tuple[Any, ...]


class Order(Struct, frozen=True):
    """A total order of rows. "place" is the order in which they would be claimed."""

    field: SortField = "id"
    descending: bool = False

    def position(self, row: Row) -> Position:
        if self.field == "id":
            return (row.id,)
        if self.field == "place":
            return (-row.priority, row.seq, row.id)
        return (getattr(row, self.field), row.id)


class Tally(Struct):
    group: tuple[Any, ...]
    count: int
    sums: tuple[int, ...] = ()


def tally_rows(batches: Iterable[Sequence[Row]], by: Sequence[GroupField], sums: Sequence[SumField]) -> list[Tally]:
    """Tally by reading every row, for what a store cannot count by itself."""
    totals: dict[tuple[Any, ...], list[int]] = {}
    for rows in batches:
        for row in rows:
            total = totals.setdefault(tuple([getattr(row, field) for field in by]), [0] * (1 + len(sums)))
            total[0] += 1
            for place, field in enumerate(sums, 1):
                total[place] += getattr(row, field)
    return [Tally(group, count, tuple(rest)) for group, (count, *rest) in totals.items()]
