"""/api/schedules."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, get_args

from starlette.responses import Response

from stoker.errors import ConfigError
from stoker.job import Job
from stoker.schedules.schedule import Schedule, ScheduleStatus, no_such_schedule
from stoker.web.replies import Json, Refusal
from stoker.web.rest import shapes
from stoker.web.rest.parameters import PAGE_SIZE, Parameters, choices, containing, flag, names, paging, time_range
from stoker.web.rest.request import Request
from stoker.web.rest.routing import Name, new_router

router = new_router("schedules")

_CAN_BE_UNSET = ("max_runs", "timeout", "timezone", "metadata", "arguments")
_RUNS = Parameters(PAGE_SIZE)
_LISTING = Parameters(
    {
        "filter[enabled]": flag("enabled", "Whether it is switched on."),
        "filter[declared]": flag("declared", "Whether it comes from code."),
        "filter[status]": choices("status", get_args(ScheduleStatus), "The status."),
        "filter[task]": names("task", "The task."),
        **containing("metadata"),
        **time_range("last_run", "last_run_after", "last_run_before"),
        **time_range("next_run", "next_run_after", "next_run_before"),
        **paging(("name", "next_run", "last_run", "created_at"), "name"),
    }
)
_EXISTED: dict[int | str, dict[str, Any]] = {200: {"model": shapes.Schedule, "description": "It was there already."}}


def _found(request: Request, name: str) -> Schedule:
    if (schedule := request.app.schedules.snapshot(name)) is None:
        raise no_such_schedule(name)
    return schedule


def _run(job: Job[Any]) -> dict[str, Any]:
    return job.as_dict() | {"scheduled_for": job.scheduled_for}


@contextmanager
def _conflict_if(is_in_the_way: Callable[[], object]) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        if is_in_the_way():
            raise Refusal(409, str(error).replace("pass replace=True", "replace it with PUT")) from None
        raise


def _store(request: Request, name: str, body: shapes.WholeSchedule, *, replace: bool) -> Response:
    schedules = request.app.schedules
    options = body.given("name", "task")
    options["arguments"] = request.arguments_for(body.task, body.arguments)
    is_new = schedules.snapshot(name) is None
    with _conflict_if(lambda: (rival := schedules.snapshot(name)) and (rival.declared or not replace)):
        schedule = schedules.create(name, body.task, replace=replace, **options)
    return Json(schedule.as_dict(), 201 if is_new else 200, request.location("schedules", name))


@router.post("", status_code=201, response_model=shapes.Schedule, responses=_EXISTED)
def create_schedule(request: Request, body: shapes.NewSchedule) -> Response:
    """Creating the same one again changes nothing. For a different one of this name the answer is 409."""
    return _store(request, body.name, body, replace=False)


@router.get("", response_model=shapes.SchedulePage, openapi_extra=_LISTING.documented)
def list_schedules(request: Request) -> Response:
    schedules = request.app.schedules
    page = schedules.query(**_LISTING.read(request))
    data = [schedule.as_dict() for schedule in page]
    return Json({"data": data, "next_cursor": page.next_cursor, "paused": schedules.is_paused()})


@router.post("/pause", response_model=shapes.Pause)
def pause_schedules(request: Request) -> Response:
    """Fire no schedule until they are resumed."""
    request.app.schedules.pause()
    return Json({"paused": True})


@router.post("/resume", response_model=shapes.Pause)
def resume_schedules(request: Request) -> Response:
    """Go on from each schedule's next tick."""
    request.app.schedules.resume()
    return Json({"paused": False})


@router.get("/{name}", response_model=shapes.Schedule)
def get_schedule(request: Request, name: Name) -> Response:
    return Json(_found(request, name).as_dict())


@router.put("/{name}", status_code=201, response_model=shapes.Schedule, responses=_EXISTED)
def replace_schedule(request: Request, name: Name, body: shapes.WholeSchedule) -> Response:
    """Create it, or replace it and keep its runs and totals."""
    return _store(request, name, body, replace=True)


@router.patch("/{name}", response_model=shapes.Schedule)
def update_schedule(request: Request, name: Name, body: shapes.ScheduleChanges) -> Response:
    """Change what is given. A null unsets max_runs, timeout, timezone, metadata or arguments."""
    schedule = _found(request, name)
    changes: dict[str, Any] = dict.fromkeys(body.model_fields_set.intersection(_CAN_BE_UNSET)) | body.given()
    if body.arguments:
        changes["arguments"] = request.arguments_for(body.task or schedule.task, body.arguments)
    with _conflict_if(lambda: schedule.declared):
        return Json(schedule.update(**changes).as_dict())


@router.delete("/{name}", status_code=204)
def delete_schedule(request: Request, name: Name) -> Response:
    """Its jobs stay. For one that is still declared in code the answer is 409."""
    schedule = _found(request, name)
    with _conflict_if(lambda: schedule.declared):
        schedule.delete()
    return Response(status_code=204)


@router.post("/{name}/trigger", status_code=201, response_model=shapes.Run)
def trigger_schedule(request: Request, name: Name) -> Response:
    """Enqueue a job now, even if the schedule is disabled or paused."""
    job = _found(request, name).trigger()
    return Json(_run(job), 201, request.location("jobs", job.id))


@router.get("/{name}/runs", response_model=shapes.Runs, openapi_extra=_RUNS.documented)
def list_runs(request: Request, name: Name) -> Response:
    """Its last jobs, newest first."""
    return Json({"data": [_run(job) for job in _found(request, name).runs(**_RUNS.read(request))]})
