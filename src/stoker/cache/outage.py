"""Going without the cache while its store is down, so that only the first callers wait for the timeout."""

import threading
import time
from contextlib import suppress

from stoker.cache.shelf import Shelf
from stoker.errors import StokerError, StoreUnavailable
from stoker.logs import Logger
from stoker.threads import start_thread

_PAUSE = 0.5


class Outage:
    def __init__(self, shelf: Shelf, logger: Logger) -> None:
        self._shelf, self._logger = shelf, logger
        self.is_on = False
        self._probing = threading.Lock()

    def begin(self, error: StoreUnavailable) -> None:
        if not self.is_on:
            self.is_on = True
            self._logger.warning(f"The cache is passed by until its store answers again: {error}")

    def look_for_end(self) -> None:
        """Called by those who pass the cache by. None of them waits for the answer."""
        if self._probing.acquire(blocking=False):
            start_thread("cache-probe", self._probe)

    def _probe(self) -> None:
        try:
            with suppress(StokerError):
                self.ping()
            time.sleep(_PAUSE)
        finally:
            self._probing.release()

    def ping(self) -> None:
        self._shelf.ping()
        if self.is_on:
            self.is_on = False
            self._logger.info("The cache is in use again.")
