"""A runner's reports. A thread sends all that has gathered whenever it gets its turn, so batches grow with load."""

import queue
import socket
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from stoker.observe.registry import Change
from stoker.threads import start_thread
from stoker.worker.protocol import Outcome, Ready, Report, framed

_METRICS_EVERY = 1.0  # while no job ends


def _take_all[T](items: deque[T]) -> list[T]:
    return [items.popleft() for _ in range(len(items))]


class Outbox:
    def __init__(
        self, channel: socket.socket, on_cut_off: Callable[[], object], take_metrics: Callable[[], list[Change]]
    ) -> None:
        self._channel, self._on_cut_off, self._take_metrics = channel, on_cut_off, take_metrics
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

    def send_last_metrics(self) -> None:
        """After `close`, for what the end of the lifespan has recorded."""
        if not self._sender.is_alive() and (metrics := self._take_metrics()):
            with suppress(OSError):
                self._channel.sendall(framed(Report([], [], [], metrics)))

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
                try:
                    is_open = self._bell.get(timeout=_METRICS_EVERY)
                except queue.Empty:
                    is_open = True
                self._is_rung = False
                # Outcomes first, so that a job's progress never comes in a later report than its end.
                report = Report(_take_all(self._outcomes), _take_all(self._progress), _take_all(self._overdue))
                report.metrics = self._take_metrics()
                if report.outcomes or report.progress or report.overdue or report.metrics:
                    self._channel.sendall(framed(report))
        except OSError:  # a task may have closed our socket, which the supervisor would never notice
            self._on_cut_off()
