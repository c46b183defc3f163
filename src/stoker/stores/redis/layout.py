"""How a row is spelt in the keys that `lua/common.lua` maps. All of it is part of the stored format."""

from collections.abc import Sequence
from typing import Final

from msgspec import DecodeError, Raw, Struct, msgpack

from stoker.stores.rows import ACTIVE, BLOCKED, DELAYED, FINISHED, WAITING, Position, Row

FORMAT: Final = 1
ID_LENGTH: Final = 26
MANY: Final = 1 << 31  # Lua would hand a much larger count to Redis as a float
SEPARATOR: Final = "\x1f"
# The orders in which each status is indexed, besides that of its ids.
INDEXED: Final[dict[int, tuple[str, ...]]] = {
    WAITING: ("place",),
    DELAYED: ("place", "run_at"),
    BLOCKED: ("place",),
    ACTIVE: (),
    **dict.fromkeys(FINISHED, ("finished_at",)),
}
# Where seq and the id start in a member, for the script that fills them in.
SEQ_AT: Final = {"place": 8, "parked": 8, "run_at": 16 + ID_LENGTH + 1 + 8}
ID_AT: Final = {"place": 20, "parked": 20, "run_at": 16, "finished_at": 16}
_NEVER: Final = bytes(8)
_ZERO: Final = 1 << 63
_TOP_PRIORITY: Final = (1 << 31) - 1


class State(Struct, array_like=True, gc=False):
    """All of a row but its id and body. Lua finds the token at byte 1, so 15 fields is the most.

    A claim or a release does not decode a state. It puts the first four fields in front, which makes
    the old one `under`; the next move writes a flat one again.
    """

    token: int
    status: int
    holder: str  # the worker, or the tag that it is parked on
    started_at: int
    under: State | None
    queue: str = ""
    lane: str = ""
    priority: int = 0
    run_at: int = 0
    attempt: int = 0
    progress: int = 0
    finished_at: int = 0
    result: bytes = b""
    notes: bytes = b""
    seq: int = 0


encode: Final = msgpack.Encoder().encode
_decode_state: Final = msgpack.Decoder(State).decode
_decode_body: Final = msgpack.Decoder(tuple[Raw, tuple[str, bytes, bytes]]).decode


def pack_bodies(rows: Sequence[Row]) -> list[bytes]:
    """The second half of each body. The script adds the first."""
    return [encode((row.name, row.payload, row.options)) for row in rows]


def pack_states(rows: Sequence[Row]) -> list[bytes]:
    return [
        encode((
            row.token, row.status, row.worker or row.parked_on, row.started_at, None, row.queue, row.lane,
            row.priority, row.run_at, row.attempt, row.progress, row.finished_at, row.result, row.notes,
            row.seq,
        ))
        for row in rows
    ]  # fmt: skip


def overlay(token: int, status: int, worker: str = "", started_at: int = 0) -> bytes:
    """What to put in front of a packed state to claim or release its row."""
    return encode((token, status, worker, started_at, None))[:-1]


def unpack_state(packed: bytes) -> State | None:
    """None if it is damaged."""
    try:
        return _flatten(_decode_state(packed))
    except DecodeError, UnicodeDecodeError:
        return None


def _flatten(top: State) -> State:
    if top.under is None:
        return top
    state = _flatten(top.under)
    state.token, state.status, state.holder = top.token, top.status, top.holder
    if top.status == ACTIVE:
        state.started_at = top.started_at
        state.attempt += 1
    return state


def unpack_rows(
    ids: Sequence[str],
    bodies: Sequence[bytes | None],
    states: Sequence[bytes | None],
    now: int,
    on_top: bytes = b"",
    lane: str = "",
) -> list[Row]:
    """The rows that have a readable state; or all of them, if they were claimed from a lane with this overlay."""
    rows = []
    last: object = ...
    for id, body, packed in zip(ids, bodies, states, strict=True):
        try:
            in_run, (name, payload, options) = _decode_body(body or b"")
            if packed is None and not on_top:
                packed = bytes(in_run)
        except DecodeError, UnicodeDecodeError:
            name, payload, options = "", body or b"", b""
        if packed != last:  # rows that were added together mostly have the same
            if packed is None or (found := unpack_state(on_top + packed)) is None:
                if on_top:
                    rows.append(_claimed_blind(id, body or b"", on_top, lane))
                continue
            last, state = packed, found
            status = WAITING if state.status == DELAYED and state.run_at <= now else state.status
            worker, parked_on = (state.holder, "") if status == ACTIVE else ("", state.holder)
        rows.append(Row(
            id, state.queue, name, payload, state.priority, options, state.run_at, status, state.lane,
            state.token, state.attempt, state.progress, state.started_at, state.finished_at, worker,
            parked_on, state.result, state.notes, state.seq,
        ))  # fmt: skip
    return rows


def _claimed_blind(id: str, body: bytes, on_top: bytes, lane_name: str) -> Row:
    """What the claim itself says of a row whose state is damaged, which is enough to move it."""
    claim = _decode_state(on_top + encode(None))
    queue, _, lane = lane_name.partition(SEPARATOR)
    return Row(
        id, queue, "", body, status=ACTIVE, lane=lane, token=claim.token, attempt=1, started_at=claim.started_at,
        worker=claim.holder,
    )  # fmt: skip


def pack_record(value: bytes, expires_at: int) -> bytes:
    return expires_at.to_bytes(8, signed=True) + value


def unpack_records(keys: Sequence[str], records: Sequence[bytes | None], now: int) -> dict[str, bytes]:
    """Those that exist and have not expired."""
    return {
        key: record[8:]
        for key, record in zip(keys, records, strict=True)
        if record is not None and (record.startswith(_NEVER) or int.from_bytes(record[:8], signed=True) > now)
    }


def lane_name(queue: str, lane: str) -> str:
    return queue + SEPARATOR + lane


def lanes_of(queue: str) -> tuple[str, str]:
    """The bounds of a queue's lanes in the index of lanes."""
    return f"[{queue}{SEPARATOR}", f"({queue}{chr(ord(SEPARATOR) + 1)}"


def index_key(field: str, status: int, lane: str) -> str:
    return f"{field}:{status}:{lane}"


def sortable(number: int) -> str:
    """Any 64-bit number as text that sorts as it does."""
    return (number + _ZERO).to_bytes(8).hex()


def due_bound(now: int) -> str:
    return "(" + sortable(now + 1)


def time_of(member: bytes) -> int:
    return int(member[:16], 16) - _ZERO


def _rank(priority: int, seq: int) -> str:
    return ((_TOP_PRIORITY - priority) << 48 | seq).to_bytes(10).hex()


def rank_before_seq(priority: int) -> str:
    return (_TOP_PRIORITY - priority).to_bytes(4).hex()


def sort_text(field: str, position: Position) -> str:
    """A position as text that sorts as it does. The members of that order's index start with it."""
    id: str = position[-1]
    if field == "id":
        return id
    if field == "place":
        return _rank(-position[0], position[1]) + id
    return sortable(position[0]) + id


def members(field: str, rows: Sequence[Row]) -> list[str]:
    if field == "finished_at":
        return [sortable(row.finished_at) + row.id for row in rows]
    if field == "run_at":
        return [f"{sortable(row.run_at)}{row.id} {_rank(row.priority, row.seq)}" for row in rows]
    places = [_rank(row.priority, row.seq) + row.id for row in rows]
    if field == "place":
        return places
    return [
        place + sortable(row.run_at) + lane_name(row.queue, row.lane) for place, row in zip(places, rows, strict=True)
    ]
