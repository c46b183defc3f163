"""The store's time, read locally, so that machines whose clocks differ still agree."""

import math
import time
from collections.abc import Callable

SECOND = 1_000_000
_TRUSTED_FOR = 30.0
_CLOCK_STEP = 0.05
_RESOLUTION = 0.0011 + time.get_clock_info("time").resolution  # some stores count whole milliseconds
_READINGS = 3


class Clock:
    def __init__(self, read_store_time: Callable[[], tuple[int, float]]) -> None:
        self._read_store_time = read_store_time
        self._skew = 0
        self._not_before = 0
        self._compared_at = -_TRUSTED_FOR
        self._wall_minus_monotonic = 0.0
        self.advanced = 0  # moved only by tests

    def now(self) -> int:
        """Microseconds since the epoch. Now and then this asks the store, so it can block and raise."""
        if self.is_stale():
            self._compare()
        return self.estimate()

    def estimate(self) -> int:
        """The same by the last comparison, never blocking."""
        now = time.time_ns() // 1000 + self._skew
        return (now if now > self._not_before else self._not_before) + self.advanced

    def is_stale(self) -> bool:
        monotonic = time.monotonic()
        was_set = abs(time.time() - monotonic - self._wall_minus_monotonic) > _CLOCK_STEP
        return was_set or monotonic - self._compared_at > _TRUSTED_FOR

    def renew_early(self) -> None:
        """Called often, this does the asking, so that `now` never has to wait for the store."""
        if time.monotonic() - self._compared_at > _TRUSTED_FOR / 3:
            self._compare()

    def _compare(self) -> None:
        least, most = self._bounds_of_skew()
        ours, monotonic = time.time(), time.monotonic()
        # A difference within the error of the reading is noise. So clocks that agree stay exactly equal,
        # and the others are corrected only when they have drifted.
        skew = self._skew if least <= self._skew <= most else 0 if least <= 0 <= most else (least + most) // 2
        reached = self._not_before
        if skew != self._skew:
            reached = max(reached, round((monotonic + self._wall_minus_monotonic) * SECOND) + self._skew)
        # Time stands still through a small correction. A store whose clock was set far back is followed.
        self._not_before = reached if 0 < reached - (ours * SECOND + skew) < SECOND else 0
        self._skew = skew
        self._compared_at, self._wall_minus_monotonic = monotonic, ours - monotonic

    def _bounds_of_skew(self) -> tuple[int, int]:
        """The store reads its clock between two readings of ours, however long anything is held up."""
        least, most = -math.inf, math.inf
        for _ in range(_READINGS):
            before = time.time()
            theirs, took = self._read_store_time()
            after = time.time()
            least = max(least, theirs - (after + _RESOLUTION) * SECOND)
            most = min(most, theirs - (before - _RESOLUTION) * SECOND)
            if after - before < took + _RESOLUTION:  # or else we had to connect, and can do better now
                break
        return round(least), round(most)
