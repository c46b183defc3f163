"""Who may reach which part of the server.

A request gets in by its address, by the token, or by the user's own check. Whoever gets in is then held to the
rules for browsers, and to read-only mode.
"""

import hmac
import inspect
import re
import socket
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Scope

from stoker import checks
from stoker.errors import ConfigError
from stoker.twins import in_thread
from stoker.web import Check
from stoker.web.addresses import Network, address_of, is_loopback, name_in
from stoker.web.replies import Refusal

Headers = Mapping[bytes, bytes]
# The message routes; /health and /metrics; the REST API and the dashboard.
Area = Literal["messages", "probes", "management"]

_TOKEN = re.compile(r"[!-~]+")
_BROWSERS_MARKS = frozenset((b"sec-fetch-site", b"sec-fetch-dest", b"sec-purpose", b"origin", b"referer", b"accept"))
_ASKED_FOR_BY_MARKUP = (b"image/", b"text/html", b"text/css", b"video/", b"audio/")


class _Peer(NamedTuple):
    is_listed: bool
    may_manage: bool


class Access:
    """By default it lets no one in.

    `allow` opens the messages and the probes. It opens the rest too, but only to loopback, and only if there is no
    token. `hosts` are Host names beside this machine's own; with none, the messages and probes go by any name.
    """

    def __init__(
        self,
        *,
        allow: Sequence[Network] | None = None,
        token: str | None = None,
        check: Check | None = None,
        read_only: bool = False,
        hosts: Iterable[str] = (),
    ) -> None:
        if token is not None and not (isinstance(token, str) and _TOKEN.fullmatch(token.strip())):
            raise ConfigError("The token should be a str of ASCII letters, digits or punctuation, and not empty.")
        if check is not None:
            checks.takes("app.asgi: access", check, "request")
        self._allow = allow
        self.read_only = checks.flag("app.asgi: read_only", read_only)
        self._token = None if token is None else token.strip().encode()
        self._check = check
        named = {name_in(host) for host in hosts}
        self._hosts = {"localhost", socket.gethostname().lower(), *named}
        self._checks_every_host = bool(named)
        self._peer = lru_cache(4096)(self._peer_at)
        self._knows_host = lru_cache(64)(self._is_known_host)

    def admits_address(self, area: Area, scope: Scope, headers: Headers) -> bool:
        """Whether the peer's address is enough. This runs for every push, so it is a few look-ups and no more."""
        client = scope.get("client")
        is_listed, may_manage = self._peer(client[0] if client else "")
        # A page can point its own name at this machine, and so borrow the address of whoever visits it.
        if area == "management":
            return may_manage and self._knows_host(headers.get(b"host"))
        return is_listed and (not self._checks_every_host or self._knows_host(headers.get(b"host")))

    def _peer_at(self, text: str) -> _Peer:
        address = address_of(text)
        is_listed = address is not None and any(address in network for network in self._allow or ())
        return _Peer(is_listed, is_listed and is_loopback(text) and self._token is None)

    def _is_known_host(self, header: bytes | None) -> bool:
        if header is None:  # HTTP/1.0, which no browser speaks
            return True
        name = name_in(header.decode("latin-1"))
        return name in self._hosts or name.endswith(".localhost") or address_of(name) is not None

    @property
    def has_token(self) -> bool:
        return self._token is not None

    def sign(self, text: str) -> str:
        """A mark that only those who know the token can make."""
        assert self._token is not None
        return hmac.new(self._token, text.encode(), "sha256").hexdigest()

    def is_token(self, given: bytes) -> bool:
        return self._token is not None and hmac.compare_digest(given, self._token)

    async def identify(self, area: Area, scope: Scope, headers: Headers) -> Refusal | Response | None:
        """For a peer whose address is not enough. None lets it in, and a Response is the check's own answer."""
        scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() == b"bearer" and self.is_token(given.strip()):
            return None
        if self._check is not None and (verdict := await _ask(self._check, Request(scope))) is not False:
            return None if verdict is True else verdict
        return self._why_not(area, scope, headers)

    def _why_not(self, area: Area, scope: Scope, headers: Headers) -> Refusal:
        address = client[0] if (client := scope.get("client")) else ""
        peer = self._peer(address)
        if peer.may_manage if area == "management" else peer.is_listed:
            name = name_in(headers.get(b"host", b"").decode("latin-1"))
            return Refusal(403, f"This server is not known as {name!r:.100}. Name it with --allow-host.")
        if self._token is not None:
            advice = "The token is missing or wrong. Send it as 'Authorization: Bearer TOKEN'."
            return Refusal(401, advice, {"www-authenticate": "Bearer"})
        if self._check is not None:
            return Refusal(403, "You may not use this server.")
        if peer.is_listed:
            return Refusal(403, "From another host, the REST API and the dashboard need a server with a --token.")
        if self._allow is not None:
            return Refusal(403, f"The address {address:.60} is not allowed.")
        return Refusal(403, "This server is closed. Give app.asgi() a token= or an access= check.")

    def refuse_use(self, area: Area, headers: Headers, *, changes: bool) -> Refusal | None:
        """For a peer that is let in. `changes` says whether the request may change anything."""
        if changes or area == "messages":
            if not _BROWSERS_MARKS.isdisjoint(headers):
                if refusal := refuse_browser(headers):
                    return refusal
                if area == "messages" and _is_from_markup(headers):
                    return Refusal(403, "A link, image or frame may not make this request. Use fetch().")
            if changes and self.read_only:
                return Refusal(403, "This server is read-only.")
        return None


def refuse_browser(headers: Headers) -> Refusal | None:
    """For a request that a browser may have made without its user's wish."""
    if _is_cross_site(headers):
        return Refusal(403, "A page of another site may not make this request.")
    if b"sec-purpose" in headers:
        return Refusal(403, "A browser may not make this request ahead of time.")
    return None


async def _ask(check: Check, request: Request) -> bool | Refusal | Response:
    try:
        verdict = check(request) if inspect.iscoroutinefunction(check) else await in_thread(check, request)
        if inspect.isawaitable(verdict):
            verdict = await verdict
    except HTTPException as error:
        return Refusal(error.status_code, str(error.detail), error.headers)
    if verdict is True or isinstance(verdict, Response):
        return verdict
    if verdict:
        # An error message or another framework's redirect must not pass for a yes.
        raise TypeError(f"access= should return a bool or a starlette Response, got {type(verdict).__name__}.")
    return False


def _is_from_markup(headers: Headers) -> bool:
    """The message routes change things by GET, and the site around us may show its users' images and links."""
    if (destination := headers.get(b"sec-fetch-dest")) is None:  # over plain HTTP
        return b"referer" in headers and headers.get(b"accept", b"").startswith(_ASKED_FOR_BY_MARKUP)
    is_typed = destination == b"document" and headers.get(b"sec-fetch-site") == b"none"
    return destination != b"empty" and not is_typed


def _is_cross_site(headers: Headers) -> bool:
    if (site := headers.get(b"sec-fetch-site")) is not None:
        # "same-site" includes every other port of localhost. "none" is the user's own typing.
        return site not in (b"same-origin", b"none")
    # Browsers send that header only over HTTPS and to loopback.
    if (source := headers.get(b"origin") or headers.get(b"referer")) is not None:
        return source.partition(b"://")[2].partition(b"/")[0].lower() != headers.get(b"host", b"?").lower()
    return headers.get(b"accept", b"").startswith(b"image/")
