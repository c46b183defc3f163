"""A runner's concurrency, shared by its threads and its coroutines.

A slot keeps its permit while it takes one job after another, so a job costs no lock and no wake-up.
"""

import threading
from collections import deque
from collections.abc import Callable

from stoker.running import Run


class Line:
    """The jobs that wait for one kind of slot. `wake(n)` gets n slots going; each must then call `woke`."""

    def __init__(self, wake: Callable[[int], object]) -> None:
        self.runs: deque[Run] = deque()
        self.wake = wake
        self.waking = 0

    def first_turn(self) -> float:
        try:
            return self.runs[0].turn
        except IndexError:
            return float("inf")


class Slots:
    def __init__(self, *lines: Line) -> None:
        self._lines = lines
        self._lock = threading.Lock()
        self.limit = 0
        self.busy = 0

    def fill(self) -> None:
        """Put free slots to work."""
        with self._lock:
            self._dispatch()

    def woke(self, line: Line) -> None:
        with self._lock:
            line.waking -= 1

    def take(self, line: Line, other: Line) -> Run | None:
        """The slot's next job, or None once it has given up its permit."""
        spare = self.limit - self.busy
        must_give_way = spare < 0 or (
            not spare and len(other.runs) > other.waking and other.first_turn() < line.first_turn()
        )
        if not must_give_way:
            try:
                return line.runs.popleft()
            except IndexError:
                pass
        self.release()
        return None

    def release(self) -> None:
        with self._lock:
            self.busy -= 1
            self._dispatch()

    def _dispatch(self) -> None:
        needy = [line for line in self._lines if line.runs]
        for line in sorted(needy, key=Line.first_turn):
            count = min(self.limit - self.busy, len(line.runs) - line.waking)
            if count > 0:
                self.busy += count
                line.waking += count
                line.wake(count)
