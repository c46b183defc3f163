"""The socket and uvicorn, for `stoker serve`."""

import asyncio
import gc
import logging
import signal
import socket
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from stoker.errors import ConfigError
from stoker.loops import new_loop
from stoker.web.addresses import Network, is_loopback
from stoker.web.dispatch import Server

_BACKLOG = 2048
_GRACE = 10
_OBJECTS_BETWEEN_COLLECTIONS = 20_000
_MOST_HEAD_BYTES = 1 << 16  # beyond the first read
# Longer than clients and load balancers keep an idle connection, or a push could meet one just as we close it.
_KEEP_ALIVE = 75


class Place(NamedTuple):
    family: socket.AddressFamily
    address: str
    port: int

    @classmethod
    def of(cls, host: str, port: int) -> Place:
        try:
            found = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError) as error:
            raise ConfigError(
                f"--host should be an address or a name of this machine, got {host!r}: {error}."
            ) from None
        family, *_, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
        return cls(family, str(address[0]), port)

    @property
    def is_local(self) -> bool:
        return is_loopback(self.address)

    @property
    def url(self) -> str:
        return f"http://[{self.address}]:{self.port}" if ":" in self.address else f"http://{self.address}:{self.port}"

    def listen(self) -> socket.socket:
        is_dual = self.address == "::" and socket.has_dualstack_ipv6()
        try:
            listener = socket.create_server(self[1:], family=self.family, backlog=_BACKLOG, dualstack_ipv6=is_dual)
        except OSError as error:
            reason = str(error.strerror).partition(" (while")[0]
            raise ConfigError(f"Cannot listen on {self.url}: {reason}. Choose another --port or --host.") from None
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return listener


class _WholeReplies:
    """A transport that sends a reply's head with its body. Apart, they cost a system call and a packet each."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self._head = transport, b""
        self.is_closing = transport.is_closing

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if self._head:
            data, self._head = self._head + data, b""
        elif data.startswith(b"HTTP/1.1 200 "):
            self._head = data
            return
        self._transport.write(data)

    def flush(self) -> None:
        """For the reply to a HEAD, which has no body."""
        if self._head:
            self.write(b"")

    def close(self) -> None:
        self.flush()
        self._transport.close()


class _Http(HttpToolsProtocol):
    _head_bytes = 0

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._replies = _WholeReplies(transport)
        self.transport = cast(asyncio.Transport, self._replies)

    def on_response_complete(self) -> None:
        self._replies.flush()
        HttpToolsProtocol.on_response_complete(self)

    def data_received(self, data: bytes | memoryview) -> None:
        # httptools would keep a request's line and headers in memory however long they go on.
        before = self.scope
        HttpToolsProtocol.data_received(self, data)
        if self.scope is not before or self.scope is None or "method" in self.scope:
            self._head_bytes = 0
        elif not self.transport.is_closing():
            self._head_bytes += len(data)
            if self._head_bytes > _MOST_HEAD_BYTES:
                self.send_400_response("The request's line and headers are too long.")


class _Uvicorn(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, server: Server, on_ready: Callable[[], None]) -> None:
        super().__init__(config)
        self._server, self._on_ready = server, on_ready

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await self._server.start()
        await super().startup(sockets)
        self._on_ready()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # Side by side, or uvicorn would wait for the long polls that our stop ends.
        await asyncio.gather(super().shutdown(sockets), self._server.stop())


def serve(
    server: Server, listener: socket.socket, on_ready: Callable[[], None], proxies: Sequence[Network], access_log: bool
) -> None:
    """Until SIGTERM or Ctrl-C, and then until the requests under way are answered."""
    config = uvicorn.Config(
        server,
        http=_Http,
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=access_log,
        server_header=False,
        proxy_headers=bool(proxies),
        forwarded_allow_ips=[*_forms_of(network) for network in proxies],
        backlog=_BACKLOG,
        timeout_keep_alive=_KEEP_ALIVE,
        timeout_graceful_shutdown=_GRACE,
    )
    logging.getLogger("uvicorn.error").setLevel(logging.WARNING)
    if access_log:
        logging.getLogger("uvicorn.access").setLevel(logging.INFO)
    runner = _Uvicorn(config, server, on_ready)
    # Once it has stopped, uvicorn raises the signal again. With these in place, that ends in status 0.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, runner.handle_exit)
    # Requests that wait together for a commit would set off the collector again and again, with nothing to collect.
    gc.freeze()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    with asyncio.Runner(loop_factory=new_loop) as loop:
        loop.run(runner.serve([listener]))


def _forms_of(network: Network) -> list[str]:
    as_ipv6 = f"::ffff:{network.network_address}/{96 + network.prefixlen}"
    return [str(network), as_ipv6] if network.version == 4 else [str(network)]
