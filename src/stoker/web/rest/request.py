"""One request, as an operation sees it. A body that is too large or too deep is refused at the chunk that shows it."""

from codecs import BOM_UTF8
from contextlib import suppress
from typing import Any
from urllib.parse import quote

import msgspec
from starlette import requests
from starlette.types import Receive, Scope

from stoker.app import App
from stoker.codec import MAX_DEPTH, UNREADABLE
from stoker.codec.nesting import Nesting
from stoker.errors import InvalidArguments, TooLarge
from stoker.web.replies import Refusal

_DEEPEST = MAX_DEPTH + 2  # an argument lies within "arguments", within the body
_ROOM_FOR_OPTIONS = 1 << 16


class _WithArguments(msgspec.Struct):
    arguments: msgspec.Raw


def _too_large(most_bytes: int) -> TooLarge:
    return TooLarge(f"The body is larger than {most_bytes:,} bytes.")


class Request(requests.Request):
    def __init__(self, app: App, scope: Scope, receive: Receive) -> None:
        super().__init__(scope, receive)
        self._app, self._raw = app, b""

    @property
    def app(self) -> App:
        return self._app

    @property
    def root(self) -> str:
        return quote(self.scope.get("root_path", ""))

    def location(self, collection: str, name: str) -> dict[str, str]:
        return {"location": f"{self.root}/api/{collection}/{quote(name, safe='')}"}

    async def read_json(self) -> Any:
        """None if there is no body."""
        # Twice the payload, for JSON that is written with more escapes and spaces than ours.
        most_bytes = 2 * self._app.max_payload + _ROOM_FOR_OPTIONS
        stated = self.headers.get("content-length", "")
        if stated.isdecimal() and (len(stated) > 18 or int(stated) > most_bytes):
            raise _too_large(most_bytes)
        raw, nesting = bytearray(), Nesting(_DEEPEST)
        try:
            async for chunk in self.stream():
                raw += chunk
                if len(raw) > most_bytes:
                    raise _too_large(most_bytes)
                if chunk and nesting.is_exceeded_by(chunk):
                    raise TooLarge(f"The body is nested over {MAX_DEPTH} levels deep.")
        except requests.ClientDisconnect:
            raise Refusal(400, "The body was cut short.") from None
        self._raw = bytes(raw).removeprefix(BOM_UTF8)
        if not self._raw:
            return None
        if self.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            raise Refusal(415, "Send the body as JSON, with 'Content-Type: application/json'.")
        try:
            return msgspec.json.decode(self._raw)
        except UNREADABLE as error:
            raise Refusal(400, f"The body is not JSON: {error}.", code="InvalidContent") from None

    def arguments_for(self, task: str, plain: dict[str, Any] | None) -> dict[str, Any] | None:
        """The body's arguments, read straight to the task's types so that a Decimal does not pass through a float."""
        if plain and (declared := self._app.tasks.get(task)):
            with suppress(InvalidArguments):
                return declared.signature.decode(bytes(msgspec.json.decode(self._raw, type=_WithArguments).arguments))
        return plain
