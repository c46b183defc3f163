"""Checking what users ask of a schedule, and putting it into force."""

from collections.abc import Callable, Mapping
from datetime import tzinfo
from typing import Any, Literal, TypedDict

from msgspec.structs import replace

from stoker import checks
from stoker.checks import Duration
from stoker.codec import ValueCodec, check_size, plain_json_values
from stoker.engine.ticks import Spec, State
from stoker.errors import ConfigError
from stoker.options import JobOptions, TaskOptions, checked, supported
from stoker.schedules.cron import Cron, zone_name
from stoker.schedules.timing import timing_of
from stoker.stores.clock import SECOND
from stoker.task import Task
lazy from stoker.app import App

AnyTask = Task[Any, Any, Any]

JOB_OPTIONS = ("queue", "priority", "attempts", "timeout")
_SHORTEST_INTERVAL = 0.01


class TickOptions(TypedDict, total=False):
    every: Duration | None
    timezone: str | tzinfo | None
    arguments: Mapping[str, Any] | None
    metadata: Mapping[str, Any] | None
    run_on_start: bool
    max_runs: int | None
    missed: Literal["latest", "all", "skip"]
    overlap: bool
    enabled: bool


class CronOptions(TickOptions, TaskOptions, total=False):
    """What `@app.cron` takes."""


class ScheduleOptions(TickOptions, total=False):
    """What `create` and `update` take."""

    cron: str | Cron | None
    queue: str
    priority: int
    attempts: int
    timeout: Duration | None


_CHECKS: dict[str, Callable[[str, Any], object]] = {
    "run_on_start": checks.flag,
    "max_runs": lambda what, value: None if value is None else checks.whole(what, value),
    "missed": lambda what, value: checks.one_of(f"a value for {what}", value, ("latest", "all", "skip")),
    "overlap": checks.flag,
    "enabled": checks.flag,
}


def with_ticks(app: App, owner: str, spec: Spec, given: Mapping[str, Any]) -> Spec:
    """The spec with those of these options that have nothing to do with its task."""
    app.settings.need_records("A schedule")
    for option in given:
        checks.one_of(f"an option of {owner}", option, ScheduleOptions.__annotations__)
    changes: dict[str, Any] = {o: _CHECKS[o](f"{owner}: {o}", value) for o, value in given.items() if o in _CHECKS}
    if "timezone" in given:
        zone = app.timezone if given["timezone"] is None else given["timezone"]
        changes["timezone"] = zone_name(f"{owner}: timezone", zone)
    if "metadata" in given:
        metadata = given["metadata"]
        plain = {} if metadata is None else dict(metadata) if isinstance(metadata, Mapping) else metadata
        changes["metadata"] = ValueCodec(f"{owner}: metadata", dict[str, Any]).encode(plain)
        check_size(f"{owner}: metadata", changes["metadata"], app.max_payload)

    cron, every = given.get("cron"), given.get("every")
    if cron is not None and every is not None:
        raise ConfigError(f"{owner}: give a cron expression or every=, not both.")
    if isinstance(cron, Cron):
        if changes.setdefault("timezone", cron.timezone) != cron.timezone:
            raise ConfigError(f"{owner}: {cron!r} has its own time zone. Leave timezone= out.")
        cron = cron.expression
    if cron is not None:
        changes.update(cron=Cron(cron).expression, every=0)
    elif every is not None:
        seconds = checks.seconds(f"{owner}: every", every, allow_zero=False)
        if seconds < _SHORTEST_INTERVAL:
            raise ConfigError(f"{owner}: every should be at least {_SHORTEST_INTERVAL} seconds, got {seconds:g}.")
        changes.update(cron="", every=round(seconds * SECOND))
    elif not ((spec.cron and "cron" not in given) or (spec.every and "every" not in given)):
        raise ConfigError(f"{owner} needs a cron expression or every=.")
    return replace(spec, **changes)


def with_job(app: App, owner: str, spec: Spec, task: AnyTask | str, given: Mapping[str, Any]) -> Spec:
    """The spec with this task, and with the arguments and the options of its jobs."""
    options = dict(spec.job)
    if isinstance(task, Task):
        if task.app is not app:
            raise ConfigError(f"{owner}: {task.name} belongs to another App. Give its name.")
        for option in task._given:
            if option not in JOB_OPTIONS:
                raise ConfigError(f"{owner}: its jobs can be given {', '.join(JOB_OPTIONS)}, and not {option}.")
        options |= task._given
        task = task.name
    elif not isinstance(task, str):
        raise ConfigError(f"{owner} needs a task or a task's name, got {checks.shown(task)}.")
    options |= checked(owner, {option: given[option] for option in JOB_OPTIONS if option in given}, JobOptions)
    supported(app.settings, owner, options)
    if task == spec.task and "arguments" not in given:
        return replace(spec, job=options)
    job = app.prepare(task, given["arguments"] if "arguments" in given else plain_json_values(spec.arguments))
    home = job.envelope.queue if task in app.tasks or task != spec.task else spec.home
    return replace(spec, task=job.envelope.name, arguments=job.payload, job=options, home=home)


def new_state(spec: Spec, now: int) -> State:
    return State(spec, now, timing_of(spec, now).tick_after(now))


def revise(state: State, spec: Spec, switch: bool | None, now: int) -> None:
    """Ticks are made up for only if they came while the schedule was on, and under the timing that it still has."""
    old, was_on = state.spec, state.is_on
    state.spec, state.switch, state.mould = spec, switch, None
    if (old.task, old.home, old.job.get("queue")) != (spec.task, spec.home, spec.job.get("queue")):
        # No worker may be left that can run its older jobs, so it stops counting them and waiting for them.
        state.pending = state.first_stamp = 0
    if (old.cron, old.every) != (spec.cron, spec.every) or (spec.cron and old.timezone != spec.timezone):
        state.next_tick, state.owed = timing_of(spec, now).tick_after(now), []
    elif state.is_on and not was_on:
        state.next_tick = timing_of(spec, state.next_tick).tick_after(now)
    if not state.is_on:
        state.owed = []
