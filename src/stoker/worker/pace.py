"""How many jobs to claim beyond the free slots: about as many as have just finished in one short window.

So prefetch grows with throughput, and is nothing for slow tasks, for new ones and after a lull.
"""

import math
import time

MOST_AHEAD = 3_000
_MOST_BYTES_AHEAD = 16 << 20
_SHORTEST_WINDOW = 0.05
_LONGEST_WINDOW = 0.4


class Pace:
    def __init__(self) -> None:
        self._window = _SHORTEST_WINDOW
        self._finished = self._run_time = self._turned_away = 0.0
        self._faded_at = time.monotonic()
        self._payload_size = 1

    @property
    def patience(self) -> float:
        """How long a prefetched job may wait for a slot before it is handed back."""
        return 2.5 * self._window

    def _fade(self) -> None:
        now = time.monotonic()
        kept = math.exp((self._faded_at - now) / self._window)
        self._faded_at = now
        self._finished *= kept
        self._run_time *= kept
        self._turned_away *= kept

    def note_finished(self, count: int, run_time: float) -> None:
        self._fade()
        self._finished += count
        self._run_time += run_time

    def note_exchange(self, took: float, turned_away: int, payload_size: int) -> None:
        """`turned_away` counts claimed jobs that needed no slot, such as those parked on a busy key."""
        self._fade()
        self._turned_away += turned_away
        self._payload_size = payload_size or self._payload_size
        # A slow store needs more in hand to keep the slots busy until its next answer.
        self._window += (min(max(3 * took, _SHORTEST_WINDOW), _LONGEST_WINDOW) - self._window) / 4

    def note_lapse(self) -> None:
        self._finished = self._run_time = self._turned_away = 0

    def ahead(self) -> int:
        self._fade()
        are_quick = self._run_time < self._finished * _SHORTEST_WINDOW
        wanted = self._finished * are_quick + 2 * self._turned_away
        return int(min(wanted, MOST_AHEAD, _MOST_BYTES_AHEAD / self._payload_size))
