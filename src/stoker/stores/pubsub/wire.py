"""A row as a Pub/Sub message.

The data is a job's arguments or a message's own JSON. The attribute "stoker" holds the format's version, a colon, and
the rest of the row as JSON. A header too long for an attribute goes before the data, and the attribute gives its
length. Any later format must also keep to the data and this one attribute, since that is all that we pass on.
What has no such attribute was published by someone else, and is a message for the queue's subscriber.
"""

import codecs
import hashlib
import re
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from stoker.stores.rows import DELAYED, MAIN_LANE, MESSAGE_LANE, WAITING, Row

Message = tuple[str, bytes]  # the attribute, and the data

FORMAT = 1
ATTRIBUTE = "stoker"
MOST_BYTES = 9_990_000  # of a request's messages
MOST_PAYLOAD = 5_000_000  # leaves room for the errors of its runs
_LONGEST_ATTRIBUTE = 1024
_WRAPPER = b'{"data":'
_PREFIX = f"{FORMAT}:"
_VERSION = re.compile(r"[1-9][0-9]{0,3}:")
_NEWER_LANE = "(newer)"  # of a row that only wraps a message of a newer format, with the attribute as its name

_Time = Annotated[int, Meta(ge=0, le=253_402_300_799_999_999)]


class _Header(Struct, omit_defaults=True, gc=False):
    id: Annotated[str, Meta(pattern=r"\A[0-9a-f]{26}\Z")]
    queue: str
    task: str
    run_at: _Time
    is_message: bool = False
    is_delayed: bool = False
    attempt: Annotated[int, Meta(ge=0, lt=2**31)] = 0
    started_at: _Time = 0
    finished_at: _Time = 0
    options: bytes = b""
    notes: bytes = b""


_encode = msgspec.json.Encoder().encode
_decode_header = msgspec.json.Decoder(_Header).decode
_check_json = msgspec.json.Decoder(msgspec.Raw).decode
_UNREADABLE = (ValueError, RecursionError, msgspec.MsgspecError)


def packed(row: Row) -> Message:
    data = row.payload
    if row.lane == _NEWER_LANE:
        return row.name, data
    is_message = row.lane == MESSAGE_LANE
    if is_message and row.name:
        data = data[len(_WRAPPER) : -1]
    header = _encode(
        _Header(
            row.id, row.queue, row.name, row.run_at, is_message, row.status == DELAYED, row.attempt, row.started_at,
            row.finished_at, row.options, row.notes,
        )
    )  # fmt: skip
    if len(_PREFIX) + len(header) <= _LONGEST_ATTRIBUTE:
        return _PREFIX + header.decode(), data
    return f"{_PREFIX}{len(header)}", header + data


def format_of(row: Row) -> int:
    return int(row.name.partition(":")[0]) if row.lane == _NEWER_LANE else FORMAT


def size_of(message: Message) -> int:
    return 4 * len(message[0]) + len(message[1]) + 40


def unpacked(message: Any, queue: str) -> Row:
    """It never raises: what cannot be read becomes a row with no name, which fails with its bytes kept."""
    attribute, data = message.attributes.get(ATTRIBUTE), message.data
    if attribute is None:
        return _foreign(message, queue, is_sound=True)
    if not attribute.startswith(_PREFIX):
        if _VERSION.match(attribute):
            return Row(_id_of(message), queue, attribute, data, lane=_NEWER_LANE)
        return _foreign(message, queue, is_sound=False)
    attribute = attribute[len(_PREFIX) :]
    try:
        if attribute.isdigit():
            attribute, data = data[: int(attribute)], data[int(attribute) :]
        header = _decode_header(attribute)
    except _UNREADABLE:
        return _foreign(message, queue, is_sound=False)
    row = Row(
        header.id, queue or header.queue, header.task, data, 0, header.options, header.run_at,
        DELAYED if header.is_delayed else WAITING, MAIN_LANE, 0, header.attempt, 0, header.started_at,
        header.finished_at, "", "", b"", header.notes,
    )  # fmt: skip
    if header.is_message:
        _as_message(row, is_sound=bool(header.task))
    return row


def _id_of(message: Any) -> str:
    """The same for every delivery."""
    digest = hashlib.blake2b(message.message_id.encode(), digest_size=6).hexdigest()
    return f"{message.publish_time.ToMicroseconds():014x}{digest}"


def _foreign(message: Any, queue: str, *, is_sound: bool) -> Row:
    row = Row(_id_of(message), queue, "", message.data, run_at=message.publish_time.ToMicroseconds())
    if message.attributes:
        row.options = _encode({"metadata": dict(message.attributes)})
    _as_message(row, is_sound=is_sound)
    return row


def _as_message(row: Row, *, is_sound: bool) -> None:
    row.lane, row.name = MESSAGE_LANE, ""
    try:
        data = _check_json(row.payload.removeprefix(codecs.BOM_UTF8))
    except _UNREADABLE:
        return
    if is_sound:
        row.name, row.payload = f"{MESSAGE_LANE}:{row.queue}", b"%b%b}" % (_WRAPPER, data)
