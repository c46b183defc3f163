"""Running a store's jobs in the calling thread until none is left, for tests."""

import asyncio
from collections.abc import Callable, Sequence

from stoker.engine import moves, unlinking
from stoker.engine.formats import read_notes
from stoker.engine.retention import prune
from stoker.messages import keeping
from stoker.running import Run
from stoker.schedules.firing import NEVER, Firing
from stoker.stores.clock import SECOND
from stoker.stores.rows import LIVE, Filter, Move
from stoker.worker import once
from stoker.worker.config import WorkerConfig
from stoker.worker.desk import Desk
from stoker.worker.inline import InlineHost
from stoker.worker.intake import Admitted
from stoker.worker.plans import Ticket
from stoker.worker.upkeep import Presence
lazy from stoker.app import App

_DRAIN_LEASE = 600.0


class Drain(InlineHost):
    def __init__(self, app: App, queues: Sequence[str] | None, loop: asyncio.AbstractEventLoop | None = None) -> None:
        app.settings.need_jobs("drain()", "In tests, give the app the URL memory://.")
        super().__init__(app, loop)
        config = WorkerConfig.of(app, queues, concurrency=1, lease=_DRAIN_LEASE)
        self._serves_all = queues is None
        self._desk = Desk(app, config.queues)
        self._presence = Presence(self._desk, config)
        self._firing = Firing(app, self._desk.worker)
        self._beat_at = 0

    def now(self) -> int:
        return self.app.store.clock.now()

    def is_cancelled(self, run: Run) -> bool:
        row = self.app.store.get([run.row.id]).get(run.row.id)
        return row is None or row.worker != self._desk.worker or read_notes(row.notes).cancel

    def note_progress(self, run: Run) -> None:
        self._desk.exchange([Move(run.row, run.row)], 0)

    def run(self, advance: float) -> int:
        clock, runs = self.app.store.clock, 0
        to_go = round(advance * SECOND)
        try:
            with self.open():
                self._desk.catch_up()
                self._beat()
                # Only the ticks of that span count, or a slow job on a quick schedule would never let us finish.
                self._firing.begin(lasting=to_go, started=self.app.schedules.drained)
                while True:
                    ran, next_due = self._run_all_due()
                    runs += ran
                    while self._admit(self._desk.intake.link_for_others):
                        pass
                    if not to_go:
                        break
                    stop_at = min(next_due or NEVER, self._firing.next_due)
                    jump = min(max(stop_at - self.now(), 0), to_go)
                    clock.advanced += jump
                    to_go -= jump
        finally:
            self._desk.audit({}, set())  # gives back a job that Ctrl-C interrupted
            self._presence.leave()
            self.app.history.finish()
        for queue in self._desk.lanes.queues:
            sum(prune(self.app.store, queue, keeping.for_worker(self.app, queue)))
        while unlinking.tidy(self.app.store):
            pass
        return runs

    def _beat(self) -> None:
        # A real worker on the same store must not take us for dead.
        if self.now() - self._beat_at > SECOND:
            self._beat_at = self.now()
            self._presence.beat([], stopping=False)

    def _run_all_due(self) -> tuple[int, int]:
        runs, has_looked = 0, False
        outcomes: list[Move] = []
        while True:
            self._beat()
            if not outcomes:
                self._firing.fire_all()
            # An outcome is stored on its own, because its listeners may enqueue what should run next.
            turnover = self._desk.exchange(outcomes, 0 if outcomes else 1)
            self.app.history.count(turnover.stored)
            self.announce(turnover.stored)
            if outcomes or turnover.claimed or turnover.has_more or 0 < turnover.next_due <= self.now():
                outcomes = [self._run_claimed(ticket) for ticket in turnover.tickets]
                runs, has_looked = runs + sum([type(move) is not moves.Unstarted for move in outcomes]), False
            elif self._admit(self._desk.intake.take_in):
                has_looked = False
            elif has_looked:
                return runs, turnover.next_due
            else:
                self._look_for_work()
                has_looked = True

    def _run_claimed(self, ticket: Ticket) -> Move:
        row = once.mark(self.app.store, [ticket.row]).get(ticket.row.id) if ticket.plan.once else ticket.row
        return self.app.retaining(self.run_job(row, ticket.plan) if row else moves.handed_back(ticket.row, self.now()))

    def _admit(self, batch: Callable[[], Admitted]) -> bool:
        admitted = batch()
        self.app.history.count(admitted.endings)
        self.announce(admitted.endings)
        return admitted.seen > 0

    def _look_for_work(self) -> None:
        self._desk.intake.expect_cascade()
        self._firing.catch_up()
        self._firing.fire_all()
        if self._serves_all:
            stored = [tally.group[0] for tally in self.app.store.tally(Filter(statuses=LIVE), ["queue"])]
            self._desk.lanes.queues = list(dict.fromkeys([*self._desk.lanes.queues, *stored]))
        self._desk.catch_up()
