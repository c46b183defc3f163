"""Wake-ups through LISTEN and NOTIFY.

Transactions that notify commit one at a time, server-wide. So a writer notifies after its commit,
and at most once per THROTTLE; a listener makes up for that by hinting once more after that time.
"""

import math
import time
from collections.abc import Callable

import psycopg

from stoker.errors import StokerError
from stoker.stores.contract import Watch
from stoker.stores.pool import Transient
from stoker.stores.sql.postgres.session import PostgresSession

THROTTLE = 0.005
_POOLED_POLL = 0.05
_PROBE_EVERY = 5.0


class Listener(Watch):
    def __init__(self, connect: Callable[[], PostgresSession]) -> None:
        self._connect = connect
        self._session: PostgresSession | None = None
        self._is_pooled = False
        self._echo_at = math.inf
        self._heard_at = 0.0
        self._listen_anew()

    def _listen_anew(self) -> bool:
        self.close()
        try:
            self._session = self._connect()
            self._is_pooled = self._session.is_pooled
            if self._is_pooled:  # a pooler would hand our notifications to some other client
                self.close()
            else:
                self._listen(self._session)
        except psycopg.Error, Transient, StokerError:
            self.close()
            return False
        return True

    def _listen(self, session: PostgresSession) -> None:
        # Repeating it changes nothing, which makes it a probe for a silent connection too.
        session.connection.deadline = time.monotonic() + _PROBE_EVERY
        session.run("LISTEN {wake}")
        session.connection.deadline = math.inf
        self._heard_at = time.monotonic()

    def wait(self, timeout: float) -> bool:
        if self._is_pooled:
            time.sleep(min(timeout, _POOLED_POLL))
            return True
        if self._session is None:
            time.sleep(min(timeout, 0.5))
            return self._listen_anew()
        try:
            return self._hear(self._session, timeout)
        except psycopg.Error, Transient:
            return self._listen_anew()

    def _hear(self, session: PostgresSession, timeout: float) -> bool:
        if time.monotonic() - self._heard_at > _PROBE_EVERY:
            self._listen(session)
        timeout = max(min(timeout, self._echo_at - time.monotonic()), 0)
        if session.hear(timeout):
            self._heard_at = time.monotonic()
            self._echo_at = self._heard_at + THROTTLE
            return True
        if time.monotonic() < self._echo_at:
            return False
        self._echo_at = math.inf
        return True

    def close(self) -> None:
        if self._session is not None:
            self._session.close()
            self._session = None
