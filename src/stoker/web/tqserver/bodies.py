"""From the body of a push to its data, as the very JSON text that was sent."""

import codecs
from contextlib import suppress
from email.message import Message
from encodings import normalize_encoding
from encodings.aliases import aliases
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

import msgspec

from stoker.asgi import Receive
from stoker.codec import MAX_DEPTH, UNREADABLE
from stoker.codec.nesting import Nesting, is_deeper
from stoker.messages.claims import read_json
from stoker.web.access import Headers

_ROOM_FOR_THE_REST = 64 << 10
_DEEPEST = MAX_DEPTH + 1  # the data lies within an object
_MOST_FIELDS = 1_000
_UTF_8 = "utf_8"
_CHARSETS = frozenset(aliases.values())
_decode = msgspec.json.Decoder().decode


class Refused(Exception):
    """Its arguments are the status, and the JSON value that the protocol's clients expect as the body."""


class HungUp(Exception):
    pass


class _Format(NamedTuple):
    is_form: bool
    charset: str


def _too_deep() -> Refused:
    return _invalid(f"The data is nested over {MAX_DEPTH} levels deep.")


def _invalid(message: str) -> Refused:
    return Refused(400, {"code": "InvalidContent", "message": message})


def _too_large(limit: int) -> Refused:
    return Refused(413, f"The body is too large: a message's data may take {limit:,} bytes (max_payload).")


@lru_cache(maxsize=32)
def _format_of(content_type: bytes) -> _Format:
    header = Message()
    header["content-type"] = content_type.decode("latin-1")
    label = header.get_content_charset(_UTF_8)
    charset = aliases.get(name := normalize_encoding(label), name)
    if charset in _CHARSETS:
        with suppress(LookupError):  # some of those, such as zlib, are not for text
            "a".encode(charset)
            return _Format(header.get_content_type() == "application/x-www-form-urlencoded", charset)
    raise Refused(415, f"The charset {label[:40]!r} is not known. Send UTF-8.")


async def read_data(headers: Headers, receive: Receive, max_payload: int) -> bytes:
    is_form, charset = _format_of(headers.get(b"content-type", b""))
    # An escape in a form takes three bytes for one.
    limit = max_payload * (3 if is_form else 1) + _ROOM_FOR_THE_REST
    if (announced := headers.get(b"content-length", b"")).isdigit() and int(announced[:20]) > limit:
        raise _too_large(max_payload)

    event = await receive()
    body: bytes = event.get("body", b"")
    try:
        if len(body) > limit or event.get("more_body") or charset != _UTF_8 or "body" not in event:
            body = await _read_on(event, receive, _Format(is_form, charset), limit, max_payload)
        elif not is_form and is_deeper(body, _DEEPEST):
            raise _too_deep()
        return _from_form(body, charset) if is_form else _from_json(body)
    except UNREADABLE as error:
        raise _invalid(f"The body is not valid {'form data' if is_form else 'JSON'}: {error}.") from None


async def _read_on(event: Any, receive: Receive, format: _Format, limit: int, max_payload: int) -> bytes:
    """JSON comes out as UTF-8."""
    is_foreign = format.charset != _UTF_8 and not format.is_form
    decoder = codecs.getincrementaldecoder(format.charset)() if is_foreign else None
    nesting, body, size = Nesting(_DEEPEST), bytearray(), 0
    while event["type"] == "http.request":
        piece, is_last = event.get("body", b""), not event.get("more_body")
        if (size := size + len(piece)) > limit:
            raise _too_large(max_payload)
        if decoder is not None:
            piece = decoder.decode(piece, is_last).encode()
        if not format.is_form and nesting.is_exceeded_by(piece):
            raise _too_deep()
        body += piece
        if is_last:
            return bytes(body)
        event = await receive()
    raise HungUp


def _from_json(body: bytes) -> bytes:
    body = body.removeprefix(codecs.BOM_UTF8)
    # Decoded in full, so that nothing is stored that a client in Python could not read.
    value = _decode(body) if body and not body.isspace() else None
    if type(value) is not dict or "data" not in value:
        raise Refused(406, 'The body should be a JSON object with a member "data".')
    return bytes(read_json(body).data)


def _from_form(body: bytes, charset: str) -> bytes:
    text = body.decode(charset)
    fields = parse_qsl(text, keep_blank_values=True, encoding=charset, errors="strict", max_num_fields=_MOST_FIELDS)
    if (data := dict(fields).get("data")) is None:
        raise Refused(406, 'The form has no field "data". To push JSON, send Content-Type: application/json.')
    return msgspec.json.encode(data)
