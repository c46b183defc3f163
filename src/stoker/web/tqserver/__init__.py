"""The TQServer protocol, as bare ASGI, since it is the hot path. Access is checked before a request gets here."""

import asyncio
from functools import lru_cache
from typing import Any
from urllib.parse import parse_qsl

import msgspec

from stoker import checks
from stoker.asgi import Receive, Send
from stoker.errors import ConfigError, InvalidArguments, LeaseLost, StokerError, TooLarge, Unsupported
from stoker.logs import log_error
from stoker.messages.claims import Ask, read_json
from stoker.messages.delivery import lease_seconds
from stoker.queue import Queue
from stoker.web.access import Headers
from stoker.web.replies import NO_STORE
from stoker.web.tqserver.bodies import HungUp, Refused, read_data
from stoker.web.tqserver.notify import Notifier
from stoker.web.tqserver.routes import ROOT_QUEUE, Route, route_for
lazy from stoker.app import App

__all__ = ["Route", "TqServer", "route_for"]

_JSON = (b"content-type", b"application/json")
_HUNG_UP = 499  # for metrics, as nginx counts it
_encode = msgspec.json.encode


class TqServer:
    def __init__(self, app: App, notify: str | None = None) -> None:
        self._app = app
        self._notifier = None if notify is None else Notifier(notify, app.logger)
        self._queue = lru_cache(maxsize=1024)(self._find_queue)
        self._waits: set[asyncio.Task[bool]] = set()
        self._is_stopping = False

    async def start(self) -> None:
        self._is_stopping = False
        if self._notifier is not None:
            self._notifier.note(self._queue(ROOT_QUEUE))

    async def stop(self) -> None:
        """Tell those who wait that nothing has come, and send the last notification."""
        self._is_stopping = True
        for wait in self._waits:
            wait.cancel()
        if self._notifier is not None:
            await self._notifier.stop()

    def _find_queue(self, name: str) -> Queue:
        # Not `app.queue`: a request must declare nothing.
        try:
            return self._app.any_queue(name)
        except ConfigError as error:
            raise Refused(400, str(error)) from None

    async def handle(self, route: Route, scope: Any, headers: Headers, receive: Receive, send: Send) -> int:
        """Answer a request, and give the reply's status."""
        method = "POST" if route.action == "push" else "GET"
        fields = [NO_STORE]
        try:
            if scope["method"] != method:
                fields.append((b"allow", method.encode()))
                raise Refused(405, f"This route takes only {method}.")
            queue = self._queue(route.queue)
            if method == "POST":
                data = await read_data(headers, receive, self._app.max_payload)
                await self._app.producer.asend([queue.prepare_json(data)])
                if self._notifier is not None:
                    self._notifier.note(queue)
                status, body = 201, b""
            elif route.action in ("pop", "tpop"):
                holds, query = route.action == "tpop", scope["query_string"]
                wait, lease = _wait_and_lease(query, holds) if query else (0, None)
                ask = Ask(holds, lease, read_json)
                may_wait = wait and not self._is_stopping
                if not await (self._wait(queue, ask, wait, receive) if may_wait else queue.claims.aget(ask, 0)):
                    status, body = 204, b""
                elif holds:
                    status, body = 200, b'{"data":%b,"commitKey":"%b"}' % (ask.data, ask.key.encode())
                else:
                    status, body = 200, bytes(ask.data)
            else:
                status, body = 200, await _manage(queue, route)
        except HungUp:
            return _HUNG_UP
        except Exception as error:
            status, body = self._explain(route, error)
        if body:
            fields.append(_JSON)
        if status != 204:
            fields.append((b"content-length", b"%d" % len(body)))
        await send({"type": "http.response.start", "status": status, "headers": fields})
        await send({"type": "http.response.body", "body": body})
        return status

    def _explain(self, route: Route, error: Exception) -> tuple[int, bytes]:
        if isinstance(error, Refused):
            return error.args[0], _encode(error.args[1])
        if isinstance(error, LeaseLost | InvalidArguments):
            return 413 if isinstance(error, TooLarge) else 400, _encode(str(error))
        if isinstance(error, Unsupported):
            return 501, _encode(str(error))
        # The cause names the store's address, which is for the operator to read.
        if isinstance(error, StokerError):
            self._app.logger.error(f"/{route.action} failed on the queue {route.queue!r}: {error}")
        else:
            log_error(self._app.logger, f"/{route.action} failed on the queue {route.queue!r}", error)
        return 500, _encode("The store failed, and the request may or may not have been carried out. The log says why.")

    async def _wait(self, queue: Queue, ask: Ask, seconds: float, receive: Receive) -> bool:
        wait, hang_up = asyncio.create_task(queue.claims.aget(ask, seconds)), asyncio.create_task(_hang_up(receive))
        self._waits.add(wait)
        try:
            await asyncio.wait([wait, hang_up], return_when=asyncio.FIRST_COMPLETED)
            if hang_up.done():
                raise HungUp
        except BaseException:
            wait.cancel()
            await queue.claims.withdraw(ask)
            raise
        finally:
            self._waits.discard(wait)
            hang_up.cancel()
        return not wait.cancelled() and wait.result()


async def _hang_up(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


def _wait_and_lease(query: bytes, holds: bool) -> tuple[float, float | None]:
    given = dict(parse_qsl(query.decode("latin-1"), keep_blank_values=True))
    if "lease" in given and not holds:
        raise Refused(400, "/pop commits at once, so it takes no lease. Use /tpop.")
    try:
        lease = lease_seconds(_number(given["lease"])) if "lease" in given else None
        return checks.seconds("wait", _number(given.get("wait", "0"))), lease
    except ConfigError as error:
        raise Refused(400, str(error).replace(" or a timedelta", "")) from None


def _number(text: str) -> Any:
    try:
        return float(text)
    except ValueError:
        return text  # for the check to name


async def _manage(queue: Queue, route: Route) -> bytes:
    match route.action:
        case "commit":
            await queue.acommit(route.key)
        case "rollback":
            await queue.arollback(route.key)
        case "length":
            return _encode(await queue.alength())
        case "commitAll":
            return _encode(f"Held items committed: {await queue.acommit_all()}.")
        case "rollbackAll":
            return _encode(f"Held items rolled back: {await queue.arollback_all()}.")
        case "clearAll":
            return _encode(f"Items removed: {await queue.aclear()}.")
    return b""
