"""Reading a request's JSON. One that is too large or too deep is refused at the chunk that shows it."""

from __future__ import annotations

from codecs import BOM_UTF8
from typing import Any

import msgspec
from starlette.requests import ClientDisconnect, Request

from stoker.codec import MAX_DEPTH, UNREADABLE
from stoker.errors import TooLarge
from stoker.web.nesting import Nesting
from stoker.web.replies import Refusal

_DEEPEST = MAX_DEPTH + 2  # an argument lies within "arguments", within the body


class JsonRequest(Request):
    """A request whose body `read` has checked."""

    raw = b""
    _value: Any = None

    async def read(self, most_bytes: int) -> None:
        too_large = TooLarge(f"The body is larger than {most_bytes:,} bytes.")
        stated = self.headers.get("content-length", "")
        if stated.isdecimal() and (len(stated) > 18 or int(stated) > most_bytes):
            raise too_large
        raw, nesting = bytearray(), Nesting()
        try:
            async for chunk in self.stream():
                raw += chunk
                if len(raw) > most_bytes:
                    raise too_large
                if chunk and nesting.deepest_in(chunk) > _DEEPEST:
                    raise TooLarge(f"The body is nested over {MAX_DEPTH} levels deep.")
        except ClientDisconnect:
            raise Refusal(400, "The body was cut short.") from None
        self.raw = bytes(raw).removeprefix(BOM_UTF8)
        if not self.raw:
            return
        if self.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            raise Refusal(415, "Send the body as JSON, with 'Content-Type: application/json'.")
        try:
            self._value = msgspec.json.decode(self.raw)
        except UNREADABLE as error:
            raise Refusal(400, f"The body is not JSON: {error}.", code="InvalidContent") from None

    async def body(self) -> bytes:
        return self.raw

    async def json(self) -> Any:
        return self._value
