"""Vacuuming sooner than the server would.

Each claim walks past the index entries of all the jobs claimed, cancelled or deleted since the last vacuum.
Autovacuum looks once a minute, in which time a busy worker leaves millions.
"""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import closing

from stoker.stores.rows import ACTIVE, Move
from stoker.stores.sql.postgres.session import PostgresSession
from stoker.threads import on_thread

ROWS_BETWEEN = 200_000
_PATIENCE = 600.0


class Vacuum:
    def __init__(self, connect: Callable[[], PostgresSession]) -> None:
        self._connect = connect
        self._rows = 0
        self._running: Future[None] | None = None

    def count(self, claims: int, moves: Sequence[Move]) -> None:
        """The end of a run is not counted, as its claim was."""
        self._rows += claims + sum([move.old.status != ACTIVE for move in moves])
        if self._rows >= ROWS_BETWEEN and (self._running is None or self._running.done()):
            self._rows = 0
            # Nobody asks for the outcome. If it fails, or our role may not vacuum, autovacuum still comes.
            self._running = on_thread("vacuum", self._run)

    def _run(self) -> None:
        with closing(self._connect()) as session:
            session.connection.deadline = time.monotonic() + _PATIENCE
            session.run("VACUUM (SKIP_LOCKED) {jobs}, {counts}")
