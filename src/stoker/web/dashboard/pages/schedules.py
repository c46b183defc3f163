"""Schedules."""

from __future__ import annotations

from typing import Any

import msgspec
from starlette.responses import Response

from stoker.codec import MAX_DEPTH, UNREADABLE
from stoker.engine.formats import RunError
from stoker.errors import ConfigError, InvalidArguments
from stoker.job import Job
from stoker.masking import MASK, holds_secrets, masked, scrubbed
from stoker.schedules.schedule import Schedule, no_such_schedule
from stoker.stores.rows import Row
from stoker.web.dashboard.pages.fields import choice, whole_number
from stoker.web.dashboard.shown import ShownJob, indented, readable
from stoker.web.dashboard.visit import Visit
from stoker.web.nesting import Nesting

_RUNS, _ALL_RUNS = 25, 1_000
_WITHHELD = "(The message is not shown: its job is gone, and it may hold a secret.)"


def _found(visit: Visit, name: str) -> Schedule:
    visit.app.settings.need_records("A schedule")
    if (schedule := visit.app.schedules.snapshot(name)) is None:
        raise no_such_schedule(name)
    return schedule


def _raw_arguments(schedule: Schedule) -> bytes:
    return msgspec.json.encode(schedule.as_dict()["arguments"])


def _runs(visit: Visit, schedule: Schedule, limit: int) -> list[Row]:
    ids = [job.id for job in schedule.runs(limit)] if visit.app.settings.keeps_jobs else []
    rows = visit.app.store.get(ids) if ids else {}
    return [rows[job_id] for job_id in ids if job_id in rows]


def _message_of(error: RunError, visit: Visit, schedule: Schedule, recent: list[Row]) -> str:
    """Masked by the arguments of the job that failed, which may no longer be the schedule's."""

    def failed_among(rows: list[Row]) -> Row | None:
        return next((row for row in rows if any(_is_same(error, own) for own in Job(visit.app, row).errors)), None)

    raw, runs = _raw_arguments(schedule), recent
    if failed := failed_among(runs) or failed_among(runs := _runs(visit, schedule, _ALL_RUNS)):
        return scrubbed(error.message, failed.payload)
    may_leak = holds_secrets(raw) or any(row.payload != raw for row in runs)
    return _WITHHELD if may_leak else scrubbed(error.message)


def _is_same(error: RunError, other: RunError) -> bool:
    return (error.at, error.message) == (other.at, other.message)  # a schedule keeps only a part of the traceback


def listing(visit: Visit) -> Response:
    visit.app.settings.need_records("A schedule")
    schedules = visit.app.schedules
    page = schedules.query(cursor=visit.query.get("cursor") or None)
    return visit.page("schedules", schedules=page, is_paused=schedules.is_paused())


def detail(visit: Visit) -> Response:
    app, schedule = visit.app, _found(visit, visit.query.get("name", ""))
    raw, error = _raw_arguments(schedule), schedule.last_error
    runs = _runs(visit, schedule, _RUNS)
    arguments = indented(readable(raw, raw, whole=True))
    fields = {
        "timing": schedule.cron or f"{schedule.every or 0:f}".rstrip("0").rstrip("."),
        "timezone": schedule.timezone,
        "arguments": arguments,
        "max_runs": schedule.max_runs or "",
        "missed": schedule.missed,
        "overlap": "yes" if schedule.overlap else "no",
    }
    return visit.page(
        "schedule",
        schedule=schedule,
        arguments=arguments,
        metadata=indented(masked(schedule.metadata)) if schedule.metadata else "",
        last_error=error and (error.at, f"{error.type}: {_message_of(error, visit, schedule, runs)}"),
        runs=[ShownJob(app, row) for row in runs],
        fields={name: visit.form.get(name, value) for name, value in fields.items()},
    )


def act_on_all(visit: Visit) -> Response:
    schedules = visit.app.schedules
    action = choice(visit, actions := {"pause": schedules.pause, "resume": schedules.resume})
    actions[action]()
    return visit.back(f"{action}_schedules")


def act(visit: Visit) -> Response:
    schedule = _found(visit, visit.form.get("name", ""))
    action = choice(visit, ("trigger", "enable", "disable", "delete"))
    getattr(schedule, action)()
    return visit.redirect("/schedules", done="delete_schedule") if action == "delete" else visit.back(action)


def edit(visit: Visit) -> Response:
    schedule, form = _found(visit, visit.form.get("name", "")), visit.form
    timing, raw = form.get("timing", "").strip(), _raw_arguments(schedule)
    changes: dict[str, Any] = {
        "timezone": form.get("timezone", "").strip() or None,
        "max_runs": whole_number(visit, "max_runs"),
        "missed": form.get("missed"),
        "overlap": form.get("overlap") == "yes",
    }
    try:
        changes["every"] = float(timing)
    except ValueError:
        changes["cron"] = timing
    text = form.get("arguments", "").strip() or "{}"
    if Nesting().deepest_in(text.encode()) > MAX_DEPTH + 1:  # each argument lies within the object
        raise InvalidArguments(f"The arguments are nested over {MAX_DEPTH} levels deep.")
    try:
        typed = msgspec.json.decode(text, type=dict[str, Any])
    except UNREADABLE as error:
        raise InvalidArguments(f"The arguments should be a JSON object: {error}.") from None
    shown = readable(raw, raw, whole=True)
    if msgspec.json.encode(typed) != msgspec.json.encode(shown):  # to Python, 1 == True
        changes["arguments"] = _unmasked(typed, shown, msgspec.json.decode(raw))
    try:
        schedule.update(**changes)
    except (ConfigError, InvalidArguments) as error:
        raise type(error)(scrubbed(str(error), raw)) from None
    return visit.back("edit")


def _unmasked(typed: Any, shown: Any, stored: Any) -> Any:
    """What was typed, with the stored secrets where their masks were left alone."""
    if msgspec.json.encode(typed) == msgspec.json.encode(shown):
        return stored
    if isinstance(typed, dict):
        shown, stored = (shown, stored) if isinstance(shown, dict) else ({}, {})
        return {name: _unmasked(item, shown.get(name), stored.get(name)) for name, item in typed.items()}
    if isinstance(typed, list):
        # Only an item that is unchanged keeps its secrets: by its place alone, it might get another's.
        known = list(zip(shown, stored, strict=True)) if isinstance(shown, list) else []
        return [_unmasked(item, *_take_match(item, known)) for item in typed]
    if isinstance(typed, str) and MASK in typed:
        raise InvalidArguments(
            f"{typed!r:.100} was moved or changed, so its {MASK} stands for nothing. Type it in full."
        )
    return typed


def _take_match(item: Any, known: list[tuple[Any, Any]]) -> tuple[Any, Any]:
    places = [place for place, (shown, _) in enumerate(known) if shown == item]
    return known.pop(places[0]) if places else (None, None)
