"""Rows and records as documents.

    NAMESPACE_jobs      one document per row, without the fields that are at their defaults
    NAMESPACE_records   {_id: key, value, expires_at}, and the format under the _id 0
    NAMESPACE_bells     short-lived documents whose arrival wakes workers (see `watch`)
    NAMESPACE_intents   on a standalone server, the verdicts on changes under way (see `intents`)

Each index is paid for by every job three times, so one serves all statuses: (shelf, rank, seq).

    status      shelf                           rank
    waiting     0 TAB queue TAB lane            -priority
    delayed     1 TAB queue TAB lane            run_at
    blocked     2 TAB tag                       -priority
    active      3 TAB worker                    -priority
    finished    4, 5 or 6 TAB queue TAB lane    finished_at

Failed and cancelled rows are also listed by (shelf, _id). For completed ones, that would cost a tenth of the drain.

Users' text is only ever a value, never a field's name or an expression.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from bson import Timestamp

from stoker.errors import TooLarge
from stoker.stores.rows import ACTIVE, BLOCKED, DELAYED, FAILED, WAITING, Move, Row

Document = dict[str, Any]

FORMAT = 1
FORMAT_ID = 0
SHELVES = "shelves"
SETBACKS = "setbacks"
BY_ID = "_id_"
UNMARKED = {"mark": None}
# A document holds 16 MiB: the arguments, a result, and for a moment the result that replaces it.
MAX_VALUE = 5 << 20

_MARKS = {"name": "marks", "key": {"mark": 1}, "sparse": True}
INDEXES: dict[str, list[Document]] = {
    "jobs": [
        {"name": SHELVES, "key": {"shelf": 1, "rank": 1, "seq": 1}},
        {"name": SETBACKS, "key": {"shelf": 1, "_id": 1}, "partialFilterExpression": {"shelf": {"$gte": str(FAILED)}}},
        _MARKS,
    ],
    "records": [
        {"name": "expiry", "key": {"expires_at": 1}, "partialFilterExpression": {"expires_at": {"$gt": 0}}},
        _MARKS,
    ],
    "bells": [{"name": "age", "key": {"at": 1}, "expireAfterSeconds": 60}],
}

# The server replaces an empty timestamp with the next tick of its own clock. Unlike a counter,
# that takes no round trip and makes no two transactions conflict.
_NEXT_SEQ = Timestamp(0, 0)
_LAST_CHARACTER = "\U0010ffff"


def shelf_of(status: int, *names: str) -> str:
    return "\t".join([str(status), *names])


def starting_with(prefix: str) -> Document:
    return {"$gte": prefix, "$lte": prefix + _LAST_CHARACTER * 4}


def _shelf_and_rank(row: Row) -> tuple[str, int]:
    status = row.status
    if status in (BLOCKED, ACTIVE):
        return f"{status}\t{row.parked_on if status == BLOCKED else row.worker}", -row.priority
    rank = row.finished_at if status > ACTIVE else row.run_at if status == DELAYED else -row.priority
    return f"{status}\t{row.queue}\t{row.lane}", rank


def check_size(what: str, value: bytes) -> None:
    if len(value) > MAX_VALUE:
        raise TooLarge(
            f"{what} would take {len(value):,} bytes, and on MongoDB the limit is {MAX_VALUE:,}, whatever "
            "max_payload says. Keep large data elsewhere, and pass a reference to it."
        )


def documents_for(rows: Sequence[Row]) -> list[Document]:
    documents = []
    for row in rows:
        if len(row.payload) > MAX_VALUE:
            check_size(f"{row.name}: the arguments", row.payload)
        shelf, rank = _shelf_and_rank(row)
        document = {
            "_id": row.id, "seq": _NEXT_SEQ, "shelf": shelf, "rank": rank, "queue": row.queue, "name": row.name,
            "payload": row.payload, "priority": row.priority, "run_at": row.run_at, "token": row.token,
        }  # fmt: skip
        if row.options:
            document["options"] = row.options
        if row.lane:
            document["lane"] = row.lane
        if row.notes:
            document["notes"] = row.notes
        documents.append(document)
    return documents


def document_after(move: Move) -> Document:
    """All of the row that a move leaves."""
    new = move.new
    (document,) = documents_for([new])
    document["seq"], document["attempt"], document["started_at"] = stored_seq(move.old.seq), new.attempt, new.started_at
    if new.progress:
        document["progress"] = new.progress
    if new.result:
        check_size(f"{new.name}: the result", new.result)
        document["result"] = new.result
    return document


def changes_for(move: Move) -> Document:
    """The fields that a move sets. The progress and notes may have changed under the same token."""
    old, new = move.old, move.new
    shelf, rank = _shelf_and_rank(new)
    changes = {"shelf": shelf, "rank": rank, "token": new.token, "progress": new.progress, "notes": new.notes}
    if new.started_at != old.started_at:
        changes["started_at"] = new.started_at
    if new.result != old.result:
        check_size(f"{new.name}: the result", new.result)
        changes["result"] = new.result
    if new.run_at != old.run_at:
        changes["run_at"] = new.run_at
    if new.attempt != old.attempt:
        changes["attempt"] = new.attempt
    if new.lane != old.lane:
        changes["lane"] = new.lane
    return changes


def load_rows(documents: Iterable[Document], now: int) -> list[Row]:
    rows = []
    for document in documents:
        try:
            rows.append(_load_row(document, now))
        except KeyError:
            if "shelf" in document:  # or it is nowhere
                rows.append(_load_row(_as_damaged(document), now))
    return rows


def _load_row(document: Document, now: int) -> Row:
    # int() because the driver gives long numbers a class of its own.
    get, shelf, seq = document.get, document["shelf"], document["seq"]
    status, run_at = int(shelf[0]), int(document["run_at"])
    return Row(
        document["_id"], document["queue"], document["name"], get("payload", b""), document["priority"],
        get("options", b""), run_at, WAITING if status == DELAYED and run_at <= now else status, get("lane", ""),
        int(document["token"]), int(get("attempt", 0)), get("progress", 0), int(get("started_at", 0)),
        int(document["rank"]) if status > ACTIVE else 0, shelf[2:] if status == ACTIVE else "",
        shelf[2:] if status == BLOCKED else "", get("result", b""), get("notes", b""), seq.time << 32 | seq.inc,
    )  # fmt: skip


def _as_damaged(document: Document) -> Document:
    """With enough filled in to move it. The empty name tells the engine to fail it."""
    status, place, *_ = document["shelf"].split("\t")
    queue = "" if int(status) in (BLOCKED, ACTIVE) else place
    blank = {"queue": queue, "seq": Timestamp(0, 0), "priority": 0, "run_at": 0, "token": 0, "rank": 0}
    return {**blank, **document, "name": ""}


def has_token(token: int) -> Document:
    """A match that agrees with `load_rows` on a document that has lost its token."""
    return {"token": token or {"$in": [0, None]}}


def stored_seq(seq: int) -> Timestamp:
    seq = min(max(seq, 0), 2**64 - 1)
    return Timestamp(seq >> 32, seq & 0xFFFFFFFF)


def value_of(record: Document | None, now: int) -> bytes | None:
    """What a record's document holds, unless it has expired or only keeps the key's place."""
    if record is None or 0 < record.get("expires_at", 0) <= now:
        return None
    return record.get("value")
