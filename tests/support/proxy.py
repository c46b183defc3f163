"""A loopback TCP proxy that misbehaves on demand.

All connections live on one event loop in a background thread, so a fault takes effect between two
chunks, never during one. Run clients in this process or in a subprocess: a bare fork inherits the
proxy's sockets, and they cannot be reset while it holds them.
"""

import asyncio
import contextlib
import socket
import struct
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

from .servers.urls import with_port


class Proxy:
    def __init__(self, target_port: int) -> None:
        self.target_port = target_port
        self._links: set[_Link] = set()
        self._traps: list[_Trap] = []
        self._dropping = False
        self._latency = 0.0
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=512)
        self._listener.setblocking(False)
        self.port: int = self._listener.getsockname()[1]
        self._loop = asyncio.SelectorEventLoop()
        self._loop.add_reader(self._listener, self._accept)
        self._thread = threading.Thread(target=self._loop.run_forever, name="proxy", daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info) -> None:
        self.close()

    def url_for(self, url: str) -> str:
        return with_port(url, self.port)

    def reset(self) -> None:
        """Send a TCP reset to both ends of every open connection."""
        asyncio.run_coroutine_threadsafe(self._reset(), self._loop).result()

    def swallow_reply(self, matching: bytes | None = None) -> threading.Event:
        """Pass on the next request that contains `matching`, then reset its client instead of replying.

        Whatever the server sends next counts as the reply, so first get past anything that takes a
        round trip of its own, such as loading a script. The event is set once the client is reset.
        """
        trap = _Trap(matching or b"")
        self._traps.append(trap)
        return trap.sprung

    def blackhole(self) -> None:
        """Drop everything, hang-ups included. New connections are accepted and never answered."""
        self._dropping = True

    def restore(self) -> None:
        """End the black hole. Connections that were opened in it, or lost anything to it, stay silent."""
        self._dropping = False

    def delay(self, seconds: float) -> None:
        """Add latency in each direction; 0 takes it away."""
        self._latency = seconds

    def close(self) -> None:
        if self._loop.is_closed():
            return
        self._loop.call_soon_threadsafe(self._loop.remove_reader, self._listener)
        self.reset()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        self._listener.close()

    def _accept(self) -> None:
        with contextlib.suppress(BlockingIOError, ConnectionAbortedError):
            while True:
                self._links.add(_Link(self, self._listener.accept()[0]))

    async def _reset(self) -> None:
        self._accept()  # a client whose connect() has returned counts as open
        links = list(self._links)
        await asyncio.gather(*(link.opening for link in links))
        for link in links:
            link.reset()
        await asyncio.sleep(0)  # transports close their sockets on the next turn


class SilentServer(Proxy):
    """Accepts connections and never answers."""

    def __init__(self) -> None:
        super().__init__(target_port=0)
        self.blackhole()


@dataclass(eq=False)
class _Trap:
    matching: bytes
    sprung: threading.Event = field(default_factory=threading.Event)


class _Link:
    """One client's connection to us, and ours to the server."""

    def __init__(self, proxy: Proxy, accepted: socket.socket) -> None:
        self.proxy = proxy
        self.client = _End(self, self._pass_request)
        self.server = _End(self, self._pass_reply)
        self.client.other, self.server.other = self.server, self.client
        self._silent = proxy._dropping
        self._trap: _Trap | None = None
        self._request_tail = b""
        self.opening = asyncio.create_task(self._open(accepted))

    def drops(self) -> bool:
        """Call with something to pass on. A stream with a gap in it can never be resumed."""
        self._silent |= self.proxy._dropping
        return self._silent

    def reset(self) -> None:
        self.client.reset()
        self.server.reset()
        self.forget()

    def forget(self) -> None:
        self.proxy._links.discard(self)
        if self._trap is not None:  # its request had no reply, as a goodbye has none
            self.proxy._traps.insert(0, self._trap)
            self._trap = None

    async def _open(self, accepted: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        await loop.connect_accepted_socket(lambda: self.client, accepted)
        if not self._silent:
            try:
                async with asyncio.timeout(5):
                    await loop.create_connection(lambda: self.server, "127.0.0.1", self.proxy.target_port)
            except OSError:
                self.reset()
        self.client.transport.resume_reading()

    def _pass_request(self, data: bytes) -> None:
        if self._trap is None and self.proxy._traps:
            seen = self._request_tail + data  # a match may straddle two reads
            self._request_tail = seen[-max(len(trap.matching) for trap in self.proxy._traps) - 1 :]
            self._trap = next((trap for trap in self.proxy._traps if trap.matching in seen), None)
            if self._trap is not None:
                self.proxy._traps.remove(self._trap)
        self.server.write(data)

    def _pass_reply(self, data: bytes) -> None:
        if self._trap is None:
            self._request_tail = b""
            self.client.write(data)
        else:
            trap, self._trap = self._trap, None
            self.reset()
            asyncio.get_running_loop().call_soon(trap.sprung.set)


class _End(asyncio.Protocol):
    """One socket of a link. What arrives on it waits out the latency, in order, and is passed on."""

    other: _End

    def __init__(self, link: _Link, pass_on: Callable[[bytes], None]) -> None:
        self.transport: asyncio.Transport | None = None
        self._link = link
        self._pass_on = pass_on
        self._loop = asyncio.get_running_loop()
        self._in_flight: deque[tuple[float, Callable[[], None]]] = deque()
        self._finished = False

    @property
    def is_open(self) -> bool:
        return self.transport is not None and not self.transport.is_closing()

    def write(self, data: bytes) -> None:
        if self.is_open:
            self.transport.write(data)

    def reset(self) -> None:
        self._in_flight.clear()
        if self.is_open:
            with contextlib.suppress(OSError):
                linger = struct.pack("ii", 1, 0)  # closing without lingering sends RST, not FIN
                self.transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
            self.transport.abort()

    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport = transport
        if self is self._link.client:
            transport.pause_reading()  # until there is a server to write to

    def data_received(self, data: bytes) -> None:
        self._send(lambda: self._pass_on(data))

    def eof_received(self) -> bool:
        self._send(self._pass_eof)
        return True  # the other direction stays open

    def connection_lost(self, error: Exception | None) -> None:
        if error is not None:
            self._send(self._link.reset)
        if not self.other.is_open:
            self._link.forget()

    def pause_writing(self) -> None:
        self.other.transport.pause_reading()

    def resume_writing(self) -> None:
        if not self.other._finished:
            self.other.transport.resume_reading()

    def _pass_eof(self) -> None:
        self._finished = True
        if self.other._finished:
            self.transport.close()
            self.other.transport.close()
        elif self.other.is_open:
            with contextlib.suppress(OSError):
                self.other.transport.write_eof()

    def _send(self, action: Callable[[], None]) -> None:
        if self._link.drops():
            return
        self._in_flight.append((self._loop.time() + self._link.proxy._latency, action))
        if len(self._in_flight) == 1:
            self._deliver()

    def _deliver(self) -> None:
        while self._in_flight:
            due, action = self._in_flight[0]
            if due > self._loop.time():
                self._loop.call_at(due, self._deliver)
                return
            self._in_flight.popleft()
            if not self._link.drops():
                action()
