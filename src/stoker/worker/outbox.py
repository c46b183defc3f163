"""A runner's reports. A thread sends all that has gathered whenever it gets its turn, so batches grow with load."""

from __future__ import annotations

import queue
import socket
from collections import deque
from collections.abc import Callable
from typing import TypeVar

from stoker.threads import start_thread
from stoker.worker.protocol import Outcome, Ready, Report, framed

T = TypeVar("T")


def _take_all(items: deque[T]) -> list[T]:
    return [items.popleft() for _ in range(len(items))]


class Outbox:
    def __init__(self, channel: socket.socket, on_cut_off: Callable[[], object]) -> None:
        self._channel, self._on_cut_off = channel, on_cut_off
        self._outcomes: deque[Outcome] = deque()
        self._progress: deque[tuple[str, int]] = deque()
        self._overdue: deque[int] = deque()
        self._bell: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._is_rung = False

    def open(self) -> None:
        self._channel.sendall(framed(Ready()))
        self._sender = start_thread("reports", self._send)

    def close(self) -> None:
        self._bell.put(False)
        self._sender.join(1)

    def put(self, outcome: Outcome) -> None:
        self._outcomes.append(outcome)
        if not self._is_rung:
            self._ring()

    def put_progress(self, job_id: str, percent: int) -> None:
        self._progress.append((job_id, percent))
        if not self._is_rung:
            self._ring()

    def put_overdue(self, cell: int) -> None:
        self._overdue.append(cell)
        self._ring()

    def _ring(self) -> None:
        self._is_rung = True
        self._bell.put(True)

    def _send(self) -> None:
        is_open = True
        try:
            while is_open:
                is_open = self._bell.get()
                self._is_rung = False
                # Outcomes first, so that a job's progress never comes in a later report than its end.
                report = Report(_take_all(self._outcomes), _take_all(self._progress), _take_all(self._overdue))
                self._channel.sendall(framed(report))
        except OSError:  # a task may have closed our socket, which the supervisor would never notice
            self._on_cut_off()
