"""Requests and replies, as the OpenAPI document shows them. Replies are only described here, and not built."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from stoker import checks
from stoker.job import Status
from stoker.schedules.schedule import ScheduleStatus
from stoker.search import Kind
from stoker.web.rest.parameters import instant

_Name = Annotated[str, Field(min_length=1, max_length=200)]
_Count = Annotated[int, Field(ge=1, lt=2**31)]
_Seconds = Annotated[float, Field(ge=0)]
_Priority = Annotated[int, Field(ge=-(2**31), lt=2**31)]
_Timeout = Annotated[float, Field(gt=0)]
_Missed = Literal["latest", "all", "skip"]
_Id = Annotated[str, Field(pattern="^[0-9a-f]{26}$")]


class Body(BaseModel):
    """A member that is null counts as left out."""

    model_config = ConfigDict(strict=True, extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _name_the_nearest(cls, values: Any) -> Any:
        for name in values if isinstance(values, dict) else ():
            checks.one_of("a member of this body", name, cls.model_fields)
        return values

    def given(self, *without: str) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None and name not in without}


class NewJob(Body):
    name: _Name = Field(description="The task. It may live in another service.", examples=["shop.welcome"])
    arguments: dict[str, Any] | None = Field(None, description="By parameter name.")
    queue: _Name | None = None
    priority: _Priority | None = Field(None, description="Higher runs first.")
    delay: _Seconds | None = None
    run_at: Annotated[datetime, BeforeValidator(lambda text: instant("run_at", text))] | None = None
    attempts: _Count | None = Field(None, description="Runs in all, the first included.")
    timeout: _Timeout | None = None
    key: str | None = Field(None, description="A template over the arguments, such as {customer_id}.")
    unique: bool | str | None = Field(None, description="true for all the arguments, or a template over them.")
    after: list[_Id] | None = Field(None, description="The ids of jobs that must end first.")
    if_failed: Literal["fail", "run"] | None = None


class Cleaning(Body):
    older_than: _Seconds | None = Field(None, description="Default: of any age.")
    status: Annotated[Status, Field(strict=False)] | list[Annotated[Status, Field(strict=False)]] | None = Field(
        None, description="Default: completed."
    )
    kind: Kind | None = None


class NewLimits(Body):
    concurrency: _Count | None = None
    rate: str | None = Field(None, examples=["100/m"])


class ScheduleChanges(Body):
    task: _Name | None = None
    cron: str | None = Field(None, description="Five fields, or six with seconds first.", examples=["0 9 * * *"])
    every: Annotated[float, Field(ge=0.01)] | None = Field(None, description="In place of cron.")
    timezone: str | None = Field(None, examples=["America/New_York"])
    arguments: dict[str, Any] | None = None
    metadata: dict[str, Any] | None = None
    enabled: bool | None = None
    run_on_start: bool | None = None
    max_runs: _Count | None = None
    missed: _Missed | None = None
    overlap: bool | None = None
    queue: _Name | None = None
    priority: _Priority | None = None
    attempts: _Count | None = None
    timeout: _Timeout | None = None


class WholeSchedule(ScheduleChanges):
    """It needs cron or every."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"task": "shop.report", "every": 3600}]})

    task: _Name


class NewSchedule(WholeSchedule):
    """It needs cron or every."""

    model_config = ConfigDict(
        json_schema_extra={"examples": [{"name": "daily-report", "task": "shop.report", "cron": "0 9 * * *"}]}
    )

    name: _Name


class Error(BaseModel):
    code: str
    message: str


class RunError(BaseModel):
    type: str
    message: str
    traceback: str
    at: datetime


class Job(BaseModel):
    id: str
    queue: str
    name: str
    kind: Kind
    status: Status
    priority: int
    attempt: int = Field(description="Runs begun that count.")
    attempts: int
    progress: int
    errors: list[RunError]
    created_at: datetime
    run_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    after: list[str]
    schedule: str | None
    arguments: Any
    result: Any


class CreatedJob(Job):
    duplicate: bool = Field(description="This unfinished job has the same unique key, so nothing was stored.")


class CancelledJob(Job):
    cancelled: bool = Field(description="It is certain never to start. If not, it has ended or was told to stop.")


class JobPage(BaseModel):
    data: list[Job]
    next_cursor: str | None = Field(description="While it is not null there may be more, even after a short page.")


class Group(BaseModel):
    """Also holds each field of `by`, and avg_FIELD for each of `avg`."""

    model_config = ConfigDict(extra="allow")

    count: int


class Groups(BaseModel):
    data: list[Group]


class Changed(BaseModel):
    count: int


class Limits(BaseModel):
    concurrency: int | None
    rate: str | None
    overridden: list[Literal["concurrency", "rate"]] = Field(description="Those that an operator has set.")


class Queue(BaseModel):
    name: str
    paused: bool
    counts: dict[Status, int]
    limits: Limits


class Queues(BaseModel):
    data: list[Queue]


class Stats(BaseModel):
    pending: int
    executed: int
    errors: int


class Schedule(BaseModel):
    name: str
    task: str
    cron: str | None
    every: float | None
    timezone: str
    description: str
    status: ScheduleStatus
    enabled: bool
    declared: bool = Field(description="It comes from code, so only `enabled` can be changed here.")
    arguments: dict[str, Any]
    metadata: dict[str, Any]
    options: dict[str, Any] = Field(description="The queue, priority, attempts and timeout that it gives its jobs.")
    run_on_start: bool
    max_runs: int | None
    missed: _Missed
    overlap: bool
    created_at: datetime
    next_run: datetime | None
    next_runs: list[datetime]
    last_run: datetime | None
    last_error: RunError | None
    stats: Stats


class SchedulePage(BaseModel):
    data: list[Schedule]
    next_cursor: str | None
    paused: bool = Field(description="Whether all schedules are paused.")


class Pause(BaseModel):
    paused: bool


class Run(Job):
    scheduled_for: datetime


class Runs(BaseModel):
    data: list[Run]


class RunningJob(BaseModel):
    id: str
    name: str
    queue: str
    started_at: datetime


class Worker(BaseModel):
    id: str
    host: str
    pid: int
    queues: list[str]
    processes: int
    concurrency: int
    started_at: datetime
    seen_at: datetime
    stopping: bool
    running: list[RunningJob]


class Workers(BaseModel):
    data: list[Worker]
