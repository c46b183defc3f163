"""Wake-ups by polling, since MySQL cannot notify.

One small query shows whether anyone has made work. It is asked often just after work came, and then
less often. Work made in this process needs no query.
"""

import threading
import time
from collections.abc import Callable

from stoker.errors import StokerError
from stoker.stores.contract import Watch

_SHORTEST_PAUSE = 0.005
_LONGEST_PAUSE = 0.05
_PAUSE_AFTER_FAILURE = 0.5


class Poller(Watch):
    def __init__(self, read_news: Callable[[], object]) -> None:
        self._read_news = read_news
        self._news: object = None
        self._pause = _SHORTEST_PAUSE
        self._poll_at = 0.0
        self.nudged = threading.Event()

    def wait(self, timeout: float) -> bool:
        end = time.monotonic() + timeout
        while not self.nudged.wait(max(min(self._poll_at, end) - time.monotonic(), 0)):
            if time.monotonic() >= self._poll_at and self._poll():
                return True
            if time.monotonic() >= end:
                return False
        self.nudged.clear()
        return True

    def _poll(self) -> bool:
        try:
            news = self._read_news()
        except StokerError:
            self._poll_at = time.monotonic() + _PAUSE_AFTER_FAILURE
            return False
        is_new, self._news = news != self._news, news
        self._pause = _SHORTEST_PAUSE if is_new else min(self._pause * 1.1, _LONGEST_PAUSE)
        self._poll_at = time.monotonic() + self._pause
        return is_new

    def close(self) -> None:
        """It borrows the store's connections, so it has none to close."""
