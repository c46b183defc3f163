"""The loop that claims jobs and stores their outcomes."""

import asyncio
import threading
import time
from collections.abc import Callable, Coroutine
from contextlib import closing, suppress
from typing import Any

from stoker.engine.formats import read_notes
from stoker.errors import StokerError
from stoker.events import event_of
from stoker.logs import about
from stoker.stores.clock import SECOND
from stoker.stores.rows import Move
from stoker.twins import in_thread
from stoker.worker.config import WorkerConfig
from stoker.worker.crew import Crew
from stoker.worker.desk import Desk, Turnover
from stoker.worker.dispatcher import Dispatcher
from stoker.worker.ledger import Ledger, log_stored
from stoker.worker.lookout import Lookout
from stoker.worker.once import OnceStarter
from stoker.worker.pace import Pace
from stoker.worker.quota import Quota
from stoker.worker.upkeep import Contact, Upkeep
lazy from stoker.app import App

_MOST_PER_CLAIM = 1_000
_TICK = 0.05
_POLL = 0.25
_ADMIT_WHILE_BUSY = 0.3  # otherwise after every claim that finds nothing
_AUDIT_WHILE_BUSY = 0.5
_AUDIT_WHILE_IDLE = 5.0


class Exchanger:
    """All its state lives on the supervisor's event loop. `on_done` is called when a burst has run out of work."""

    def __init__(
        self,
        app: App,
        config: WorkerConfig,
        address: str | None,
        spawn: Callable[[Coroutine[Any, Any, None]], object],
        on_done: Callable[[], object],
    ) -> None:
        self._app, self._config, self._on_done, self._loop = app, config, on_done, asyncio.get_running_loop()
        self._nudged, self._is_hungry = asyncio.Event(), threading.Event()
        self._may_have_intake = asyncio.Event()
        self._may_have_work = True
        self._is_stopping = self._is_exchanging = self._seemed_done = False
        self._claimed_at = self._audited_at = 0.0
        self._next_due = 0
        self._due_timer: asyncio.TimerHandle | None = None
        self._on_offer: list[Callable[[], None]] = []  # a claim that the listening thread may make; see `_rest`

        self._pace, self._contact = Pace(), Contact(app.logger)
        self._quota = Quota(config.concurrency * config.processes)
        self.desk = Desk(app, config.queues)
        self.ledger = Ledger(app, self._nudged.set, can_isolate=address is not None)
        self.crew = Crew(app, config, address, self.ledger, self._pace, spawn, self._on_capacity)
        once = OnceStarter(app.store, spawn, lambda: 0 if self._is_stopping else self.upkeep.safe_until)
        self.dispatcher = Dispatcher(config, self.crew, self.ledger, self._pace, once, can_isolate=address is not None)
        self.upkeep = Upkeep(self.desk, config, self._contact, self.crew.running, self._on_news)
        self.lookout = Lookout(app, config)
        self._vitals = self.lookout.vitals

    def stop_claiming(self) -> None:
        self._is_stopping = self.crew.is_stopping = self.upkeep.is_stopping = self.desk.lobby.is_closed = True
        self._vitals.phase = "stopping"
        self._nudged.set()

    def is_all_stored(self) -> bool:
        holds_jobs = self.ledger.tickets or self.ledger.pending or self.desk.lobby.size
        return not (holds_jobs or self._is_exchanging or self._audited_at == 0)

    # Reasons to look at the store.

    def _on_capacity(self) -> None:
        self.dispatcher.dispatch()
        self._nudged.set()

    def _on_news(self, stored: list[Move]) -> None:
        self._announce(stored)
        self._on_hint()

    def _on_hint(self) -> None:
        self._may_have_work = True
        self._nudged.set()

    def listen(self) -> None:
        """Runs on a thread of its own."""
        with closing(self._app.store.watch(self._config.queues)) as watch, suppress(RuntimeError):
            while not self._is_stopping:
                if watch.wait(_POLL):
                    self._is_hungry.clear()
                    if claim := self._take_offer():
                        claim()
                    else:
                        self._loop.call_soon_threadsafe(self._on_hint)
                    # More hints are of no use until a claim has come back short.
                    self._is_hungry.wait(_POLL)

    def _take_offer(self) -> Callable[[], None] | None:
        try:
            return self._on_offer.pop()  # which only one thread can do
        except IndexError:
            return None

    async def keep_ticking(self) -> None:
        while True:
            is_idle = not (self.ledger.tickets or self._is_stopping)
            await asyncio.sleep(max(_TICK, is_idle * (self._claimed_at + _POLL + 0.002 - time.monotonic())))
            self.crew.inspect()
            self.dispatcher.take_back()
            self.dispatcher.dispatch()
            # Hints may be lost; this is the guarantee.
            if time.monotonic() - self._claimed_at >= _POLL:
                self._on_hint()
            self._take_pulse()

    def _take_pulse(self) -> None:
        vitals = self._vitals
        now = vitals.ticked_at = time.monotonic()
        if now - vitals.looked_at > 1 and not self.dispatcher.room():
            vitals.looked_at = now
        is_cut_off = self._contact.is_lost or now >= self.upkeep.safe_until
        vitals.fault = "The worker has lost touch with the store." if is_cut_off else self.crew.fault(vitals.patience)

    # Talking to the store.

    async def keep_exchanging(self) -> None:
        while True:
            self._nudged.clear()
            self._is_exchanging, self._vitals.turned_at = True, time.monotonic()
            try:
                await self._audit()
                await self._exchange()
                await self._end_burst()
                self._contact.worked("Claiming")
                await self._rest()
            except StokerError as error:
                self._contact.failed("Claiming", error)
                self._audited_at = 0  # the call may have claimed jobs that we never heard of
                await asyncio.sleep(0.1)

    async def keep_admitting(self) -> None:
        """Beside the claims, since another's open transaction may hold a unique key that this needs."""
        while not self._is_stopping:
            self._may_have_intake.clear()
            if not await self._admit():
                with suppress(TimeoutError):
                    async with asyncio.timeout(_ADMIT_WHILE_BUSY):
                        await self._may_have_intake.wait()

    async def _admit(self) -> bool:
        admitted = await self.upkeep.attempt("Admitting jobs", self.desk.intake.take_in)
        if admitted is None:
            await asyncio.sleep(1)
        elif admitted.seen:
            self._seemed_done = False
            self._on_news(admitted.endings)
            if admitted.was_beaten:  # one worker at a time can get anywhere with it
                await asyncio.sleep(_ADMIT_WHILE_BUSY)
        return admitted is None or admitted.seen > 0

    async def _rest(self) -> None:
        """Wait for a reason to go on. Meanwhile the thread that hears of a new job claims it, saving two wake-ups."""
        if self._nudged.is_set() or not (limit := self._room()):
            self._is_exchanging = False
            await self._nudged.wait()
            return
        safe_until, done = self.upkeep.safe_until, self._loop.create_future()
        self._quota.renew(self.ledger.tickets)

        def claim() -> None:
            began = time.monotonic()
            try:
                self._loop.call_soon_threadsafe(deliver, self.desk.exchange([], limit, self._quota), began)
            except Exception as error:
                self._loop.call_soon_threadsafe(deliver, error, began)

        def deliver(outcome: Turnover | Exception, began: float) -> None:
            self._nudged.set()
            if not done.done():
                done.set_result(outcome)
                if isinstance(outcome, Turnover):
                    self._take(outcome, began, safe_until, limit)

        self._on_offer.append(claim)
        try:
            await self._nudged.wait()
        finally:
            was_taken = self._take_offer() is None
        if was_taken and isinstance(outcome := await done, Exception):
            raise outcome

    async def _audit(self) -> None:
        ledger = self.ledger
        every = _AUDIT_WHILE_BUSY if ledger.tickets else _AUDIT_WHILE_IDLE
        if time.monotonic() - self._audited_at < every and not (self._is_stopping and self.desk.lobby.size):
            return
        ours = {job_id: ticket.row for job_id, ticket in ledger.tickets.items()}
        settling = {job_id for job_id, move in ledger.pending.items() if move.old is not move.new}
        changed, stored = await in_thread(self.desk.audit, ours, settling)
        self._audited_at = time.monotonic()
        tickets = [ledger.tickets[job_id] for job_id in changed if job_id in ledger.tickets]
        for ticket in tickets:
            if (row := changed[ticket.row.id]) is not None:
                ticket.row = row
            else:
                job = ticket.row
                about(self._app.logger, job).warning(f"{job.name} {job.id} was deleted or taken from this worker.")
                ledger.release(ticket, None)
        if halted := [ticket for ticket in tickets if ticket.is_released or read_notes(ticket.row.notes).cancel]:
            self.dispatcher.take_back(halted)
            self.crew.halt(halted)
        if stored:
            self._on_news(stored)

    def _room(self) -> int:
        may_claim = not self._is_stopping and time.monotonic() < self.upkeep.safe_until
        return min(self.dispatcher.room(), _MOST_PER_CLAIM) if may_claim else 0

    async def _exchange(self) -> None:
        # As of now: if the reply is held up past this, the claim may have been taken from us meanwhile.
        ledger, began, safe_until = self.ledger, time.monotonic(), self.upkeep.safe_until
        limit = self._room() if self._may_have_work or ledger.pending else 0
        if not (limit or ledger.pending):
            return
        if limit:
            self._may_have_work, self._claimed_at = False, began
        outcomes = ledger.take_pending()
        self._quota.renew(ledger.tickets)
        try:
            turnover = await in_thread(self.desk.exchange, outcomes, limit, self._quota)
        except StokerError:
            ledger.restore_pending(outcomes)
            raise
        self._seemed_done &= not outcomes
        self._take(turnover, began, safe_until, limit, had_outcomes=bool(outcomes))

    def _take(
        self, turnover: Turnover, began: float, safe_until: float, limit: int, *, had_outcomes: bool = False
    ) -> None:
        if tickets := turnover.tickets:
            self.dispatcher.accept(tickets, 0 if self._is_stopping else safe_until)
        if limit:
            self._claimed_at, self._vitals.looked_at = began, time.monotonic()
        size = sum([len(ticket.row.payload) for ticket in tickets]) // max(len(tickets), 1)
        self._pace.note_exchange(time.monotonic() - began, turnover.claimed - len(tickets), size)
        if self._quota.was_exceeded:
            self._pace.note_lapse()
        self._announce(turnover.stored)
        if turnover.has_more or len(tickets) < turnover.claimed:
            self._on_hint()
        elif limit:
            self._is_hungry.set()
            self._wake_at(turnover.next_due)
        self._seemed_done &= not turnover.claimed
        if limit and not (turnover.claimed or had_outcomes):
            self._may_have_intake.set()

    def _wake_at(self, due: int) -> None:
        if self._due_timer is not None:
            self._due_timer.cancel()
        self._next_due = due
        wait = (due - self._app.store.clock.estimate()) / SECOND
        if due and wait <= 0:
            self._on_hint()
        elif due and wait < 2 * _POLL:
            self._due_timer = self._loop.call_later(wait + 0.001, self._on_hint)

    def _announce(self, stored: list[Move]) -> None:
        self.lookout.count(stored)
        log_stored(self._app, stored)
        if listeners := self._app.events.listeners:
            self.crew.announce(
                [(event, move.new) for move in stored if (event := event_of(move)) and event in listeners]
            )

    async def _end_burst(self) -> None:
        is_busy = self._may_have_work or self.ledger.tickets or self.ledger.pending
        if not self._config.burst or self._is_stopping or is_busy:
            return
        # The last active job may make more work as it ends, so one more claim must come back empty.
        if self._seemed_done:
            self._on_done()
        elif not (await in_thread(self.desk.is_any_pending, self._next_due) or await self._admit()):
            self._seemed_done = True
            await in_thread(self.desk.catch_up)
            self._on_hint()
