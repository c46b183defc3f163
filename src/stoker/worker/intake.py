"""Placing the jobs that could not be given their place at once: new ones, and those that a cascade has yet to reach.

It is safe from any thread.
"""

import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from itertools import chain
from operator import attrgetter

from msgspec import Struct

from stoker.engine import admission, flows, moves, records
from stoker.engine.admission import Admission
from stoker.engine.formats import Notes, read_notes, read_options
from stoker.engine.settle import Settled, carry_on, decide_and_settle, settle_tied
from stoker.errors import StokerError
from stoker.stores.contract import Store
from stoker.stores.rows import DELAYED, FAILED, INTAKE_LANE, WAITING, Filter, Move, Order, Position, Row, Step, Write
from stoker.worker.lanes import Lanes
from stoker.worker.plans import plan_for
lazy from stoker.app import App

BATCH = 1_000
_BATCH_BYTES = 16 << 20
_LOWEST_PRIORITY = -(2**31)
_CASCADES_EVERY = 2.0  # for those that other processes have left
_RIVALS_LINGER = 2.0  # seconds after a conflict, during which steps go in strands at the first try
_BEATEN_AT = 100  # admissions of one batch that another made first


class Admitted(Struct):
    endings: list[Move]  # of those that were turned away
    seen: int
    was_beaten: bool = False  # another worker is admitting the same backlog


class Intake:
    def __init__(self, app: App, lanes: Lanes) -> None:
        # Admissions and outcomes change the same lines. Side by side, each would keep making the other start over.
        self.turn = threading.Lock()
        self._app, self._store, self._lanes = app, app.store, lanes
        self._taking = threading.Lock()  # or a second caller would find nothing, with work still to do
        self._cascades_due = self._rivals_until = 0.0

    def settle(self, wanted: Sequence[Move]) -> Settled:
        """For this worker's admissions and outcomes, which meet the same rivals and start the same cascades."""
        began = time.monotonic()
        settled = settle_tied(self._store, wanted, expect_rivals=began < self._rivals_until)
        if settled.met_rival:
            self._rivals_until = began + _RIVALS_LINGER
        if settled.is_cut_short:
            self.expect_cascade()
        return settled

    def take_in(self) -> Admitted:
        """One batch of the intake, and one step of the cascades that were cut short."""
        if not self._app.settings.keeps_jobs:
            return Admitted([], 0)
        with self._taking:
            admitted = self._admit(rows) if (rows := self._first_rows()) else Admitted([], 0)
            if time.monotonic() >= self._cascades_due:
                self._cascades_due = time.monotonic() + _CASCADES_EVERY
                if (settled := carry_on(self._store)) is not None:
                    self.expect_cascade()
                    return Admitted(admitted.endings + _endings(settled.moves), admitted.seen + 1)
        return admitted

    def expect_cascade(self) -> None:
        self._cascades_due = 0.0

    def _first_rows(self) -> list[Row]:
        rows = first_in(self._store, self._lanes.queues, INTAKE_LANE)
        # After reading that, since a worker that lacks a task may have just set an earlier job aside.
        for queue, task in self._lanes.set_aside_for_us(afresh=bool(rows)):
            rows = _earliest(rows + first_in(self._store, [queue], records.side_intake(task)))
        return rows

    def _admit(self, rows: list[Row]) -> Admitted:
        now, tasks = self._store.clock.now(), self._app.tasks
        noted = {row.id: (row, read_notes(row.notes)) for row in rows}.values()
        self._lanes.set_aside([row for row, notes in noted if notes.unread and row.name not in tasks], now)
        wanted = [self._admission(row, notes, now) for row, notes in noted if not notes.unread or row.name in tasks]
        # Another's open transaction may hold a unique key, and outcomes must not wait for that.
        with nullcontext() if any(notes.unique for _, notes in noted) else self.turn:
            settled = self.settle(wanted)
        return Admitted(_endings(settled.moves), len(rows), len(wanted) - len(settled.applied) >= _BEATEN_AT)

    def _admission(self, row: Row, notes: Notes, now: int) -> Move:
        app = self._app
        try:
            if notes.unread:
                policy = app.policy(
                    row.name, row.queue, {"unique": False} if read_options(row.options).may_repeat else {}
                )
                app.tasks[row.name].tie(notes, policy, plan_for(app, row).key, row.payload)
                notes.unread = False
        except StokerError as error:
            return moves.turned_away(row, FAILED, error.with_traceback(None), now)
        return Admission(row, row, notes=notes, joins_line=True)

    def link_for_others(self) -> Admitted:
        """Link a batch of dependants on any queue. Retention waits for this, as it could take their parents."""
        store = self._store
        keys = [listed.key for listed in store.listing(flows.LINKING)]
        if not keys:
            return Admitted([], 0)
        rows = store.get([key.removeprefix(flows.LINKING) for key in keys])
        made = decide_and_settle(store, list(rows.values()), admission.link_if_unadmitted).moves
        store.change([Step(writes=[Write(key, None) for key in keys])])
        return Admitted(_endings(made), len(keys))


def _endings(made: list[Move]) -> list[Move]:
    return [move for move in made if move.new.finished_at]


def first_in(store: Store, queues: Sequence[str], lane: str) -> list[Row]:
    """A batch of the first jobs in this lane of these queues, in the order enqueued."""
    where, order = Filter(queues, [WAITING, DELAYED], lane=lane), Order("place")
    oldest: list[Row] = []
    after: Position | None = None
    while True:
        # In pages of 50, 200 and 800, unless the payloads turn out to be large.
        rows, is_full = _batch_of(chain.from_iterable(store.find(where, order, after, 50)))
        oldest = _earliest(oldest + rows)
        if not is_full or rows[0].priority == _LOWEST_PRIORITY:
            return oldest
        # The index goes by priority first, so older jobs may stand under a lower one.
        last = rows[-1]
        after = (1 - last.priority, 0, "") if rows[0].priority == last.priority else order.position(last)


def _batch_of(rows: Iterable[Row]) -> tuple[list[Row], bool]:
    """The first of these, and whether they fill a batch."""
    batch, size = [], 0
    for row in rows:
        batch.append(row)
        size += len(row.payload)
        if len(batch) == BATCH or size >= _BATCH_BYTES:
            return batch, True
    return batch, False


def _earliest(rows: list[Row]) -> list[Row]:
    return _batch_of(sorted(rows, key=attrgetter("seq", "id")))[0]
