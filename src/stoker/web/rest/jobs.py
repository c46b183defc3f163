"""/api/jobs."""

from typing import Any, get_args

from starlette.responses import Response

from stoker.errors import InvalidArguments, NotFound
from stoker.job import STATUSES, Job
from stoker.jobs import GROUPS
from stoker.search import SORTS, Kind
from stoker.stores.rows import SumField
from stoker.twins import in_thread
from stoker.web.replies import Json, Refusal
from stoker.web.rest import shapes
from stoker.web.rest.parameters import Parameters, choice, choices, containing, names, paging, time_range
from stoker.web.rest.request import Request
from stoker.web.rest.routing import Name, new_router

router = new_router("jobs")

_FILTERS = {
    "filter[queue]": names("queue", "The queue."),
    "filter[status]": choices("status", list(map(str, STATUSES)), "The status."),
    "filter[name]": names("name", "The task."),
    "filter[kind]": choice("kind", get_args(Kind), "Only jobs, or only messages."),
    **containing("arguments"),
    **time_range("created_at", "created_after", "created_before"),
    **time_range("finished_at", "finished_after", "finished_before"),
}
_MATCHING = Parameters(_FILTERS)
_LISTING = Parameters(_FILTERS | paging(SORTS, "-created_at"))
_GROUPING = Parameters(
    _FILTERS
    | {
        "by": choices("by", GROUPS, "A field to group by."),
        "avg": choices("avg", get_args(SumField), "A field to average."),
    }
)


def _found(request: Request, id: str) -> Job[Any]:
    if (job := request.app.jobs.get(id)) is None:
        raise NotFound(f"There is no job {id!r:.100}.")
    return job


def _required_filters(request: Request) -> dict[str, Any]:
    if not (filters := _MATCHING.read(request)):
        raise InvalidArguments("This needs a filter, such as filter[queue]=NAME, so that it hits no job by mistake.")
    return filters


@router.post(
    "",
    status_code=201,
    response_model=shapes.CreatedJob,
    responses={200: {"model": shapes.CreatedJob, "description": "A duplicate. Nothing was stored."}},
)
async def create_job(request: Request, body: shapes.NewJob) -> Response:
    """Enqueue a job by its task's name. The answer comes once the job is stored."""
    arguments = request.arguments_for(body.name, body.arguments)
    job = await request.app.aenqueue(body.name, arguments, **body.given("name", "arguments"))
    # A duplicate may be known only by its id.
    stored = await in_thread(job.as_dict) if job.duplicate else job.as_dict()
    return Json(stored | {"duplicate": job.duplicate}, 200 if job.duplicate else 201, request.location("jobs", job.id))


@router.get("", response_model=shapes.JobPage, openapi_extra=_LISTING.documented)
def list_jobs(request: Request) -> Response:
    """A page of jobs. A search by argument or by finished_at stops when its time is up, and gives a cursor."""
    page = request.app.jobs.query(**_LISTING.read(request))
    return Json({"data": [job.as_dict() for job in page], "next_cursor": page.next_cursor})


@router.delete("", response_model=shapes.Changed, openapi_extra=_MATCHING.documented)
def delete_jobs(request: Request) -> Response:
    """Delete the matching jobs. It needs a filter."""
    return Json({"count": request.app.jobs.delete(**_required_filters(request))})


@router.get("/aggregate", response_model=shapes.Groups, openapi_extra=_GROUPING.documented)
def aggregate_jobs(request: Request) -> Response:
    """Count and average the matching jobs, by group."""
    return Json({"data": request.app.jobs.aggregate(**_GROUPING.read(request))})


@router.post("/cancel", response_model=shapes.Changed, openapi_extra=_MATCHING.documented)
def cancel_jobs(request: Request) -> Response:
    """Cancel the matching jobs that have not ended. It needs a filter."""
    return Json({"count": request.app.jobs.cancel(**_required_filters(request))})


@router.post("/retry", response_model=shapes.Changed, openapi_extra=_MATCHING.documented)
def retry_jobs(request: Request) -> Response:
    """Run the matching failed jobs afresh, or those of the statuses given. It needs a filter."""
    return Json({"count": request.app.jobs.retry(**_required_filters(request))})


@router.get("/{id}", response_model=shapes.Job)
def get_job(request: Request, id: Name) -> Response:
    return Json(_found(request, id).as_dict())


@router.delete("/{id}", status_code=204)
def delete_job(request: Request, id: Name) -> Response:
    """Remove a job. A running one is told to stop."""
    _found(request, id).delete()
    return Response(status_code=204)


@router.post("/{id}/cancel", response_model=shapes.CancelledJob)
def cancel_job(request: Request, id: Name) -> Response:
    """Cancel a job. A running one is told to stop."""
    job = _found(request, id)
    is_certain = job.cancel()
    return Json(job.as_dict() | {"cancelled": is_certain})


@router.post("/{id}/retry", response_model=shapes.Job)
def retry_job(request: Request, id: Name) -> Response:
    """Run a finished job afresh, or a delayed one now. For any other the answer is 409."""
    job = _found(request, id)
    if not job.retry():
        raise Refusal(409, f"Job {job.id} is {job.status}. Only a finished or delayed job can be retried.")
    return Json(job.as_dict())
