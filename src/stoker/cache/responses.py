"""HTTP's rules for a shared cache: what may be stored, and who may be given it."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any
lazy import hashlib

import msgspec

Fields = list[tuple[bytes, bytes]]

# A header with such a name says who is asking, whether or not the response admits to it with Vary.
_IDENTIFYING = re.compile(
    rb"auth|cookie|token|session|secret|key|jwt|signature|credential|password|assertion|principal|identity"
    rb"|cert|oidc|tenant|account|email|user(?!-agent)"
)
_ADDRESSING = (b"host", b"x-forwarded-host", b"x-forwarded-proto", b"x-forwarded-port", b"x-forwarded-prefix")
_FOR_THE_APP = (b"range", b"if-match", b"if-unmodified-since")
_NOT_STORED = (b"connection", b"keep-alive", b"transfer-encoding", b"content-length", b"age")
_IN_NOT_MODIFIED = (b"cache-control", b"content-location", b"date", b"etag", b"expires", b"vary")


def digest(value: object) -> str:
    return hashlib.blake2b(msgspec.msgpack.encode(value), digest_size=16).hexdigest()


class Headers(dict[bytes, bytes]):
    def __init__(self, fields: Iterable[tuple[bytes, bytes]]) -> None:
        for name, value in fields:
            name = bytes(name).lower()
            self[name] = b"%s, %s" % (self[name], value) if name in self else bytes(value)

    def listed(self, name: bytes) -> list[bytes]:
        return [item for part in self.get(name, b"").split(b",") if (item := part.strip())]

    def directives(self) -> dict[bytes, bytes]:
        parts = [item.lower().partition(b"=") for item in self.listed(b"cache-control")]
        return {name.strip(): value.strip(b' "') for name, _, value in parts}


def _seconds(text: bytes) -> int:
    return int(text[:12]) if text.isdigit() else 0


class Response(msgspec.Struct, array_like=True):
    fields: Fields
    body: bytes
    etag: bytes
    vary: list[bytes]
    variant: str  # of the request that it answered
    is_public: bool
    stored_at: float

    def not_modified_fields(self) -> Fields:
        return [
            (name, value)
            for name, value in self.fields
            if name in _IN_NOT_MODIFIED or name.startswith(b"access-control-")
        ]


class Request:
    def __init__(self, scope: Mapping[str, Any], path: str, private_headers: Collection[bytes]) -> None:
        self.headers = headers = Headers(scope["headers"])
        self.is_head = scope["method"] == "HEAD"
        self._asked = headers.directives()
        self.is_for_the_app = b"no-store" in self._asked or any(name in headers for name in _FOR_THE_APP)
        self._scope = scope
        self._has_credentials = any(
            name in private_headers or (_IDENTIFYING.search(name) and not name.startswith(b"sec-")) for name in headers
        )
        # The readable part is for patterns. The digest keeps apart what reads alike.
        query = scope.get("query_string", b"")
        address = [scope.get(part) for part in ("scheme", "root_path", "path", "raw_path")]
        self.key = f"http:{path}?{query.decode('latin-1')}#{digest([*address, query, *map(headers.get, _ADDRESSING)])}"

    @property
    def is_personal(self) -> bool:
        """Other middleware may name the user in the scope, before or after ours."""
        user, tls = self._scope.get("user"), (self._scope.get("extensions") or {}).get("tls") or {}
        is_signed_in = user is not None and getattr(user, "is_authenticated", True)
        return bool(self._has_credentials or is_signed_in or self._scope.get("session") or tls.get("client_cert_chain"))

    def variant(self, vary: list[bytes]) -> str:
        return digest([(name, self.headers.get(name)) for name in vary]) if vary else ""

    def takes(self, response: Response, age: float) -> bool:
        if b"no-cache" in self._asked or self.headers.get(b"pragma") == b"no-cache":
            return False
        if b"max-age" in self._asked and age >= _seconds(self._asked[b"max-age"]):
            return False
        return response.variant == self.variant(response.vary) and (response.is_public or not self.is_personal)

    def has(self, response: Response) -> bool:
        tags = [tag.removeprefix(b"W/") for tag in self.headers.listed(b"if-none-match")]
        return b"*" in tags or response.etag.removeprefix(b"W/") in tags

    def answered_by(self, fields: Fields, body: bytes, now: float) -> Response:
        headers = Headers(fields)
        kept = [(bytes(name).lower(), bytes(value)) for name, value in fields if name.lower() not in _NOT_STORED]
        kept.append((b"content-length", b"%d" % len(body)))
        if (etag := headers.get(b"etag")) is None:
            kept.append((b"etag", etag := b'"%s"' % digest(body).encode()))
        # A compressed body is no use to a client that did not ask for one, even if Vary was forgotten.
        implied = [b"accept-encoding"] if b"content-encoding" in headers else []
        vary = sorted({name.lower() for name in headers.listed(b"vary") + implied})
        return Response(kept, body, etag, vary, self.variant(vary), b"public" in headers.directives(), now)


def life_of(status: int, headers: Headers, ttl: float) -> float:
    """For how many seconds a response may be given to others; 0 if not at all."""
    said = headers.directives()
    if (
        status != 200
        or b"set-cookie" in headers
        or said.keys() & {b"private", b"no-store", b"no-cache"}
        or b"*" in headers.listed(b"vary")
        or headers.get(b"content-type", b"").lower().startswith(b"text/event-stream")
    ):
        return 0
    limit = said.get(b"s-maxage", said.get(b"max-age"))
    return ttl if limit is None else max(min(ttl, _seconds(limit) - _seconds(headers.get(b"age", b""))), 0)
