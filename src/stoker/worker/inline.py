"""Running jobs in the calling thread, for `task.apply` and for tests."""

from __future__ import annotations

import asyncio
import contextvars
import inspect
import time
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec.structs import replace

from stoker.engine import moves, unlinking
from stoker.engine.formats import read_notes
from stoker.engine.retention import prune
from stoker.errors import Unsupported
from stoker.events import event_of
from stoker.job import Job, UnstoredJob
from stoker.loops import new_loop, outside_any_loop
from stoker.messages import keeping
from stoker.prepared import Prepared, rows_for
from stoker.running import Run, current_run
from stoker.schedules.firing import NEVER, Firing
from stoker.stores.clock import SECOND
from stoker.stores.rows import ACTIVE, FINISHED, LIVE, WAITING, Filter, Move, Row
from stoker.worker import once
from stoker.worker.config import WorkerConfig
from stoker.worker.desk import Desk
from stoker.worker.execution import aperform, judge, merged_context, perform, timed_out
from stoker.worker.intake import Admitted
from stoker.worker.plans import Plan, Ticket, plan_for
from stoker.worker.upkeep import Presence

if TYPE_CHECKING:
    from stoker.app import App

T = TypeVar("T")

_DRAIN_LEASE = 600.0


class InlineHost:
    """Coroutines run on the loop that is given, which is running in another thread, or on one of our own."""

    def __init__(self, app: App, loop: asyncio.AbstractEventLoop | None) -> None:
        self.app = app
        self.context: Any = {}
        self._given_loop = loop
        self._own_loop: asyncio.Runner | None = None
        self._deferred: list[Coroutine[Any, Any, Any]] = []

    @contextmanager
    def open(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.callback(self._close_loop)
            outer = current_run.get(None)
            if outer is not None and outer.host.app is self.app:  # inside a job, the lifespan has begun
                self.context = outer.host.context
            else:
                self.context = merged_context([self._enter(stack, generator) for generator in self.app.lifespans])
            yield

    def _enter(self, stack: ExitStack, generator: Any) -> Any:
        if not inspect.isasyncgenfunction(generator):
            return stack.enter_context(contextmanager(generator)())
        # One task enters and leaves it, as task groups and timeouts inside it require.
        leave, entered = asyncio.Event(), asyncio.Queue[Any]()

        async def hold() -> None:
            async with asynccontextmanager(generator)() as value:
                entered.put_nowait(value)
                await leave.wait()

        async def enter() -> tuple[asyncio.Task[None], Any]:
            holder, value = asyncio.create_task(hold()), asyncio.create_task(entered.get())
            await asyncio.wait([holder, value], return_when=asyncio.FIRST_COMPLETED)
            if holder.done():
                value.cancel()
                holder.result()
            return holder, await value

        async def finish() -> None:
            leave.set()
            await holder

        holder, value = self.wait(enter())
        stack.callback(lambda: self.wait(finish()))
        return value

    def _close_loop(self) -> None:
        if self._own_loop is not None:
            outside_any_loop(self._own_loop.close)

    def wait(self, coroutine: Coroutine[Any, Any, T]) -> T:
        if self._given_loop is not None:
            return asyncio.run_coroutine_threadsafe(coroutine, self._given_loop).result()
        loop = self._own_loop = self._own_loop or asyncio.Runner(loop_factory=new_loop)
        context = contextvars.copy_context()
        return outside_any_loop(lambda: loop.run(coroutine, context=context))

    def start(self, coroutine: Coroutine[Any, Any, Any]) -> None:
        self._deferred.append(coroutine)

    def announce(self, stored: Sequence[Move]) -> None:
        for move in stored:
            if event := event_of(move):
                self.app.emit(event, move.new, self.start)
        while self._deferred:
            self.wait(self._deferred.pop(0))

    def is_cancelled(self, run: Run) -> bool:
        return False

    def note_progress(self, run: Run) -> None:
        pass

    def now(self) -> int:
        return time.time_ns() // 1000

    def run_job(self, row: Row, plan: Plan) -> Move:
        task, run = self.app.tasks[row.name], Run(self, row)
        started_at, began = self.now(), time.monotonic()
        outcome: bytes | BaseException
        try:
            if task.is_async:
                outcome = self.wait(self._await(run, plan.timeout))
            else:
                outcome = contextvars.copy_context().run(perform, run, task)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            outcome = error
        # Nothing can stop a plain function in this thread, but its run counts as it would in a worker.
        if plan.timeout and time.monotonic() - began >= plan.timeout:
            outcome = timed_out(plan.timeout)
        if isinstance(outcome, bytes):
            return moves.completed(row, outcome, started_at, self.now(), moves.fresh_token())
        return moves.judged(row, judge(self.app, row, outcome), started_at, self.now())

    async def _await(self, run: Run, timeout: float) -> bytes | BaseException:
        try:
            # The loop's timer may fire a moment early.
            async with asyncio.timeout(timeout + 0.005 if timeout else None):
                return await aperform(run, self.app.tasks[run.row.name])
        except (Exception, SystemExit) as error:  # here, so that its traceback has none of the loop's frames
            return error


def apply(app: App, job: Prepared[T], loop: asyncio.AbstractEventLoop | None = None) -> Job[T]:
    if job.envelope.after:
        raise Unsupported("apply() runs one job with no store, so it cannot wait for others. Enqueue, and use drain().")
    host = InlineHost(app, loop)
    (row,) = rows_for([job], host.now(), host.now())
    with host.open():
        while True:
            row = replace(row, status=ACTIVE, attempt=row.attempt + 1, started_at=host.now())
            move = host.run_job(row, plan_for(app, row))
            host.announce([move])
            row = move.new
            if row.status in FINISHED:
                return UnstoredJob(app, row)
            if row.status != WAITING:
                time.sleep(max(row.run_at - host.now(), 0) / SECOND)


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
