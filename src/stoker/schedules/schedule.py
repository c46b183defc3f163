"""A schedule, as users see it."""

import copy
import time
from collections.abc import Callable, Container, Iterator
from contextlib import ExitStack, suppress
from datetime import datetime
from functools import partial
from typing import Any, Literal, Self, Unpack
lazy import asyncio

import msgspec

from stoker import checks
from stoker.checks import Duration, as_datetime
from stoker.codec import plain_json_values
from stoker.engine.draft import Draft
from stoker.engine.formats import RunError
from stoker.engine.ticks import RUN_PAGES, RUNS_PER_PAGE, Pause, State, page_record
from stoker.errors import ConfigError, InvalidArguments, NotFound
from stoker.job import Job
from stoker.schedules import changes, declared
from stoker.schedules.specs import AnyTask, ScheduleOptions, revise
from stoker.schedules.timing import timing_of
from stoker.stores.clock import SECOND
from stoker.twins import in_thread, twin
lazy from stoker.app import App

ScheduleStatus = Literal["active", "disabled", "paused", "finished", "undeclared", "broken"]

_FIELDS = (
    "name", "task", "cron", "every", "timezone", "description", "status", "enabled", "declared", "metadata", "options",
    "run_on_start", "max_runs", "missed", "overlap", "created_at", "next_run", "last_run", "last_error",
)  # fmt: skip


class Stats(dict[str, int]):
    """Running totals of a schedule's jobs, by key or as attributes."""

    @property
    def pending(self) -> int:
        """Those that have not ended."""
        return self["pending"]

    @property
    def executed(self) -> int:
        """How often one completed or failed."""
        return self["executed"]

    @property
    def errors(self) -> int:
        """How often one failed for good."""
        return self["errors"]


def no_such_schedule(name: str) -> NotFound:
    return NotFound(f"There is no schedule {name!r}.")


class Schedule:
    """One from `create` or `get` is live: it reads the store whenever it is asked where it stands.

    Any other is a snapshot. `refresh()` reads either kind again, and so does every change made through it.
    """

    __slots__ = ("_app", "_is_live", "_is_undeclared", "_pause", "_state", "name")

    def __init__(self, app: App, name: str, state: State, pause: Pause, alive: Container[str] | None = None) -> None:
        """`alive` holds the live workers, if there are any."""
        self.name, self._is_live = name, False
        self._app, self._state, self._pause = app, state, pause
        self._is_undeclared = (
            self.declared
            and alive is not None
            and not any(worker in alive for worker in declared.declarers([state]))
            and name not in app.schedules.declared
        )

    def __repr__(self) -> str:
        return f"<Schedule {self.name} {self._status()}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Schedule) and other.name == self.name

    def __hash__(self) -> int:
        return hash(self.name)

    # What was asked for.

    @property
    def task(self) -> str:
        return self._state.spec.task

    @property
    def cron(self) -> str | None:
        return self._state.spec.cron or None

    @property
    def every(self) -> float | None:
        return self._state.spec.every / SECOND or None

    @property
    def timezone(self) -> str:
        return self._state.spec.timezone

    @property
    def description(self) -> str:
        """When it ticks, in words; or why that cannot be told."""
        try:
            return timing_of(self._state.spec, 0).description
        except ConfigError as error:
            return str(error) if self.task else "Its record is damaged."

    @property
    def arguments(self) -> dict[str, Any]:
        """Typed if this app declares the task, else in their JSON form."""
        if task := self._app.tasks.get(self.task):
            with suppress(InvalidArguments):
                return task.signature.decode(self._state.spec.arguments)
        return plain_json_values(self._state.spec.arguments)

    @property
    def metadata(self) -> dict[str, Any]:
        return plain_json_values(self._state.spec.metadata)

    @property
    def options(self) -> dict[str, Any]:
        """Those of `queue`, `priority`, `attempts` and `timeout` that it gives its jobs."""
        return dict(self._state.spec.job)

    @property
    def run_on_start(self) -> bool:
        return self._state.spec.run_on_start

    @property
    def max_runs(self) -> int | None:
        return self._state.spec.max_runs

    @property
    def missed(self) -> str:
        return self._state.spec.missed

    @property
    def overlap(self) -> bool:
        return self._state.spec.overlap

    @property
    def declared(self) -> bool:
        """Whether it comes from `@app.cron`."""
        return bool(self._state.version)

    # Where it stands.

    def _current(self) -> State:
        if self._is_live:
            with suppress(NotFound):  # one that was deleted stays as it was last read
                self.refresh()
        return self._state

    @property
    def enabled(self) -> bool:
        return self._current().is_enabled

    @property
    def status(self) -> ScheduleStatus:
        self._current()
        return self._status()

    def _status(self) -> ScheduleStatus:
        try:
            timing_of(self._state.spec, 0)
        except ConfigError:
            return "broken"
        if not self._state.is_on:
            return "finished" if self._state.is_spent else "disabled"
        return "undeclared" if self._is_undeclared else "paused" if self._pause.is_on else "active"

    @property
    def created_at(self) -> datetime:
        return as_datetime(self._state.created_at)

    @property
    def next_run(self) -> datetime | None:
        """Its next tick, unless it is not active. That is in the past while no worker is there to fire it."""
        return next(iter(self.next_runs(1)), None)

    def next_runs(self, count: int = 5) -> list[datetime]:
        state, count = self._current(), checks.whole("count", count, most=1_000)
        if state.spec.max_runs is not None:
            count = min(count, state.spec.max_runs - state.ticked - len(state.owed))
        if self._status() != "active" or count < 1:
            return []
        timing, ended_at = timing_of(state.spec, state.next_tick), self._pause.ended_at
        coming = [state.next_tick if state.next_tick > ended_at else timing.tick_after(ended_at)]
        while len(coming) < count:
            coming.append(timing.tick_after(max(coming[-1], self._app.store.clock.estimate())))
        instants = []
        with suppress(OverflowError):  # past the year 9999
            for tick in coming:
                instants.append(as_datetime(tick))
        return instants

    @property
    def last_run(self) -> datetime | None:
        """The `scheduled_for` of its newest job."""
        return as_datetime(tick) if (tick := self._current().last_tick) else None

    @property
    def last_error(self) -> RunError | None:
        """Of the last job that failed for good."""
        return self._current().last_error

    @property
    def stats(self) -> Stats:
        state = self._current()
        return Stats(pending=state.pending, executed=state.executed, errors=state.errors)

    def as_dict(self) -> dict[str, Any]:
        """Everything about the schedule, as plain JSON values."""
        self._current()
        still = copy.copy(self) if self._is_live else self
        still._is_live = False
        fields = {name: getattr(still, name) for name in (*_FIELDS, "stats")}
        fields.update(arguments=msgspec.Raw(still._state.spec.arguments), next_runs=still.next_runs())
        values: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(fields))
        return values

    def refresh(self) -> Self:
        """Read the schedule again. Raises NotFound if it is gone."""
        if (found := self._app.schedules.snapshot(self.name)) is None:
            raise no_such_schedule(self.name)
        self._state, self._pause, self._is_undeclared = found._state, found._pause, found._is_undeclared
        return self

    arefresh = twin(refresh)

    def runs(self, limit: int = 50) -> list[Job[Any]]:
        """Its last jobs, newest first. It remembers 1,000, and leaves out those that were pruned or deleted."""
        self._app.settings.need_jobs("Listing a schedule's runs")
        limit, state, store = checks.whole("limit", limit), self.refresh()._state, self._app.store
        count = min(state.pages, RUN_PAGES, -(-limit // RUNS_PER_PAGE))
        pages = store.read([page_record(self.name, state.pages - back) for back in range(1, count + 1)])
        ids = [*page.decode().split() for page in pages.values()] + state.recent
        ids = sorted(set(ids), reverse=True)[: min(limit, RUN_PAGES * RUNS_PER_PAGE)]
        rows = store.get(ids) if ids else {}
        return [Job(self._app, rows[job_id]) for job_id in ids if job_id in rows]

    aruns = twin(runs)

    def wait(self, timeout: Duration | None = None) -> Self:
        """Wait until it has made `max_runs` jobs and all have ended. Raises TimeoutError, or NotFound."""
        for pause in self._pauses(timeout):
            time.sleep(pause)
            self.refresh()
        return self

    async def await_(self, timeout: Duration | None = None) -> Self:
        """The twin of `wait`, since `await` is a keyword."""
        for pause in self._pauses(timeout):
            await asyncio.sleep(pause)
            await in_thread(self.refresh)
        return self

    def _pauses(self, timeout: Duration | None) -> Iterator[float]:
        began = time.monotonic()
        limit = float("inf") if timeout is None else checks.seconds("timeout", timeout)
        yield 0
        while self._state.pending or not self._state.is_spent:
            if self.max_runs is None and timeout is None:
                raise ConfigError(f"Schedule {self.name!r} has no max_runs, so wait() would never return.")
            if (waited := time.monotonic() - began) >= limit:
                raise TimeoutError(f"Schedule {self.name!r} has not finished after {limit:g} s.")
            yield min(max(waited / 10, 0.005), 0.2, limit - waited)

    # Changing it.

    def _change[T](self, decide: Callable[[Draft, State], T]) -> T:
        if (changed := changes.change(self._app, self.name, decide)) is None:
            raise no_such_schedule(self.name)
        answer, self._state, self._pause = changed
        return answer

    def update(self, task: AnyTask | str | None = None, **options: Unpack[ScheduleOptions]) -> Self:
        """Change what is given. A new timing counts from now. Of a declared schedule, only `enabled` can change."""
        self._change(partial(changes.update, self._app, self.name, task, options))
        return self

    aupdate = twin(update)

    def enable(self) -> Self:
        """Go on from the next tick. Those that came meanwhile are not made up for."""
        return self.update(enabled=True)

    aenable = twin(enable)

    def disable(self) -> Self:
        """Make no more jobs until `enable()`, whatever is restarted or deployed. Those that exist still run."""
        self._change(lambda draft, state: revise(state, state.spec, False, draft.now))
        return self

    adisable = twin(disable)

    def trigger(self) -> Job[Any]:
        """Enqueue a job now, even if it is disabled, paused or busy. It does not count toward `max_runs`."""
        with ExitStack() as plugins:
            return Job(self._app, self._change(partial(changes.trigger, self._app, self.name, plugins)))

    atrigger = twin(trigger)

    def delete(self) -> bool:
        """Remove it, and say whether it was there. Its jobs stay. One that is still declared can only be disabled."""
        return changes.delete(self._app, self.name)

    adelete = twin(delete)
