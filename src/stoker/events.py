"""Listeners for what happens to jobs."""

import inspect
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Literal, Protocol, get_args

from stoker import checks
from stoker.logs import Logger, log_error
from stoker.stores.rows import ACTIVE, CANCELLED, COMPLETED, DELAYED, FAILED, WAITING, Move
lazy from stoker.job import Job

Event = Literal["started", "progress", "retrying", "completed", "failed", "cancelled"]
type Listener = Callable[[Job[Any]], object]

_ENDINGS: dict[int, Event] = {COMPLETED: "completed", FAILED: "failed", CANCELLED: "cancelled"}


class ListenerDecorator(Protocol):
    def __call__[F: Listener](self, listener: F, /) -> F: ...


def event_of(move: Move) -> Event | None:
    """The event for a move. A job that is handed back has no start time, and raises none."""
    is_retry = move.old.status == ACTIVE and move.new.status in (WAITING, DELAYED) and move.new.started_at
    return "retrying" if is_retry else _ENDINGS.get(move.new.status)


class Events:
    def __init__(self, logger: Logger) -> None:
        self._logger = logger
        self.listeners: dict[str, list[tuple[str | None, Listener]]] = {}

    def on(self, event: Event, queue: str | None = None) -> ListenerDecorator:
        checks.one_of("an event", event, get_args(Event))

        def register[F: Listener](listener: F) -> F:
            checks.takes("A listener", listener, "job")
            self.listeners.setdefault(event, []).append((queue, listener))
            return listener

        return register

    def emit(self, event: str, job: Job[Any], start: Callable[[Coroutine[Any, Any, None]], object]) -> None:
        """Call the listeners. `start` runs the async ones. What a listener raises is only logged."""
        for queue, listener in self.listeners.get(event, ()):
            if queue is None or queue == job.queue:
                try:
                    if inspect.isawaitable(pending := listener(job)):
                        start(self._finish(pending, event, job))
                except (Exception, SystemExit) as error:
                    self._report(error, event, job)

    async def _finish(self, pending: Awaitable[object], event: str, job: Job[Any]) -> None:
        try:
            await pending
        except (Exception, SystemExit) as error:
            self._report(error, event, job)

    def _report(self, error: BaseException, event: str, job: Job[Any]) -> None:
        log_error(self._logger, f"A listener for {event!r} raised on job {job.id}", error, job.raw_arguments)
