"""Reading a request's JSON. One that is too large or too deep is refused at the chunk that shows it."""

from __future__ import annotations

from codecs import BOM_UTF8
from itertools import accumulate
from typing import Any

import msgspec
from starlette.requests import ClientDisconnect, Request

from stoker.codec import MAX_DEPTH, UNREADABLE
from stoker.errors import TooLarge
from stoker.web.replies import Refusal

_DEEPEST = MAX_DEPTH + 2  # an argument lies within "arguments", within the body
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_STEPS = dict.fromkeys(b"[{", 1) | dict.fromkeys(b"]}", -1)


class _Nesting:
    """The depth of JSON that arrives in chunks."""

    def __init__(self) -> None:
        self._depth = 0
        self._unfinished = b""  # the quote of an open string, and a backslash that waits for its character

    def deepest_in(self, chunk: bytes) -> int:
        text = (self._unfinished + chunk).replace(b"\\\\", b"").replace(b'\\"', b"")
        parts = text.split(b'"')
        self._unfinished = b'"' * (len(parts) % 2 == 0) + b"\\" * text.endswith(b"\\")
        brackets = b"".join(parts[::2]).translate(None, _NOT_BRACKETS)
        depths = list(accumulate(map(_STEPS.__getitem__, brackets), initial=self._depth))
        self._depth = depths[-1]
        return max(depths)


class JsonRequest(Request):
    """A request whose body `read` has checked."""

    _raw = b""
    _value: Any = None

    async def read(self, most_bytes: int) -> None:
        too_large = TooLarge(f"The body is larger than {most_bytes:,} bytes.")
        stated = self.headers.get("content-length", "")
        if stated.isdecimal() and (len(stated) > 18 or int(stated) > most_bytes):
            raise too_large
        raw, nesting = bytearray(), _Nesting()
        try:
            async for chunk in self.stream():
                raw += chunk
                if len(raw) > most_bytes:
                    raise too_large
                if chunk and nesting.deepest_in(chunk) > _DEEPEST:
                    raise TooLarge(f"The body is nested over {MAX_DEPTH} levels deep.")
        except ClientDisconnect:
            raise Refusal(400, "The body was cut short.") from None
        self._raw = bytes(raw).removeprefix(BOM_UTF8)
        if not self._raw:
            return
        if self.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            raise Refusal(415, "Send the body as JSON, with 'Content-Type: application/json'.")
        try:
            self._value = msgspec.json.decode(self._raw)
        except UNREADABLE as error:
            raise Refusal(400, f"The body is not JSON: {error}.", code="InvalidContent") from None

    async def body(self) -> bytes:
        return self._raw

    async def json(self) -> Any:
        return self._value
