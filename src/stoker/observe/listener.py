"""The HTTP server of `stoker worker --port`.

It has a thread and a loop of its own, so it can report a supervisor that is stuck. Whatever clients do, they get a
bounded share of the worker's time, memory and file descriptors, and those that say nothing cannot keep a probe out.
"""

import asyncio
import os
import re
import socket
import time
from contextlib import suppress
from http import HTTPStatus

from stoker.errors import ConfigError
from stoker.logs import log_error
from stoker.observe.endpoints import Answer, Endpoints, refusal
from stoker.threads import start_thread
lazy from stoker.app import App

_MOST_CLIENTS = 64
_LONGEST_HEAD = 16 << 10
_TIME_TO_ASK = 5.0
_TIME_TO_READ = 10.0
_BETWEEN_CLIENTS = 0.005
_REST = 9  # times as long as an answer took, before the same is worked out again
_LONGEST_REST = 0.5
_REQUEST = re.compile(rb"([A-Z]{1,20}) (/[^ ?\r\n]*)[^ \r\n]* HTTP/1\.[01]\r?\n")
_END_OF_HEAD = re.compile(rb"\n\r?\n")


def default_host() -> str:
    """This machine alone; but in a Kubernetes pod, probes and scrapes come to the pod's own address."""
    if not os.environ.get("KUBERNETES_SERVICE_HOST"):
        return "127.0.0.1"
    return "::" if socket.has_dualstack_ipv6() else "0.0.0.0"


class Listener:
    """Takes its port when it is made, and serves from `start` until the process ends."""

    def __init__(self, app: App, host: str, port: int) -> None:
        host = host.removeprefix("[").removesuffix("]")
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        shown = f"[{host}]" if ":" in host else host
        try:
            is_dual = host == "::" and socket.has_dualstack_ipv6()
            self._socket = socket.create_server((host, port), family=family, backlog=128, dualstack_ipv6=is_dual)
        except (OSError, TypeError, ValueError) as error:
            reason = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
            raise ConfigError(f"The worker cannot listen on {shown}:{port}: {reason}.") from None
        self._socket.setblocking(False)
        self.url = f"http://{shown}:{self._socket.getsockname()[1]}"
        self._app, self._endpoints = app, Endpoints(app)
        self._clients: dict[asyncio.Task[None], bool] = {}  # oldest first, with whether each is waiting for us
        self._answers: dict[str, asyncio.Task[Answer]] = {}
        self._rest_until: dict[str, float] = {}

    def start(self) -> None:
        start_thread("http", lambda: asyncio.run(self._accept()))

    async def _accept(self) -> None:
        loop, clients = asyncio.get_running_loop(), self._clients
        while True:
            await asyncio.sleep(_BETWEEN_CLIENTS)
            with suppress(OSError):  # it has left already, or we are out of descriptors
                client, _ = await loop.sock_accept(self._socket)
                if len(clients) >= _MOST_CLIENTS:
                    min(clients, key=clients.__getitem__).cancel()
                task = loop.create_task(self._serve(client))
                clients[task] = False
                task.add_done_callback(clients.pop)

    async def _serve(self, client: socket.socket) -> None:
        loop, task = asyncio.get_running_loop(), asyncio.current_task()
        assert task is not None
        with client, suppress(OSError):  # which a timeout is too
            async with asyncio.timeout(_TIME_TO_ASK):
                request = _REQUEST.match(await self._read_head(client))
            method, path = (
                (request[1].decode(), request[2].decode("latin-1").removesuffix("/")) if request else ("", "")
            )
            self._clients[task] = True
            answer = refusal(method, path) if request else Answer(400, b"That is not an HTTP request.\n")
            answer = answer or await self._shared_answer(path)
            self._clients[task] = False
            status = f"HTTP/1.1 {answer.status} {HTTPStatus(answer.status).phrase}".encode()
            head = b"\r\n".join([status, *map(b": ".join, answer.headers()), b"connection: close", b"", b""])
            async with asyncio.timeout(_TIME_TO_READ):
                await loop.sock_sendall(client, head)
                await loop.sock_sendall(client, b"" if method == "HEAD" else answer.body)

    async def _read_head(self, client: socket.socket) -> bytes:
        head = b""
        while not _END_OF_HEAD.search(head):
            if head:
                await asyncio.sleep(0.05)  # or a client could wake us for every byte
            more = await asyncio.get_running_loop().sock_recv(client, _LONGEST_HEAD)
            if not more or len(head := head + more) > _LONGEST_HEAD:
                return b""
        return head

    async def _shared_answer(self, path: str) -> Answer:
        if path not in self._answers or self._answers[path].done():
            self._answers[path] = asyncio.create_task(self._work_out(path))
        return await asyncio.shield(self._answers[path])

    async def _work_out(self, path: str) -> Answer:
        await asyncio.sleep(max(self._rest_until.get(path, 0) - time.monotonic(), 0))
        began = time.monotonic()
        try:
            return await self._endpoints.answer(path)
        except Exception as error:
            log_error(self._app.logger, f"{path} could not be answered", error)
            return Answer(500, b"The worker's log says why.\n")
        finally:
            ended = time.monotonic()
            self._rest_until[path] = ended + min((ended - began) * _REST, _LONGEST_REST)
