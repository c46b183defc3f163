"""The job that the calling code is running."""

from collections.abc import Coroutine
from contextvars import ContextVar
from typing import Any, Protocol

from msgspec import Struct

from stoker import checks, logs
from stoker.engine import flows
from stoker.errors import InvalidArguments, NotFound
from stoker.job import Job
from stoker.stores.rows import Row
from stoker.twins import in_thread
lazy from stoker.app import App


class Host(Protocol):
    """Whatever is running a job: a worker's runner, `drain` or `apply`."""

    app: App
    context: Any

    def is_cancelled(self, run: Run) -> bool: ...
    def note_progress(self, run: Run) -> None: ...
    def start(self, coroutine: Coroutine[Any, Any, Any]) -> object:
        """Have a coroutine run, perhaps later."""

    def wait(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        """Run a coroutine for a plain function's thread, and return its value."""


class Run(Struct, gc=False):
    host: Host
    row: Row
    cell: int = 0
    start_by: float = 0
    timeout: float = 0
    turn: int = 0
    inputs: list[Any] | None = None


current_run: ContextVar[Run] = ContextVar("stoker_run")


class RunningJob(Job[Any]):
    __slots__ = ("_run",)

    def __init__(self, run: Run) -> None:
        super().__init__(run.host.app, run.row)
        self._run = run

    @property
    def context(self) -> Any:
        """What the app's lifespan yielded in this process."""
        return self._run.host.context

    @property
    def cancelled(self) -> bool:
        """Whether the job should stop. A plain function on a thread has to look; others are stopped for it."""
        return self._run.host.is_cancelled(self._run)

    @property
    def inputs(self) -> list[Any]:
        """The results of the jobs in `after`, in order, with None for one that failed. The first use reads them."""
        run = self._run
        if run.inputs is None:
            results = flows.results_for(self._app.store, after) if (after := self.after) else []
            run.inputs = [self._decoded(name, result) if result else None for name, result in results]
        return run.inputs

    async def ainputs(self) -> list[Any]:
        """The same, without holding up the event loop."""
        return await in_thread(lambda: self.inputs)

    @property
    def logger(self) -> logs.Logger:
        """The app's logger. Its records carry `job_id`, `task` and `attempt`."""
        return logs.for_job(self._app.logger, self.id, self.name, self.attempt)

    def report_progress(self, percent: float) -> None:
        """Report progress from 0 to 100. It never waits for the store, so a coroutine may call it too."""
        if isinstance(percent, bool) or not isinstance(percent, int | float) or not 0 <= percent <= 100:
            raise InvalidArguments(f"Progress should be a number from 0 to 100, got {checks.shown(percent)}.")
        run = self._run
        if int(percent) != run.row.progress:
            run.row.progress = int(percent)
            run.host.note_progress(run)
        run.host.app.emit("progress", run.row, run.host.start)


def current_job() -> RunningJob:
    """The job being run. Raises NotFound outside one, as when a task is called as a plain function."""
    try:
        return RunningJob(current_run.get())
    except LookupError:
        raise NotFound("current_job() was called outside a job. To run a task here, use task.apply(...).") from None
