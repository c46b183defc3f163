"""The supervisor's end of one runner."""

import asyncio
import signal
import socket
import subprocess
import time
from contextlib import suppress
from typing import Protocol

lazy import psutil

from stoker.threads import on_thread
from stoker.worker import protocol
from stoker.worker.plans import Ticket
from stoker.worker.protocol import Board

_LAST_WORDS = 0.1


class Overseer(Protocol):
    def on_ready(self, station: Station) -> None: ...
    def on_report(self, station: Station, report: protocol.Report) -> None: ...
    def on_exit(self, station: Station) -> None: ...


class Station(asyncio.Protocol):
    """`process` is None for a runner inside this process."""

    def __init__(
        self, overseer: Overseer, board: Board, process: subprocess.Popen[bytes] | None, *, isolated: bool
    ) -> None:
        self.board, self.process, self.is_isolated = board, process, isolated
        self.tickets: dict[int, Ticket] = {}  # by cell
        self.slots = 0
        self.jobs_sent = 0
        self.idle_since = time.monotonic()
        self.was_ready = False
        self.is_retiring = False  # it gets no more jobs
        self.was_told_to_stop = False
        self.kill_at: float | None = None
        self.was_killed = False
        self.failure = ""
        self._overseer = overseer
        self._free_cells = list(range(board.cells))
        self._transport: asyncio.WriteTransport | None = None
        self._received = bytearray()
        self._hung_up = asyncio.Event()

    def __str__(self) -> str:
        return "the runner" if self.process is None else f"process {self.process.pid}"

    @property
    def takes_jobs(self) -> bool:
        return self.was_ready and not self.is_retiring

    @property
    def running(self) -> int:
        return min(len(self.tickets), self.slots)

    @property
    def free_cells(self) -> int:
        return len(self._free_cells)

    async def attend(self, channel: socket.socket) -> None:
        """Pass on what the runner says, until it is gone."""
        loop = asyncio.get_running_loop()
        transport, _ = await loop.create_connection(lambda: self, sock=channel)
        try:
            if self.process is None:
                await self._hung_up.wait()
            else:
                await asyncio.wrap_future(on_thread("wait", self.process.wait))
                # A process that it forked may keep the socket open.
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._hung_up.wait(), _LAST_WORDS)
        finally:
            transport.abort()
        self._overseer.on_exit(self)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport  # type: ignore[assignment]
        if self.was_told_to_stop:  # before it could be told
            self.send(protocol.Stop())

    def eof_received(self) -> None:
        # It has wound down, and only the jobs that it cannot stop are keeping it.
        if self.was_told_to_stop and self.tickets and self.process is not None:
            self.kill()

    def connection_lost(self, exc: Exception | None) -> None:
        self._transport, self.is_retiring = None, True
        # It is dying, or a task has closed its socket.
        self.kill_at = self.kill_at or time.monotonic() + 1
        self._hung_up.set()

    def data_received(self, data: bytes) -> None:
        received, header = self._received, protocol.HEADER
        received += data
        while len(received) >= header.size and len(received) >= (end := header.size + header.unpack_from(received)[0]):
            reply = protocol.decode_reply(received[header.size : end])
            del received[:end]
            if isinstance(reply, protocol.Report):
                self._overseer.on_report(self, reply)
            elif isinstance(reply, protocol.Ready):
                self.was_ready, self.idle_since = True, time.monotonic()
                self._overseer.on_ready(self)
            elif isinstance(reply, protocol.StartFailed):
                self.failure = reply.reason

    def send(self, order: protocol.Order) -> None:
        if self._transport is not None and not self._transport.is_closing():
            self._transport.write(protocol.framed(order))

    def assign(self, tickets: list[Ticket], slots: int) -> None:
        """These must not outnumber the free cells. They start by the earliest of their deadlines."""
        self.send(self.reserve(tickets, slots))

    def reserve(self, tickets: list[Ticket], slots: int) -> protocol.Batch:
        """The same, with the order left for the caller to send."""
        cells = self._free_cells[-len(tickets) :]
        del self._free_cells[-len(tickets) :]
        self.tickets.update(zip(cells, tickets, strict=True))
        self.slots, self.jobs_sent = slots, self.jobs_sent + len(tickets)
        start_by = min([ticket.start_by for ticket in tickets])
        rows, timeouts = [ticket.row for ticket in tickets], [ticket.plan.timeout for ticket in tickets]
        return protocol.Batch(slots, start_by, cells, rows, timeouts)

    def vacate(self, cell: int) -> Ticket:
        self.board.marks[cell], self.board.stop_flags[cell] = protocol.UNTOUCHED, 0
        self._free_cells.append(cell)
        return self.tickets.pop(cell)

    def stop(self, within: float) -> None:
        if not self.was_told_to_stop:
            self.send(protocol.Stop())
        self.is_retiring = self.was_told_to_stop = True
        self.kill_at = min(time.monotonic() + within, self.kill_at or float("inf"))

    def kill(self) -> None:
        """End the process and all that it has started. A runner in this process can only be left behind."""
        if self.was_killed:
            return
        self.is_retiring = self.was_killed = True
        if self.process is None:
            if self._transport is not None:
                self._transport.abort()
            return
        descendants = []
        if self.process.returncode is None:
            with suppress(psutil.Error):
                process = psutil.Process(self.process.pid)
                process.suspend()  # so that it starts no more
                descendants = process.children(recursive=True)
        self.process.kill()
        for descendant in descendants:
            with suppress(psutil.Error):
                descendant.kill()

    def memory(self) -> int:
        with suppress(psutil.Error):
            return 0 if self.process is None else int(psutil.Process(self.process.pid).memory_info().rss)
        return 0

    def cause_of_exit(self) -> str:
        status = None if self.process is None else self.process.returncode
        if status is None:
            return "stopped"
        with suppress(ValueError):
            return f"was killed by {signal.Signals(-status).name} (exit status {status})"
        return f"ended with exit status {status}"
