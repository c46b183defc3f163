"""Runs the jobs that a supervisor sends: coroutines on one event loop, and plain functions on threads."""

import asyncio
import contextvars
import itertools
import queue
import socket
import threading
from collections import deque
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from time import monotonic
from typing import Any

from stoker.running import Run
from stoker.stores.rows import Row
from stoker.threads import start_thread
from stoker.worker import protocol
from stoker.worker.coroutines import Suspended
from stoker.worker.execution import aperform, judge, lifespan, perform, timed_out
from stoker.worker.outbox import Outbox
from stoker.worker.protocol import DONE, ENDED, Board, Outcome
from stoker.worker.slots import Line, Slots
lazy from stoker.app import App

_LOOP_SHARE = 0.002  # how long jobs that never wait may keep the loop from its other work
_CANCEL_GRACE = 0.5
_PULSE_EVERY = 0.5


class Runner:
    """`on_abandoned` is called, on any thread, if the supervisor can no longer be reached.

    One that `is_apart` has a process of its own, and so must send the supervisor its metrics.
    """

    def __init__(
        self,
        app: App,
        channel: socket.socket,
        board: Board,
        on_abandoned: Callable[[], object],
        *,
        is_apart: bool = False,
    ) -> None:
        self.app = app
        self.context: Any = None
        self._channel, self._board, self._on_abandoned = channel, board, on_abandoned
        self._outbox = Outbox(channel, on_abandoned, app.metrics.take_changes if is_apart else list)
        self._for_loop, self._for_threads = Line(self._wake_coroutines), Line(self._wake_threads)
        self._slots = Slots(self._for_loop, self._for_threads)
        self._turns = itertools.count()
        self._suspended: dict[int, Suspended] = {}
        self._idle_coroutines: list[asyncio.Future[None]] = []
        self._slot_tasks: set[asyncio.Task[None]] = set()
        self._idle_threads: deque[threading.Lock] = deque()
        self._events: queue.SimpleQueue[list[tuple[str, Row]] | None] = queue.SimpleQueue()
        self._listening: set[Future[Any]] = set()
        self._stop = asyncio.Event()
        self._is_stopping = False

    async def serve(self) -> None:
        self._loop = asyncio.get_running_loop()
        async with lifespan(self.app) as self.context:
            self._base_context = contextvars.copy_context()
            self._beat()
            self._outbox.open()
            start_thread("orders", self._take_orders)
            announcer = start_thread("events", self._base_context.copy().run, self._announce)
            try:
                await self._stop.wait()
            finally:
                self._pulse.cancel()
                await self._wind_down(announcer)
        self._outbox.send_last_metrics()

    def _beat(self) -> None:
        self._board.pulse[0] = monotonic()
        self._pulse = self._loop.call_later(_PULSE_EVERY, self._beat)

    async def _wind_down(self, announcer: threading.Thread) -> None:
        self._is_stopping = True
        self._pass_over(float("inf"))
        for suspended in self._suspended.values():
            suspended.stop()
        deadline = monotonic() + _CANCEL_GRACE
        while self._suspended and monotonic() < deadline:
            await asyncio.sleep(0.005)
        self._events.put(None)
        while announcer.is_alive() or self._listening:
            await asyncio.sleep(0.001)
        for slot in self._slot_tasks:
            slot.cancel()
        self._wake_threads(len(self._idle_threads))
        self._outbox.close()

    @property
    def is_busy(self) -> bool:
        return any(mark > 0 for mark in self._board.marks)

    # What a running job may ask of its host.

    def is_cancelled(self, run: Run) -> bool:
        return bool(self._board.stop_flags[run.cell])

    def note_progress(self, run: Run) -> None:
        self._outbox.put_progress(run.row.id, run.row.progress)

    def start(self, coroutine: Coroutine[Any, Any, Any]) -> None:
        listening = asyncio.run_coroutine_threadsafe(coroutine, self._loop)
        self._listening.add(listening)
        listening.add_done_callback(self._listening.discard)

    def wait(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    # Orders are read on a thread, so that they get through while a coroutine blocks the loop.

    def _take_orders(self) -> None:
        try:
            for body in protocol.frames(self._channel):
                self._obey(protocol.decode_order(body))
        finally:  # also if no more threads can be started: a runner that is deaf must not stay
            self._on_abandoned()
            self._on_loop(self._stop.set)

    def _on_loop(self, call: Callable[..., object], *args: object) -> None:
        with suppress(RuntimeError):  # it has closed
            self._loop.call_soon_threadsafe(call, *args)

    def _obey(self, order: protocol.Order) -> None:
        match order:
            case protocol.Batch():
                self._slots.limit = order.slots  # first, or a slot that is being taken away could start one of these
                self._pass_over(monotonic())
                tasks, start_by = self.app.tasks, order.start_by
                for_loop, for_threads = self._for_loop.runs, self._for_threads.runs
                for row, cell, timeout, turn in zip(order.rows, order.cells, order.timeouts, self._turns, strict=False):
                    line = for_loop if tasks[row.name].is_async else for_threads
                    line.append(Run(self, row, cell, start_by, timeout, turn))
                self._slots.fill()
            case protocol.Cancel():
                self._on_loop(self._cancel, order.cell)
            case protocol.Announce():
                self._events.put(order.events)
            case protocol.Recall():
                self._pass_over(float("inf"))
            case protocol.Stop():
                self._on_loop(self._stop.set)

    def _pass_over(self, now: float) -> None:
        """Report the waiting jobs whose time to start is up."""
        for runs in (self._for_loop.runs, self._for_threads.runs):
            with suppress(IndexError):
                while runs[0].start_by < now:
                    self._skip(runs.popleft())

    def _cancel(self, cell: int) -> None:
        if self._board.stop_flags[cell] and cell in self._suspended:
            self._suspended[cell].stop()

    def _announce(self) -> None:
        while (events := self._events.get()) is not None:
            for event, row in events:
                self.app.emit(event, row, self.start)

    # One run.

    def _begin(self, run: Run) -> float:
        """The time of the start, or 0 if the job may no longer start. The order of these steps matters."""
        board = self._board
        board.marks[run.cell] = began = monotonic()
        if monotonic() <= run.start_by and not board.stop_flags[run.cell]:
            return began
        self._skip(run)
        return 0

    def _skip(self, run: Run) -> None:
        self._board.marks[run.cell] = protocol.PASSED_OVER
        self._outbox.put(Outcome(run.cell, protocol.SKIPPED))

    def _end(self, run: Run, began: float, result: bytes | BaseException) -> None:
        if type(result) is bytes:
            outcome = Outcome(run.cell, DONE, began, monotonic(), result)
        elif self._is_stopping:  # it may have failed only because its resources were closed under it
            outcome = Outcome(run.cell, protocol.STOPPED, began, monotonic())
        else:
            verdict = judge(self.app, run.row, result)  # type: ignore[arg-type]
            outcome = Outcome(run.cell, protocol.JUDGED, began, monotonic(), verdict=verdict)
        self._board.marks[run.cell] = ENDED
        self._outbox.put(outcome)

    # Thread slots.

    def _wake_threads(self, count: int) -> None:
        for _ in range(count):
            if self._idle_threads:
                self._idle_threads.pop().release()
            else:
                start_thread("slot", self._thread_slot)

    def _thread_slot(self) -> None:
        line, other, take, tasks = self._for_threads, self._for_loop, self._slots.take, self.app.tasks
        alarm = threading.Lock()
        alarm.acquire()
        while not self._is_stopping:
            self._slots.woke(line)
            while run := take(line, other):
                if began := self._begin(run):
                    try:
                        self._end(run, began, self._base_context.copy().run(perform, run, tasks[run.row.name]))
                    except BaseException as error:
                        self._end(run, began, error)
            self._idle_threads.append(alarm)
            if not self._is_stopping:
                alarm.acquire()

    # Coroutine slots.

    def _wake_coroutines(self, count: int) -> None:
        self._on_loop(self._wake_on_loop, count)

    def _wake_on_loop(self, count: int) -> None:
        for _ in range(count):
            while self._idle_coroutines and self._idle_coroutines[-1].done():  # cancelled by a task of the user's
                self._idle_coroutines.pop()
            if self._idle_coroutines:
                self._idle_coroutines.pop().set_result(None)
            else:
                slot = self._loop.create_task(self._coroutine_slot())
                self._slot_tasks.add(slot)
                slot.add_done_callback(self._slot_tasks.discard)

    async def _coroutine_slot(self) -> None:
        slot = asyncio.current_task()
        assert slot is not None
        while True:
            self._slots.woke(self._for_loop)
            # A slot whose task has been cancelled is not used again: the next job could inherit that.
            if not await self._run_coroutines(slot):
                self._slots.release()
                return
            self._idle_coroutines.append(alarm := self._loop.create_future())
            with suppress(asyncio.CancelledError):
                await alarm
            if alarm.cancelled():
                return

    async def _run_coroutines(self, slot: asyncio.Task[None]) -> bool:
        """Says whether the slot ran out of jobs, rather than being cancelled."""
        line, other, take, tasks = self._for_loop, self._for_threads, self._slots.take, self.app.tasks
        on_loop, new_context = self._board.on_loop, self._base_context.copy
        yield_at = monotonic() + _LOOP_SHARE
        while not slot.cancelling():
            if not (run := take(line, other)):
                return True
            if not (began := self._begin(run)):
                continue
            context, coroutine = new_context(), aperform(run, tasks[run.row.name])
            on_loop[0] = run.cell + 1
            try:
                waiting_on = context.run(coroutine.send, None)
            except StopIteration as finished:
                self._end(run, began, finished.value)
            except BaseException as error:
                self._end(run, began, error)
            else:
                on_loop[0] = 0
                await self._see_through(run, began, context, coroutine, waiting_on)
                yield_at = monotonic() + _LOOP_SHARE
            on_loop[0] = 0
            if began > yield_at:
                with suppress(asyncio.CancelledError):
                    await asyncio.sleep(0)
                yield_at = monotonic() + _LOOP_SHARE
        return False

    async def _see_through(
        self,
        run: Run,
        began: float,
        context: contextvars.Context,
        coroutine: Coroutine[Any, Any, bytes],
        waiting_on: Any,
    ) -> None:
        suspended = self._suspended[run.cell] = Suspended(run, began, self._board, self._outbox.put_overdue)
        result: bytes | BaseException
        try:
            result = await suspended.finish(context, coroutine, waiting_on)
        except BaseException as error:
            result = error
        del self._suspended[run.cell]
        # Whatever it returned or raised after being cancelled is not its real outcome.
        if suspended.is_stopped or suspended.is_crowded_out:
            kind = protocol.STOPPED if suspended.is_stopped else protocol.CROWDED_OUT
            self._board.marks[run.cell] = ENDED
            self._outbox.put(Outcome(run.cell, kind, began, monotonic()))
        elif suspended.is_timed_out:
            where = result.__traceback__ if isinstance(result, BaseException) else None
            self._end(run, began, timed_out(run.timeout).with_traceback(where))
        else:
            self._end(run, began, result)
