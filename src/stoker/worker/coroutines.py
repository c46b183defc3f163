"""Running a job's coroutine inside a long-lived asyncio task, in a context of its own.

A task per job would cost more than all the rest of a short run.
"""

import asyncio
import types
from collections.abc import Callable, Coroutine, Generator
from contextvars import Context
from time import monotonic
from typing import Any

from stoker.running import Run
from stoker.worker.protocol import Board

_LATE = 0.1


class Suspended:
    """A run that has had to wait, and so can be stopped."""

    def __init__(self, run: Run, began: float, board: Board, report_overdue: Callable[[int], object]) -> None:
        self.is_stopped = self.is_timed_out = self.is_crowded_out = False
        self._run, self._board, self._report_overdue = run, board, report_overdue
        self._deadline = began + run.timeout
        self._held_loop = monotonic() - began
        self._slot = asyncio.current_task()

    def stop(self) -> None:
        self.is_stopped = True
        self._cancel()

    def _cancel(self) -> None:
        if self._slot is not None:
            self._slot.cancel()

    def _time_out(self) -> None:
        self.is_timed_out = True
        # A timer that fires this late was held up, and if not by this job, then by a neighbour.
        self.is_crowded_out = monotonic() - self._deadline > self._held_loop + _LATE
        if not self.is_crowded_out:
            self._report_overdue(self._run.cell)
        self._cancel()

    @types.coroutine
    def finish(
        self, context: Context, coroutine: Coroutine[Any, Any, bytes], waiting_on: Any
    ) -> Generator[Any, Any, bytes]:
        """Pass between the slot's task and the coroutine, as `await` would, but in the job's context."""
        timer = None
        if self._run.timeout:
            timer = asyncio.get_running_loop().call_later(self._deadline - monotonic(), self._time_out)
        step: Callable[[Any], Any]
        try:
            while True:
                try:
                    step, argument = coroutine.send, (yield waiting_on)
                except BaseException as error:
                    step, argument = coroutine.throw, error
                waiting_on = context.run(step, argument) if timer is None else self._timed(context, step, argument)
        except StopIteration as finished:
            result: bytes = finished.value
            return result
        finally:
            if timer is not None:
                timer.cancel()

    def _timed(self, context: Context, step: Callable[[Any], Any], argument: Any) -> Any:
        began, self._board.on_loop[0] = monotonic(), self._run.cell + 1
        try:
            return context.run(step, argument)
        finally:
            self._board.on_loop[0] = 0
            self._held_loop += monotonic() - began
