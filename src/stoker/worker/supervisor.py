"""The loop that claims jobs and stores their outcomes, and a worker's start and end."""

from __future__ import annotations

import asyncio
import socket
import threading
import time
from collections.abc import Callable, Coroutine
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Any

from stoker.engine.formats import read_notes
from stoker.errors import StokerError, Unsupported
from stoker.events import event_of
from stoker.logs import about
from stoker.stores.clock import SECOND
from stoker.stores.rows import Move, Row
from stoker.threads import start_thread
from stoker.twins import in_thread
from stoker.worker import protocol
from stoker.worker.config import WorkerConfig
from stoker.worker.crew import Crew
from stoker.worker.desk import Desk
from stoker.worker.dispatcher import CANNOT_ISOLATE, Dispatcher
from stoker.worker.ledger import Ledger, log_stored
from stoker.worker.lookout import Lookout
from stoker.worker.pace import Pace
from stoker.worker.plans import plan_for
from stoker.worker.protocol import Board
from stoker.worker.quota import Quota
from stoker.worker.upkeep import Contact, Upkeep

if TYPE_CHECKING:
    from stoker.app import App

_MOST_PER_CLAIM = 1_000
_TICK = 0.05
_POLL = 0.25
_AUDIT_WHILE_BUSY = 0.5
_AUDIT_WHILE_IDLE = 5.0
_TIME_TO_DIE = 0.8
_TIME_TO_TIDY = 5.0
_TIME_TO_GIVE_UP = 3.0  # after a second signal, on a store that does not answer


class Supervisor:
    """Make and run it on one event loop, which it should have to itself. All its state lives on that loop."""

    def __init__(self, app: App, config: WorkerConfig, address: str | None) -> None:
        self._app, self._config, self._loop = app, config, asyncio.get_running_loop()
        self._can_isolate = address is not None
        self._tasks: set[asyncio.Task[None]] = set()
        self._broken: asyncio.Future[None] = self._loop.create_future()
        self._nudged, self._stopping, self._is_hungry = asyncio.Event(), asyncio.Event(), threading.Event()
        self._grace_ends = self._give_up_at = float("inf")
        self._may_have_work = True
        self._is_exchanging = self._seemed_done = False
        self._claimed_at = self._audited_at = 0.0
        self._next_due = 0
        self._due_timer: asyncio.TimerHandle | None = None

        self.desk = Desk(app, config.queues)
        self._pace, self._contact = Pace(), Contact(app.logger)
        self._quota = Quota(config.concurrency * config.processes)
        self._ledger = Ledger(app, self._nudged.set, can_isolate=self._can_isolate)
        self.crew = Crew(app, config, address, self._ledger, self._pace, self._spawn, self._on_capacity)
        self._dispatcher = Dispatcher(config, self.crew, self._ledger, self._pace, can_isolate=self._can_isolate)
        self._upkeep = Upkeep(self.desk, config, self._contact, self.crew.running, self._on_news)
        self._lookout = Lookout(app, config)
        self._vitals = self._lookout.vitals

    async def run(self, on_ready: Callable[[], object], runner: tuple[socket.socket, Board] | None = None) -> bool:
        """Work until stopped, and say whether every outcome was stored. `runner` is one inside this process."""
        self._app.health.workers.append(self._vitals)
        life = self._loop.create_task(self._live(on_ready, runner))
        try:
            endings: list[asyncio.Future[Any]] = [life, self._broken]
            await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
            if self._broken.done():
                self._broken.result()
            return life.result()
        finally:
            self._app.health.workers.remove(self._vitals)
            self._stopping.set()
            for station in self.crew.stations:
                station.kill()
            for task in (life, *self._tasks):
                task.cancel()
            await asyncio.gather(life, *self._tasks, return_exceptions=True)

    def stop(self, *, at_once: bool = False) -> None:
        """Claim no more, and give running jobs the grace to finish; or interrupt them at once."""
        now = time.monotonic()
        self._grace_ends = min(self._grace_ends, now if at_once else now + self._config.grace)
        if at_once:
            self._give_up_at = min(self._give_up_at, now + _TIME_TO_GIVE_UP)
        self.crew.is_stopping = self._upkeep.is_stopping = True
        self._vitals.phase = "stopping"
        self._stopping.set()

    def _spawn(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        def finished(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            if not task.cancelled() and (error := task.exception()) and not self._broken.done():
                self._broken.set_exception(error)

        task = self._loop.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(finished)
        return task

    # Starting and ending.

    async def _live(self, on_ready: Callable[[], object], runner: tuple[socket.socket, Board] | None) -> bool:
        starting = self._spawn(self._start(runner))
        await asyncio.wait([starting, self._spawn(self._until_stopping())], return_when=asyncio.FIRST_COMPLETED)
        if not starting.done():
            return True
        starting.result()
        self._vitals.begin()
        on_ready()
        upkeep = self._upkeep
        beating = self._spawn(upkeep.keep_beating())
        for duty in (self._keep_exchanging, *upkeep.duties, *self._lookout.duties):
            self._spawn(duty())
        start_thread("watch", self._listen)
        await self._stopping.wait()
        is_settled = await self._wind_down()
        beating.cancel()
        if is_settled:
            await self._until(self._spawn(self._sign_off()).done, self._app.settings.timeout)
        return is_settled

    async def _until_stopping(self) -> None:
        await self._stopping.wait()

    async def _start(self, runner: tuple[socket.socket, Board] | None) -> None:
        app = self._app
        for task in app.tasks.values():
            task.signature  # noqa: B018 - fails now if an annotation cannot be resolved
        own_queues = {name: app.policy(name).queue for name in app.tasks}
        served = [Row("", queue, name, b"") for name, queue in own_queues.items() if queue in self._config.queues]
        isolated = [row.name for row in served if plan_for(app, row).isolated]
        if isolated and not self._can_isolate:
            raise Unsupported(CANNOT_ISOLATE.format(task=isolated[0]))
        if not app.tasks:
            app.logger.warning("The app has no tasks. Import the modules that declare them where the app is made.")
        if runner is not None:
            self.crew.adopt(*runner)
        self._lookout.begin()
        self.crew.staff()
        self.crew.grow_pool(bool(isolated))
        self._spawn(self._keep_ticking())
        for warning in await in_thread(app.store.open):
            app.logger.warning(warning)
        await in_thread(self.desk.catch_up)
        await self.crew.started
        await self._upkeep.begin()

    async def _wind_down(self) -> bool:
        crew, ledger, logger = self.crew, self._ledger, self._app.logger

        def is_all_stored() -> bool:
            return not (ledger.tickets or ledger.pending or self._is_exchanging or self._audited_at == 0)

        self._dispatcher.take_back(list(ledger.tickets.values()))
        for station in crew.stations:
            station.send(protocol.Recall())
        if running := len(crew.running()):
            logger.info(f"Stopping. Waiting up to {self._config.grace:g} s for {running} running jobs.")
        await self._until(lambda: not ledger.tickets or time.monotonic() >= self._grace_ends)
        if ledger.tickets:
            logger.warning(f"Interrupting {len(ledger.tickets)} jobs, which go back to their queues.")
            crew.is_cut_short = True
            for station in crew.stations:
                if station.tickets:
                    station.stop(_TIME_TO_DIE)
            await self._until(lambda: not ledger.tickets)
        if not (is_settled := await self._until(is_all_stored, self._app.settings.timeout)):
            logger.error("The store could not be told about every job. Another worker will take them back.")
        is_hurried = crew.is_cut_short and not crew.has_events
        time_to_tidy = _TIME_TO_DIE if is_hurried else max(self._grace_ends - time.monotonic(), _TIME_TO_TIDY)
        await self._until(lambda: not crew.has_events, time_to_tidy)
        for station in crew.stations:
            station.stop(time_to_tidy)
        await self._until(lambda: not crew.stations)
        return is_settled

    async def _sign_off(self) -> None:
        with suppress(StokerError):
            await in_thread(self._upkeep.presence.leave)
        if self._config.burst:  # it may never have run long enough to get round to this
            await self._upkeep.tidy()

    async def _until(self, condition: Callable[[], bool], at_most: float = float("inf")) -> bool:
        deadline = time.monotonic() + at_most
        while not condition():
            if time.monotonic() >= min(deadline, self._give_up_at):
                return False
            await asyncio.sleep(0.002)
        return True

    # Reasons to look at the store.

    def _on_capacity(self) -> None:
        self._dispatcher.dispatch()
        self._nudged.set()

    def _on_news(self, stored: list[Move]) -> None:
        self._announce(stored)
        self._on_hint()

    def _on_hint(self) -> None:
        self._may_have_work = True
        self._nudged.set()

    def _listen(self) -> None:
        with closing(self._app.store.watch(self._config.queues)) as watch, suppress(RuntimeError):
            while not self._stopping.is_set():
                if watch.wait(_POLL):
                    self._is_hungry.clear()
                    self._loop.call_soon_threadsafe(self._on_hint)
                    # More hints are of no use until a claim has come back short.
                    self._is_hungry.wait(_POLL)

    async def _keep_ticking(self) -> None:
        while True:
            await asyncio.sleep(_TICK)
            self.crew.inspect()
            self._dispatcher.take_back()
            self._dispatcher.dispatch()
            # Hints may be lost; this is the guarantee.
            if time.monotonic() - self._claimed_at >= _POLL:
                self._on_hint()
            self._take_pulse()

    def _take_pulse(self) -> None:
        vitals = self._vitals
        now = vitals.ticked_at = time.monotonic()
        if now - vitals.looked_at > 1 and not self._dispatcher.room():
            vitals.looked_at = now
        is_cut_off = self._contact.is_lost or now >= self._upkeep.safe_until
        vitals.fault = "The worker has lost touch with the store." if is_cut_off else self.crew.fault(vitals.patience)

    # Talking to the store.

    async def _keep_exchanging(self) -> None:
        while True:
            self._nudged.clear()
            self._is_exchanging, self._vitals.turned_at = True, time.monotonic()
            try:
                await self._audit()
                await self._exchange()
                await self._end_burst()
                self._contact.worked("Claiming")
            except StokerError as error:
                self._contact.failed("Claiming", error)
                self._audited_at = 0  # the call may have claimed jobs that we never heard of
                await asyncio.sleep(0.1)
                continue
            finally:
                self._is_exchanging = False
            await self._nudged.wait()

    async def _audit(self) -> None:
        ledger = self._ledger
        if time.monotonic() - self._audited_at < (_AUDIT_WHILE_BUSY if ledger.tickets else _AUDIT_WHILE_IDLE):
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
            self._dispatcher.take_back(halted)
            self.crew.halt(halted)
        if stored:
            self._on_news(stored)

    async def _exchange(self) -> None:
        ledger, began = self._ledger, time.monotonic()
        # As of now: if the reply is held up past this, the claim may have been taken from us meanwhile.
        safe_until = self._upkeep.safe_until
        may_claim = not self._stopping.is_set() and began < safe_until
        wants_more = may_claim and (self._may_have_work or bool(ledger.pending))
        limit = min(self._dispatcher.room(), _MOST_PER_CLAIM) if wants_more else 0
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

        if limit:
            self._vitals.looked_at = time.monotonic()
        if tickets := turnover.tickets:
            self._dispatcher.accept(tickets, 0 if self._stopping.is_set() else safe_until)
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
        self._seemed_done &= not (turnover.claimed or outcomes)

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
        self._lookout.count(stored)
        log_stored(self._app, stored)
        if listeners := self._app.events.listeners:
            self.crew.announce(
                [(event, move.new) for move in stored if (event := event_of(move)) and event in listeners]
            )

    async def _end_burst(self) -> None:
        if not self._config.burst or self._may_have_work or self._ledger.tickets or self._ledger.pending:
            return
        # The last active job may make more work as it ends, so one more claim must come back empty.
        if self._seemed_done:
            self.stop()
        elif not await in_thread(self._is_any_pending):
            self._seemed_done = True
            await in_thread(self.desk.catch_up)
            self._on_hint()

    def _is_any_pending(self) -> bool:
        if self._app.settings.keeps_jobs:
            return self.desk.is_any_pending(self._next_due)
        return self._app.store.may_have_more(self.desk.worker)
