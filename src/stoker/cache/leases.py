"""Renewing the leases of this process's loads, for as long as they run."""

import threading
import time
from contextlib import suppress

from stoker.cache.shelf import Entry, Shelf, Swap
from stoker.errors import StokerError
from stoker.threads import start_thread


class Leases:
    def __init__(self, shelf: Shelf, seconds: float) -> None:
        self._shelf, self.seconds = shelf, seconds
        self._renewals: dict[bytes, Swap] = {}
        self._lock = threading.Lock()
        self._is_renewing = False

    def keep(self, key: str, entry: Entry) -> None:
        self._renewals[entry.lease] = Swap(key, entry, self.seconds, old=entry)
        with self._lock:
            if not self._is_renewing:
                start_thread("cache-leases", self._renew)
                self._is_renewing = True

    def forget(self, entry: Entry) -> None:
        self._renewals.pop(entry.lease, None)

    def _renew(self) -> None:
        while True:
            time.sleep(self.seconds / 4)
            with self._lock:
                renewals = list(self._renewals.copy().values())
                if not renewals:
                    self._is_renewing = False
                    return
            with suppress(StokerError):  # the next round may be in time; if not, the load is not stored
                self._shelf.swap(renewals)
