"""The store's time, read locally, so that machines whose clocks differ still agree."""

from __future__ import annotations

import time
from collections.abc import Callable

SECOND = 1_000_000
_TRUSTED_FOR = 30.0
_CLOCK_STEP = 0.05
_RESOLUTION = 0.001


class Clock:
    def __init__(self, read_store_time: Callable[[], tuple[int, float]]) -> None:
        self._read_store_time = read_store_time
        self._skew = 0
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
        return time.time_ns() // 1000 + self._skew + self.advanced

    def is_stale(self) -> bool:
        monotonic = time.monotonic()
        was_set = abs(time.time() - monotonic - self._wall_minus_monotonic) > _CLOCK_STEP
        return was_set or monotonic - self._compared_at > _TRUSTED_FOR

    def renew_early(self) -> None:
        """Called often, this does the asking, so that `now` never has to wait for the store."""
        if time.monotonic() - self._compared_at > _TRUSTED_FOR / 3:
            self._compare()

    def _compare(self) -> None:
        theirs, took = self._read_store_time()
        ours, monotonic = time.time(), time.monotonic()
        skew = theirs / SECOND - (ours - took / 2)
        # A difference within the error of the reading is noise; clocks that agree stay exactly equal.
        self._skew = round(skew * SECOND) if abs(skew) > took + _RESOLUTION + _CLOCK_STEP else 0
        self._compared_at, self._wall_minus_monotonic = monotonic, ours - monotonic
