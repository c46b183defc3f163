"""`app.schedules`: declaring, creating, finding and pausing schedules."""

import functools
from collections.abc import Callable, Coroutine, Iterator, Mapping
from itertools import islice
from typing import Any, Literal, Protocol, Unpack, overload

from stoker import checks
from stoker.engine.ticks import PAUSE, SCHEDULES, Spec, read_pause
from stoker.errors import ConfigError
from stoker.events import Event
from stoker.job import Job
from stoker.options import TaskOptions, checked
from stoker.schedules.cron import Cron
from stoker.schedules.specs import AnyTask, ScheduleOptions, TickOptions, with_job, with_ticks
from stoker.stores.rows import WORKER_RECORDS
from stoker.task import Task
from stoker.twins import in_thread, twin
lazy from stoker.app import App
lazy from stoker.schedules import changes, declared
lazy from stoker.schedules.declared import Declaration
lazy from stoker.schedules.query import Query, ScheduleFilters, SchedulePage
lazy from stoker.schedules.schedule import Schedule

ScheduleEvent = Literal["success", "error", "stats"]

_RIDES_ON: dict[str, tuple[Event, ...]] = {
    "success": ("completed",),
    "error": ("failed",),
    "stats": ("completed", "failed", "cancelled"),
}


class CronDecorator(Protocol):
    @overload
    def __call__[**P, R, T](self, function: Task[P, R, T], /) -> Task[P, R, T]: ...  # type: ignore[overload-overlap]
    @overload
    def __call__[**P, T](
        self, function: Callable[P, Coroutine[Any, Any, T]], /
    ) -> Task[P, Coroutine[Any, Any, T], T]: ...
    @overload
    def __call__[**P, T](self, function: Callable[P, T], /) -> Task[P, T, T]: ...


class Schedules:
    def __init__(self, app: App) -> None:
        self._app = app
        self.declared: dict[str, Declaration] = {}
        self.drained: set[str] = set()  # to `run_on_start`, a test's many drains are one start

    def declare(self, expression: str | Cron | None, options: Mapping[str, Any]) -> Callable[[Any], AnyTask]:
        """What `@app.cron` does."""
        app, of_ticks = self._app, TickOptions.__annotations__
        if callable(expression):
            raise ConfigError('@app.cron needs an expression or every=, as in @app.cron("0 9 * * *").')
        owner = f"schedule {options['name']!r}" if "name" in options else "a schedule"
        of_task = {option: value for option, value in options.items() if option not in of_ticks}
        checked(owner, of_task, TaskOptions, also=tuple(of_ticks))
        given = {option: value for option, value in options.items() if option in of_ticks} | {"cron": expression}
        ticks = with_ticks(app, owner, Spec("", timezone=app.timezone), given)

        def declare(function: Any) -> AnyTask:
            if isinstance(function, Task) and (extra := of_task.keys() - {"name"}):
                raise ConfigError(f"{function.name} is a task already. Set {min(extra)} where it is declared.")
            task: AnyTask = function if isinstance(function, Task) else app.task(function, **of_task)
            name = checks.name("A schedule's name", options.get("name", task.name))
            # Running a definition again, as a notebook or a reload does, replaces the schedule with its task.
            if (known := self.declared.get(name)) and app.tasks.get(known.task.name) is known.task._declared:
                raise ConfigError(f"There is already a schedule named {name!r}. Give one of them another name=.")
            self.declared[name] = Declaration(app, name, task, ticks, options.get("arguments"))
            app.revision += 1
            return task

        return declare

    def create(
        self, name: str, task: AnyTask | str, *, replace: bool = False, **options: Unpack[ScheduleOptions]
    ) -> Schedule:
        """Store a schedule, with `cron=` or `every=`. Creating the same one again changes nothing.

        A different one of this name is an error, unless `replace` is set. Then its history and totals are kept.
        """
        app, name = self._app, checks.name("A schedule's name", name)
        owner, may_replace = f"schedule {name!r}", checks.flag("replace", replace)
        spec = with_job(app, owner, with_ticks(app, owner, Spec("", timezone=app.timezone), options), task, options)
        schedule = Schedule(app, name, *changes.create(app, name, spec, may_replace=may_replace))
        schedule._is_live = True
        return schedule

    async def acreate(
        self, name: str, task: AnyTask | str, *, replace: bool = False, **options: Unpack[ScheduleOptions]
    ) -> Schedule:
        """The result is a snapshot, so that reading an attribute never blocks the loop."""
        schedule = await in_thread(self.create, name, task, replace=replace, **options)
        schedule._is_live = False
        return schedule

    def get(self, name: str) -> Schedule | None:
        if schedule := self.snapshot(name):
            schedule._is_live = True
        return schedule

    async def aget(self, name: str) -> Schedule | None:
        """The result is a snapshot."""
        return await in_thread(self.snapshot, name)

    def snapshot(self, name: str) -> Schedule | None:
        name = checks.name("A schedule's name", name)
        records = self._app.store.read([SCHEDULES + name, PAUSE])
        return next(iter(self._views({name: records.get(SCHEDULES + name)}, records.get(PAUSE))), None)

    def query(
        self, *, sort: str = "name", limit: int = 50, cursor: str | None = None, **filters: Unpack[ScheduleFilters]
    ) -> SchedulePage:
        """A page of schedules, sorted by name, next_run, last_run or created_at. A minus sign reverses it."""
        query, store = Query(sort, limit, cursor, filters), self._app.store
        if query.is_by_name:
            return query.page(self._in_order(query))
        stored = {key.removeprefix(SCHEDULES): raw for key, raw in store.scan(SCHEDULES).items()}
        return query.page(self._views(dict.fromkeys(self.declared) | stored, store.read([PAUSE]).get(PAUSE)))

    aquery = twin(query)

    def _in_order(self, query: Query) -> Iterator[Schedule]:
        """By name from the cursor on, reading no more of them than are asked for."""
        store = self._app.store
        names = query.names(store, self.declared)
        while batch := list(islice(names, query.batch)):
            records = store.read([PAUSE, *[SCHEDULES + name for name in batch]])
            yield from self._views({name: records.get(SCHEDULES + name) for name in batch}, records.get(PAUSE))

    def _views(self, records: Mapping[str, bytes | None], raw_pause: bytes | None) -> list[Schedule]:
        app, pause, now = self._app, read_pause(raw_pause), self._app.store.clock.now()
        states = {name: state for name, raw in records.items() if (state := changes.state_of(app, name, raw, now))}
        alive = None
        if foreign := [state for name, state in states.items() if state.version and name not in self.declared]:
            # With no worker at all, a schedule that was dropped looks the same as an outage.
            workers = declared.alive(app.store, declared.declarers(foreign))
            alive = workers if workers or app.store.scan(WORKER_RECORDS) else None
        return [Schedule(app, name, state, pause, alive) for name, state in states.items()]

    def pause(self) -> None:
        """Fire no schedule of this namespace until `resume()`."""
        changes.set_paused(self._app, is_on=True)

    apause = twin(pause)

    def resume(self) -> None:
        """Go on from each schedule's next tick. Those that came during the pause are not made up for."""
        changes.set_paused(self._app, is_on=False)

    aresume = twin(resume)

    def is_paused(self) -> bool:
        return read_pause(self._app.store.read([PAUSE]).get(PAUSE)).is_on

    ais_paused = twin(is_paused)

    def on[Listener: Callable[[Schedule, Any], object]](self, event: ScheduleEvent) -> Callable[[Listener], Listener]:
        """Listen for the end of any schedule's job: success and error (schedule, job), or stats (schedule, stats)."""
        checks.one_of("an event of schedules", event, _RIDES_ON)

        def register(listener: Listener) -> Listener:
            checks.takes("A listener", listener, "schedule", "stats" if event == "stats" else "job")
            for ending in _RIDES_ON[event]:
                self._app.on(ending)(functools.partial(self._relay, event, listener))
            return listener

        return register

    def _relay(self, event: str, listener: Callable[[Schedule, Any], object], job: Job[Any]) -> object:
        if job.schedule is None or (schedule := self.snapshot(job.schedule)) is None:
            return None
        return listener(schedule, schedule.stats if event == "stats" else job)
