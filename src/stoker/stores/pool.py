"""Connections to a store: a bounded pool that survives forks, and calls that ride out short outages."""

import queue
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol
lazy import secrets

from stoker.errors import StoreUnavailable
from stoker.forks import start_in_each_process

RECEIPT_LIFE = 3600.0


class Closable(Protocol):
    def close(self) -> object: ...


class Transient(Exception):
    """A driver's error that another try may cure. `applied` is False if the call surely did nothing."""

    def __init__(self, reason: str, *, applied: bool | None = None) -> None:
        super().__init__(reason)
        self.applied = applied


class Seat[C: Closable]:
    """One caller's place in the pool, kept through all the tries of a call.

    `sender` and `number` name the call. A store that keeps the highest number it has seen from each
    sender can tell a repeat from a new call, even after the jobs of the first have run and gone.
    """

    __slots__ = ("connection", "deadline", "number", "sender")

    def __init__(self) -> None:
        self.connection: C | None = None
        self.deadline = 0.0
        self.sender = secrets.token_hex(8)
        self.number = 0

    def time_left(self) -> float:
        return max(self.deadline - time.monotonic(), 0.001)

    def hang_up(self) -> None:
        connection, self.connection = self.connection, None
        if connection is not None:
            with suppress(Exception):
                connection.close()


class Pool[C: Closable]:
    """`connect` opens a connection by the seat's deadline. `translate` turns any exception into
    Transient or a StokerError, or returns it unchanged if it is not the driver's."""

    def __init__(
        self,
        label: str,
        size: int,
        timeout: float,
        connect: Callable[[Seat[C]], C],
        translate: Callable[[Exception], Exception],
    ) -> None:
        self._label, self._size, self._timeout = label, size, timeout
        self._connect, self._translate = connect, translate
        self._inherited: list[object] = []
        self._seats: list[Seat[C]] = []
        start_in_each_process(self)

    def start_afresh(self) -> None:
        # Closing a connection inherited through a fork would close it for the parent too.
        self._inherited += self._seats
        self._seats = [Seat() for _ in range(self._size)]
        self._idle = list(self._seats)
        self._waiting: deque[queue.SimpleQueue[Seat[C]]] = deque()
        self._lock = threading.Lock()

    def _take(self, wait: float) -> Seat[C] | None:
        with self._lock:
            if self._idle:
                return self._idle.pop()
            self._waiting.append(handover := queue.SimpleQueue[Seat[C]]())
        seat = None
        try:
            seat = handover.get(timeout=wait)
        except queue.Empty:
            pass
        finally:
            if seat is None:
                with self._lock, suppress(ValueError):
                    self._waiting.remove(handover)
                if not handover.empty():
                    self.give_back([handover.get()])
        return seat

    def give_back(self, seats: list[Seat[C]]) -> None:
        # Straight to the longest waiter, or a thread that calls in a loop would always get there first.
        with self._lock:
            for seat in seats:
                if self._waiting:
                    self._waiting.popleft().put(seat)
                else:
                    self._idle.append(seat)

    def call[T](self, work: Callable[[C, Seat[C]], T], *, repeat: bool = True, timeout: float | None = None) -> T:
        """Run `work` on a connection, trying again until the time is up.

        With `repeat=False` it is not tried again once it may have been applied.
        """
        timeout = min(timeout or self._timeout, self._timeout)
        deadline = time.monotonic() + timeout
        seat = self._take(timeout)
        if seat is None:
            raise StoreUnavailable(f"no answer from {self._label} within {timeout:g} s: every connection is busy.")
        seat.deadline = deadline
        seat.number += 1
        try:
            return self._persist(work, seat, repeat, timeout)
        finally:
            self.give_back([seat])

    def _persist[T](self, work: Callable[[C, Seat[C]], T], seat: Seat[C], repeat: bool, timeout: float) -> T:
        pause, in_doubt, cause = 0.0, False, None
        while True:
            try:
                if seat.connection is None:
                    seat.connection = self._connect(seat)
                return work(seat.connection, seat)
            except Exception as raw:
                error = self._translate(raw)
                if not isinstance(error, Transient):
                    if error is raw:
                        raise
                    raise error from raw
                in_doubt |= seat.connection is not None and error.applied is not False
                self._recover(seat)
                if in_doubt and not repeat:
                    raise StoreUnavailable(f"no answer from {self._label}: {error}.") from raw
                if time.monotonic() + pause + 0.01 >= seat.deadline:
                    doubt = " The call may or may not have been applied." if in_doubt else ""
                    raise StoreUnavailable(f"{self._why_given_up(cause or error, timeout)}.{doubt}") from raw
            except BaseException:
                # An interrupt can leave a reply unread, which the next call would take for its own.
                self._recover(seat)
                raise
            time.sleep(pause)
            pause = min(pause * 2 + 0.01, 0.25)
            # A try that has little time left may fail for that alone, which would hide the real cause.
            cause = error if seat.time_left() < timeout / 2 else None

    def _why_given_up(self, error: Transient, timeout: float) -> str:
        if "connection refused" in str(error).lower():
            return f"{self._label} refused connections for {timeout:g} s. Check that it runs at that host and port"
        return f"no answer from {self._label} within {timeout:g} s: {error}"

    def _recover(self, seat: Seat[C]) -> None:
        # What broke one connection has most likely broken the idle ones, perhaps silently.
        seat.hang_up()
        self.close()

    def close(self) -> None:
        """Hang up the connections that are not in use."""
        self.give_back(self.take_all(wait=0))

    def take_all(self, wait: float) -> list[Seat[C]]:
        """Take every seat that comes free in time out of use, and hang it up."""
        taken: list[Seat[C]] = []
        while len(taken) < self._size and (seat := self._take(wait)):
            seat.hang_up()
            taken.append(seat)
        return taken
