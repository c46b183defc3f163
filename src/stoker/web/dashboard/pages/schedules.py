"""Schedules."""

from typing import Any

import msgspec
from starlette.responses import Response

from stoker.codec import MAX_DEPTH, UNREADABLE
from stoker.codec.nesting import is_deeper
from stoker.errors import ConfigError, InvalidArguments
from stoker.masking import MASK, masked, scrubbed
from stoker.schedules.schedule import Schedule, no_such_schedule
from stoker.shown import ShownJob, indented, raw_arguments, readable
from stoker.web.dashboard.pages.fields import choice, whole_number
from stoker.web.dashboard.visit import Visit

_RUNS = 25


def _found(visit: Visit, name: str) -> Schedule:
    visit.app.settings.need_records("A schedule")
    if (schedule := visit.app.schedules.snapshot(name)) is None:
        raise no_such_schedule(name)
    return schedule


def listing(visit: Visit) -> Response:
    visit.app.settings.need_records("A schedule")
    schedules = visit.app.schedules
    page = schedules.query(cursor=visit.query.get("cursor") or None)
    return visit.page("schedules", schedules=page, is_paused=schedules.is_paused())


def detail(visit: Visit) -> Response:
    app, schedule = visit.app, _found(visit, visit.query.get("name", ""))
    raw, runs = raw_arguments(schedule), schedule.runs(_RUNS) if app.settings.keeps_jobs else []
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
        last_error=schedule.last_error,
        runs=[ShownJob.of(job) for job in runs],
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
    timing, raw = form.get("timing", "").strip(), raw_arguments(schedule)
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
    if is_deeper(text.encode(), MAX_DEPTH + 1):  # each argument lies within the object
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
