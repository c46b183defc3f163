"""A named queue."""

from collections.abc import Callable, Coroutine, Iterable
from itertools import chain
from typing import Any, Literal, Unpack, overload

from msgspec.structs import replace

from stoker import checks
from stoker.checks import Duration, as_datetime
from stoker.engine import moves
from stoker.engine.records import job_lanes, pause_record
from stoker.errors import ConfigError
from stoker.events import Event, ListenerDecorator
from stoker.job import Job
from stoker.limits import OPTIONS, Limits, in_force, override
from stoker.messages.calls import MessageCalls
from stoker.options import QueueOptions, QueueTaskOptions, checked
from stoker.search import Kind, search_for
from stoker.stores.clock import SECOND
from stoker.stores.rows import MESSAGE_LANE, Move, Order, Row, Step, Write
from stoker.summaries import no_counts
from stoker.task import Task, TaskDecorator
from stoker.twins import twin
lazy from stoker.app import App


class Queue(MessageCalls):
    def __init__(self, app: App, name: str) -> None:
        super().__init__(app, name)
        self.options: dict[str, Any] = {}

    def __repr__(self) -> str:
        return f"<Queue {self.name}>"

    @overload
    def task[**P, T](
        self, function: Callable[P, Coroutine[Any, Any, T]], /, **options: Unpack[QueueTaskOptions]
    ) -> Task[P, Coroutine[Any, Any, T], T]: ...
    @overload
    def task[**P, T](self, function: Callable[P, T], /, **options: Unpack[QueueTaskOptions]) -> Task[P, T, T]: ...
    @overload
    def task(self, /, **options: Unpack[QueueTaskOptions]) -> TaskDecorator: ...
    def task(self, function: Any = None, /, **options: Any) -> Any:
        """Declare a task on this queue."""
        if options.setdefault("queue", self.name) != self.name:
            raise ConfigError(f"A task of the queue {self.name!r} cannot name the queue {options['queue']!r}.")
        return self.app.task(function, **options)

    def on(self, event: Event) -> ListenerDecorator:
        """Listen for an event of this queue's jobs."""
        return self.app.events.on(event, self.name)

    def counts(self, kind: Kind | None = None) -> dict[str, int]:
        """How many there are of every status."""
        found = self.app.jobs.aggregate("status", queue=self.name, kind=kind)
        return no_counts() | {str(group["status"]): group["count"] for group in found}

    acounts = twin(counts)

    def peek(self, kind: Kind | None = None) -> Job[Any] | None:
        """The job that is next in line, if one waits."""
        self.app.settings.need_jobs("peek()")
        where = search_for({"queue": self.name, "status": "waiting", "kind": kind}).where
        store, order = self.app.store, Order("place")
        lanes = [MESSAGE_LANE] * (kind != "job") + job_lanes(store, self.name) * (kind != "message")
        found = [chain.from_iterable(store.find(replace(where, lane=lane), order, first=1)) for lane in lanes]
        first = min(filter(None, [next(rows, None) for rows in found]), key=order.position, default=None)
        return None if first is None else Job(self.app, first)

    apeek = twin(peek)

    def pause(self) -> None:
        """Stop every worker from taking this queue's jobs. Those that are running finish."""
        self.app.settings.need_records("Pausing")
        self.app.store.change([Step(writes=[Write(pause_record(self.name), b"true")])])

    apause = twin(pause)

    def resume(self) -> None:
        self.app.settings.need_records("Pausing")
        self.app.store.change([Step(writes=[Write(pause_record(self.name), None)])])

    aresume = twin(resume)

    def is_paused(self) -> bool:
        return self.app.settings.keeps_records and bool(self.app.store.read([pause_record(self.name)]))

    ais_paused = twin(is_paused)

    def limits(self) -> Limits:
        """The limits in force on this queue, and which of them an operator has set."""
        self.app.settings.need_jobs("A limit")
        return in_force(self.app.store, self.name, self.options)

    alimits = twin(limits)

    def set_limits(self, *, concurrency: int | None = None, rate: str | None = None) -> None:
        """Override the limits that are given, on every worker, until they are cleared."""
        given = checked(f"queue {self.name!r}", {"concurrency": concurrency, "rate": rate}, QueueOptions)
        if concurrency is None and rate is None:
            raise ConfigError("set_limits() needs concurrency= or rate=. clear_limits() goes back to the declared.")
        override(self.app.store, self.name, {option: value for option, value in given.items() if value})

    aset_limits = twin(set_limits)

    def clear_limits(self, *options: Literal["concurrency", "rate"]) -> None:
        """Go back to the declared limits: both, or the one that is named."""
        names = [checks.one_of("a limit", option, OPTIONS) for option in options or OPTIONS]
        override(self.app.store, self.name, dict.fromkeys(names))

    aclear_limits = twin(clear_limits)

    def retry_failed(self, kind: Kind | None = None) -> int:
        """Run every failed job afresh. Says how many."""
        return self.app.jobs.retry(queue=self.name, status="failed", kind=kind)

    aretry_failed = twin(retry_failed)

    def clean(
        self, older_than: Duration = 0, status: str | Iterable[str] = "completed", kind: Kind | None = None
    ) -> int:
        """Delete the jobs of a status that ended (or, if unfinished, were created) that long ago. Says how many."""
        age = round(checks.seconds("older_than", older_than) * SECOND)
        if status is None:
            raise ConfigError("clean() needs a status, or several.")
        cutoff = self.app.store.clock.now() - age
        created_before = as_datetime(cutoff) if age else None
        search = search_for({"queue": self.name, "status": status, "kind": kind, "created_before": created_before})

        def delete_if_old(row: Row, now: int) -> Move | None:
            return moves.deleted(row, now) if row.finished_at <= cutoff else None

        return self.app.jobs.change(search, delete_if_old)

    aclean = twin(clean)
