"""ASGI middleware that caches the responses of the user's own application."""

import time
from collections.abc import Iterable, Mapping

import msgspec

from stoker import checks
from stoker.asgi import AsgiApp, Message, Receive, Send, below_root
from stoker.cache import Cache, checked_ttl
from stoker.cache.keys import LONGEST_KEY, Pattern
from stoker.cache.loads import Load
from stoker.cache.responses import Headers, Request, Response, life_of
from stoker.cache.shelf import Entry
from stoker.checks import Duration
from stoker.errors import ConfigError

_decode = msgspec.msgpack.Decoder(Response).decode


class CacheMiddleware:
    """`routes` gives the ttl for each pattern of paths. The first that matches counts, and 0 leaves it uncached.

    A response is kept under "http:PATH?QUERY#...", so `cache.invalidate("http:/products/*")` removes it.
    """

    def __init__(
        self,
        app: AsgiApp,
        *,
        cache: Cache,
        routes: Mapping[str, Duration | None],
        private_headers: Iterable[str] = (),
        max_body: int = 1 << 20,
    ) -> None:
        if not isinstance(cache, Cache):
            raise ConfigError(f"CacheMiddleware: cache should be an App's cache, got {checks.shown(cache)}.")
        if not isinstance(routes, Mapping) or not all(str(route).startswith(("/", "*")) for route in routes):
            raise ConfigError(
                f"CacheMiddleware: routes should be like {{'/products/*': 60}}, got {checks.shown(routes)}."
            )
        if braced := [route for route in routes if "{" in str(route)]:
            raise ConfigError(f"CacheMiddleware: write * for the part in braces of the route {braced[0]!r}.")
        if isinstance(private_headers, str | bytes):
            raise ConfigError(
                f"CacheMiddleware: private_headers should be a list, got {checks.shown(private_headers)}."
            )
        self.app, self._cache = app, cache
        self._routes = [
            (Pattern(route), 0 if ttl == 0 else checked_ttl(f"CacheMiddleware: the ttl of {route!r}", ttl))
            for route, ttl in routes.items()
        ]
        self._private = {checks.name("CacheMiddleware: a header", name).lower().encode() for name in private_headers}
        self._max_body = checks.whole("CacheMiddleware: max_body", max_body)

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and scope["method"] in ("GET", "HEAD"):
            path = below_root(scope)
            if ttl := next((ttl for route, ttl in self._routes if route.matches(path)), 0):
                request = Request(scope, path, self._private)
                if not request.is_for_the_app and len(request.key) <= LONGEST_KEY:
                    return await self._serve(request, ttl, scope, receive, send)
        return await self.app(scope, receive, send)

    async def _serve(self, request: Request, ttl: float, scope: Message, receive: Receive, send: Send) -> None:
        loads, key = self._cache.loads, request.key
        caller = loads.awaiting
        entry = await loads.alook(caller, key)
        response = self._response_in(entry)
        # The first response to an address says what the others vary by.
        if response is not None and (variant := request.variant(response.vary)) != response.variant:
            key += variant
            entry = await loads.alook(caller, key)
            response = self._response_in(entry)
        if response is not None and request.takes(response, age := max(time.time() - response.stored_at, 0)):
            self._cache.hits += 1
            return await _reply(send, request, response, (b"x-cache", b"hit"), (b"age", b"%d" % age))

        self._cache.misses += 1
        # Nobody waits for another's request, whose response may well turn out to be private.
        may_store = not (request.is_personal or request.is_head or (entry and entry.lease))
        if not may_store or not (load := await loads.try_claim(caller, key, entry)):
            return await self.app(scope, receive, send)
        recording = _Recording(request, load, ttl, self._max_body, send)
        try:
            await self.app(scope, receive, recording.send)
        except BaseException as error:
            await load.abandon(error)
            raise
        return await recording.give_up()

    def _response_in(self, entry: Entry | None) -> Response | None:
        raw = self._cache.loads.shelf.value_of(entry)
        try:
            return None if raw is None else _decode(raw)
        except msgspec.MsgspecError:
            return None


async def _reply(send: Send, request: Request, response: Response, *more: tuple[bytes, bytes]) -> None:
    if request.has(response):
        status, fields, body = 304, response.not_modified_fields(), b""
    else:
        status, fields, body = 200, response.fields, b"" if request.is_head else response.body
    await send({"type": "http.response.start", "status": status, "headers": [*fields, *more]})
    await send({"type": "http.response.body", "body": body})


class _Recording:
    """Holds a response back to give it an ETag. One of unknown length flows on as it comes, and is copied."""

    def __init__(self, request: Request, load: Load, ttl: float, max_body: int, send: Send) -> None:
        self._request, self._load, self._ttl, self._room, self._send = request, load, ttl, max_body, send
        self._fields: list[tuple[bytes, bytes]] = []
        self._chunks: list[bytes] = []
        self._held: list[Message] = []
        self._has_length = self._is_over = False

    async def send(self, message: Message) -> None:
        if self._is_over:
            await self._send(message)
        elif message["type"] == "http.response.start":
            await self._start(message)
        elif message["type"] == "http.response.body" and len(message.get("body", b"")) <= self._room:
            await self._body(message)
        else:
            await self.give_up(message)

    async def _start(self, message: Message) -> None:
        self._fields = list(message.get("headers", ()))
        headers, message = Headers(self._fields), {**message, "headers": list(self._fields)}
        self._ttl, self._has_length = life_of(message["status"], headers, self._ttl), b"content-length" in headers
        if self._ttl and not message.get("trailers"):
            self._held.append(message)
        else:
            await self.give_up(message)

    async def _body(self, message: Message) -> None:
        self._chunks.append(bytes(message.get("body", b"")))
        self._room -= len(self._chunks[-1])
        if message.get("more_body"):
            if self._has_length:
                self._held.append({**message, "body": self._chunks[-1]})
            else:
                await self._flush(message)
            return
        if self._request.is_personal:  # the app itself has found out who is asking
            await self.give_up(message)
            return
        self._is_over = True
        response = self._request.answered_by(self._fields, b"".join(self._chunks), time.time())
        await self._load.store(msgspec.msgpack.encode(response), self._ttl)
        if self._held:
            self._held.clear()
            await _reply(self._send, self._request, response, (b"x-cache", b"miss"))
        else:
            await self._send(message)

    async def give_up(self, *messages: Message) -> None:
        """Store nothing, unless that is done already, and pass everything on."""
        self._is_over, self._chunks = True, []
        await self._load.abandon()
        await self._flush(*messages)

    async def _flush(self, *messages: Message) -> None:
        held, self._held = self._held, []
        for message in (*held, *messages):
            await self._send(message)
