"""One run of a task, wherever it happens, and the verdict when it fails."""

import inspect
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from typing import Any

from stoker import checks
from stoker.engine.formats import describe_error
from stoker.engine.moves import Verdict
from stoker.errors import ConfigError, Fatal, InvalidArguments, JobTimeout, Retry
from stoker.job import Job
from stoker.logs import about, log_error
from stoker.options import Policy
from stoker.plugins import entered
from stoker.running import Run, RunningJob, current_run
from stoker.stores.rows import Row
lazy from stoker.app import App
lazy from stoker.task import Task


def perform(run: Run, task: Task[Any, Any, Any]) -> bytes:
    """Run a plain function's job and return its encoded result. Call it in a context of its own."""
    current_run.set(run)
    app = task.app
    if not (app.plugins or app.events.listeners):
        return _call(run, task)
    with _observed(run):
        return _call(run, task)


def _call(run: Run, task: Task[Any, Any, Any]) -> bytes:
    value = task.signature.call(task.function, run.row.payload)
    # A plain decorator around an `async def` hides what it is.
    if value is not None and inspect.iscoroutine(value):
        value = run.host.wait(value)
    return task.encode_result(value)


async def aperform(run: Run, task: Task[Any, Any, Any]) -> bytes:
    current_run.set(run)
    app = task.app
    if not (app.plugins or app.events.listeners):
        return task.encode_result(await task.signature.call(task.function, run.row.payload))
    with _observed(run):
        return task.encode_result(await task.signature.call(task.function, run.row.payload))


@contextmanager
def _observed(run: Run) -> Iterator[None]:
    app = run.host.app
    with entered(app.plugins, "around_run", RunningJob(run)):
        app.emit("started", run.row, run.host.start)
        yield


def timed_out(timeout: float) -> JobTimeout:
    return JobTimeout(f"The run was stopped: it timed out after {timeout:g} s.")


def judge(app: App, row: Row, error: BaseException) -> Verdict:
    """Apply the retry policy to what a run raised."""
    job, policy, defaults = Job[Any](app, row), app.policy(row.name, row.queue), Policy()

    def ask[T](option: str, users: Callable[[], T], ours: Callable[[], T]) -> T:
        try:
            return users()
        except (Exception, SystemExit) as fault:
            message = f"The {option} of {row.name} failed on job {row.id}, so the default applies"
            log_error(about(app.logger, row), message, fault, row.payload)
            return ours()

    def backoff() -> float:
        return ask(
            "backoff",
            lambda: checks.seconds("the delay", policy.backoff(job, error)),
            lambda: checks.seconds("the delay", defaults.backoff(job, error)),
        )

    attempts = ask("attempts", lambda: job.attempts, lambda: checks.whole("attempts", defaults.attempts))
    if isinstance(error, Retry):
        try:
            delay = backoff() if error.after is None else checks.seconds("Retry: after", error.after)
        except ConfigError as misuse:
            return Verdict(describe_error(misuse), None, attempts)
        return Verdict(None, delay, attempts)
    is_fatal = isinstance(error, (Fatal, *policy.fatal)) or (isinstance(error, InvalidArguments) and error.is_fatal)
    return Verdict(describe_error(error), None if is_fatal or row.attempt >= attempts else backoff(), attempts)


def merged_context(values: list[Any]) -> Any:
    """One lifespan's value is the context as it is. Those of several are dicts, and are merged."""
    values = [value for value in values if value is not None]
    if len(values) == 1:
        return values[0]
    if not all(isinstance(value, dict | frozendict) for value in values):
        raise ConfigError("An app with several lifespans needs each to yield a dict, or nothing.")
    return {**value for value in values}


@asynccontextmanager
async def lifespan(app: App) -> AsyncIterator[Any]:
    async with AsyncExitStack() as stack:
        values = []
        for generator in app.lifespans:
            if inspect.isasyncgenfunction(generator):
                values.append(await stack.enter_async_context(asynccontextmanager(generator)()))
            else:
                values.append(stack.enter_context(contextmanager(generator)()))
        yield merged_context(values)
