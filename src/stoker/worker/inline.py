"""Running jobs in the calling thread, for `task.apply` and for tests."""

import asyncio
import contextvars
import inspect
import time
from collections.abc import Coroutine, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager
from typing import Any

from msgspec.structs import replace

from stoker.engine import moves
from stoker.errors import Unsupported
from stoker.events import event_of
from stoker.job import Job, UnstoredJob
from stoker.loops import new_loop, outside_any_loop
from stoker.prepared import Prepared, rows_for
from stoker.running import Run, current_run
from stoker.stores.clock import SECOND
from stoker.stores.rows import ACTIVE, FINISHED, WAITING, Move, Row
from stoker.worker.execution import aperform, judge, merged_context, perform, timed_out
from stoker.worker.plans import Plan, plan_for
lazy from stoker.app import App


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

    def wait[T](self, coroutine: Coroutine[Any, Any, T]) -> T:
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


def apply[T](app: App, job: Prepared[T], loop: asyncio.AbstractEventLoop | None = None) -> Job[T]:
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
