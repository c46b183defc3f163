"""Starting the jobs with on_crash="fail".

Such a job is marked in the store before it starts, and fails if its worker is lost after that. So the mark is the last
thing that is done: the job has its slot, and a process that is ready and waits for nothing else.
"""

import time
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

from msgspec.structs import replace

from stoker.engine import moves
from stoker.engine.formats import read_notes
from stoker.engine.settle import settle
from stoker.errors import StokerError
from stoker.stores.contract import Store
from stoker.stores.rows import Row
from stoker.twins import in_thread
from stoker.worker.plans import Ticket
from stoker.worker.protocol import Batch
from stoker.worker.stations import Station


def mark(store: Store, rows: Sequence[Row]) -> dict[str, Row]:
    """Durably note that their runs may have begun. Returns those that have not changed since their claim."""
    marks = [moves.annotated(row, replace(read_notes(row.notes), once=True)) for row in rows]
    return {move.new.id: move.new for move in settle(store, marks).applied}


class OnceStarter:
    """It lives on the supervisor's event loop. `safe_until` gives the last moment at which any job may start."""

    def __init__(
        self, store: Store, spawn: Callable[[Coroutine[Any, Any, None]], object], safe_until: Callable[[], float]
    ) -> None:
        self._store, self._spawn, self._safe_until = store, spawn, safe_until
        self._placed: list[tuple[Station, Ticket, Batch]] = []

    def start(self, station: Station, ticket: Ticket) -> None:
        if not self._placed:
            self._spawn(self._mark_and_send())
        self._placed.append((station, ticket, station.reserve([ticket], 1)))
        ticket.start_by = float("inf")  # it is not handed back while the store has yet to answer

    async def _mark_and_send(self) -> None:
        placed, self._placed = self._placed, []
        began, safe_until = time.monotonic(), self._safe_until()
        try:
            marked = await in_thread(mark, self._store, [t.row for _, t, order in placed if began < order.start_by])
        except StokerError:
            marked = {}
        took, safe_until = time.monotonic() - began, min(safe_until, self._safe_until())
        for station, ticket, order in placed:
            if row := marked.get(ticket.row.id):
                ticket.row = row
                # A slow store must not use up its time to start, except the time that a rate allows.
                order.start_by = min(order.start_by + (0 if read_notes(row.notes).start_by else took), safe_until)
            else:
                order.start_by = 0  # its process passes it over, and it is handed back
            ticket.start_by = order.start_by
            station.send(order)
