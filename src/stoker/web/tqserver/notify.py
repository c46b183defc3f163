"""Telling a URL how many messages wait, after pushes and never in their way."""

import asyncio
import base64
import ssl
import time
from contextlib import closing
from functools import cached_property
from urllib.parse import quote, unquote, urlencode, urlsplit

from stoker.errors import ConfigError, StokerError
from stoker.logs import Logger
from stoker.stores.urls import hide_password
from stoker.web.tqserver.routes import ROOT_QUEUE
lazy from stoker.queue import Queue

_PATIENCE = 5.0
_PATIENCE_AT_STOP = 1.0
_LEAST_REST = 0.02
_REST_PER_COUNT = 20  # so counting a long queue takes a twentieth of the time at most
_AS_TYPED = "/%:@!$&'()*+,;=?"


class Notifier:
    def __init__(self, url: str, logger: Logger) -> None:
        try:
            self._url = parts = urlsplit(url.strip())
            if parts.scheme not in ("http", "https") or not parts.hostname:
                raise ValueError("it should start with http:// or https:// and a host")
            self._port = parts.port or (443 if parts.scheme == "https" else 80)
            self._headers = f"Host: {parts.netloc.rpartition('@')[2].encode('idna').decode()}\r\nConnection: close\r\n"
        except ValueError as error:
            raise ConfigError(f"The notify URL {hide_password(url)!r} cannot be used: {error}.") from None
        if parts.username is not None:
            login = unquote(f"{parts.username}:{parts.password or ''}")
            self._headers += f"Authorization: Basic {base64.b64encode(login.encode()).decode()}\r\n"
        self._logger = logger
        self._untold: dict[str, Queue] = {}
        self._telling: asyncio.Task[None] | None = None
        self._is_failing = False

    def note(self, queue: Queue) -> None:
        self._untold[queue.name] = queue
        if self._telling is None or self._telling.done():
            self._telling = asyncio.create_task(self._keep_telling())

    async def stop(self) -> None:
        if (telling := self._telling) is not None and not telling.done():
            await asyncio.wait([telling], timeout=_PATIENCE_AT_STOP)
            telling.cancel()
            await asyncio.wait([telling])

    async def _keep_telling(self) -> None:
        while self._untold:
            # Taken off before it is counted, so a call follows the last push of a burst.
            queue = self._untold.pop(next(iter(self._untold)))
            began, rest = time.monotonic(), _LEAST_REST
            try:
                length = await queue.alength()
                rest = max(rest, min((time.monotonic() - began) * _REST_PER_COUNT, _PATIENCE))
                async with asyncio.timeout(_PATIENCE):
                    await self._call(queue.name, length)
                self._is_failing = False
            except (OSError, StokerError) as error:
                if not self._is_failing:
                    reason = str(error) or f"no answer within {_PATIENCE:g} s"
                    self._logger.warning(f"The notify URL on {self._url.hostname} was not told of a push: {reason}")
                self._is_failing = True
            await asyncio.sleep(rest)

    @cached_property
    def _tls(self) -> ssl.SSLContext | None:
        return ssl.create_default_context() if self._url.scheme == "https" else None

    async def _call(self, queue: str, length: int) -> None:
        url = self._url
        query = "&".join(filter(None, [url.query, "" if queue == ROOT_QUEUE else urlencode({"queue": queue})]))
        target = quote(f"{url.path.rstrip('/')}/{length}{'?' if query else ''}{query}", _AS_TYPED)
        reader, writer = await asyncio.open_connection(url.hostname, self._port, ssl=self._tls)
        with closing(writer):
            writer.write(f"GET {target} HTTP/1.1\r\n{self._headers}\r\n".encode())
            # Only so that the target is not cut off. What it says is ignored.
            await reader.read(1 << 16)
