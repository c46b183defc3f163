"""Hints over pub/sub."""

import time
from collections.abc import Callable, Sequence

from stoker.stores.contract import Watch
from stoker.stores.redis.link import Link

_PING_EVERY = 3.0
_RETRY_AFTER = 0.25
_LEAST_TO_CONNECT = 1.0


class RedisWatch(Watch):
    def __init__(self, connect: Callable[[float], Link], channels: Sequence[str], timeout: float) -> None:
        self._connect, self._channels, self._timeout = connect, channels, timeout
        self._link: Link | None = None
        self._retry_at = 0.0
        self._quiet_until = 0.0
        self._pinged = False
        # Listen from now on, so that nothing falls between the caller's next claim and its first wait.
        self._subscribe(time.monotonic())

    def wait(self, timeout: float) -> bool:
        deadline = time.monotonic() + timeout
        while True:
            if self._link is not None:
                try:
                    if self._listen(self._link, deadline):
                        return True
                except Exception:
                    self.close()
            elif time.monotonic() < self._retry_at:
                time.sleep(max(min(self._retry_at, deadline) - time.monotonic(), 0))
            elif self._subscribe(deadline):
                return True  # for the hints that were missed meanwhile
            if time.monotonic() >= deadline:
                return False

    def close(self) -> None:
        link, self._link = self._link, None
        if link is not None:
            link.close()

    def _subscribe(self, deadline: float) -> bool:
        now = time.monotonic()
        deadline = now + min(max(deadline - now, _LEAST_TO_CONNECT), self._timeout)
        self._retry_at = now + _RETRY_AFTER
        try:
            self._link = self._connect(deadline)
            self._link.send(deadline, "SUBSCRIBE", *self._channels)
            for _ in self._channels:
                self._link.receive(deadline)
        except Exception:
            self.close()
            self._retry_at = time.monotonic() + _RETRY_AFTER
            return False
        self._heard()
        return True

    def _listen(self, link: Link, deadline: float) -> bool:
        try:
            kind = link.receive(max(min(deadline, self._quiet_until), time.monotonic()))[0]
        except TimeoutError:
            if time.monotonic() >= self._quiet_until:
                if self._pinged:
                    raise
                self._pinged, self._quiet_until = True, time.monotonic() + min(_PING_EVERY, self._timeout)
                link.send(self._quiet_until, "PING")
            return False
        self._heard()
        return link.discard_replies() > 0 or kind == b"message"

    def _heard(self) -> None:
        self._pinged, self._quiet_until = False, time.monotonic() + min(_PING_EVERY, self._timeout)
