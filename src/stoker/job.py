"""A job, as users see it."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime
from enum import StrEnum
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, NoReturn, Self
lazy import asyncio

import msgspec

from stoker import checks
from stoker.checks import Duration, as_datetime
from stoker.codec import UNREADABLE, ValueCodec, plain_json_values
from stoker.engine import flows, moves
from stoker.engine.formats import GivenOptions, RunError, read_notes, read_options, stamp_of
from stoker.errors import InvalidArguments, JobFailed, KeyTaken, NotFound, Unsupported
from stoker.stores.rows import CANCELLED, COMPLETED, FAILED, FINISHED, MESSAGE_LANE, Move, Row
from stoker.twins import in_thread, twin
lazy from stoker.app import App


class Status(StrEnum):
    WAITING = "waiting"
    DELAYED = "delayed"
    BLOCKED = "blocked"
    ACTIVE = "active"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"


STATUSES = list(Status)  # by the numbers that stores use
_FIELDS = (
    "id", "queue", "name", "kind", "status", "priority", "attempt", "attempts", "progress", "errors", "created_at",
    "run_at", "started_at", "finished_at", "after", "schedule",
)  # fmt: skip
_PLAIN_RESULT = ValueCodec("The result", Any)


class InputCount(NamedTuple):
    done: int
    total: int


class Elsewhere:
    """Stands for a name that Celery has and we do not, to say what to use instead."""

    def __init__(self, advice: str) -> None:
        self._advice = advice

    def __set_name__(self, owner: type, name: str) -> None:
        self._message = f"A {owner.__name__.lower()} has no attribute {name!r}. {self._advice}"

    def __get__(self, instance: object, owner: type | None = None) -> NoReturn:
        raise AttributeError(self._message)


class Job[T]:
    """A job as it was last read. `refresh()` reads it again."""

    __slots__ = ("_app", "_known")

    duplicate = False  # whether enqueue returned an unfinished job with the same unique key, and stored nothing

    if not TYPE_CHECKING:  # so that a type checker still reports it
        get = Elsewhere("To wait for its result, use job.result(timeout=...).")

    def __init__(self, app: App, known: Row | str) -> None:
        self._app = app
        self._known = known  # only its id, until it is first looked at

    def __repr__(self) -> str:
        known = self._known
        return f"<Job {known}>" if isinstance(known, str) else f"<Job {self.id} {self.name} {self.status}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Job) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    @property
    def _row(self) -> Row:
        return self._read() if isinstance(self._known, str) else self._known

    def _read(self) -> Row:
        if isinstance(self._known, str) or self._known.status != FAILED:
            self._app.settings.need_jobs("Reading a job's state or result, or changing the job,")
        row = self._app.store.get([self.id]).get(self.id)
        if row is None:
            raise NotFound(f"There is no job {self.id}: it was deleted, pruned or never committed.")
        self._known = row
        return row

    @property
    def id(self) -> str:
        return self._known if isinstance(self._known, str) else self._known.id

    @property
    def queue(self) -> str:
        return self._row.queue

    @property
    def name(self) -> str:
        return self._row.name

    @property
    def arguments(self) -> dict[str, Any]:
        """The arguments that were given: typed if this app declares the task, else in their JSON form."""
        if task := self._app.tasks.get(self.name):
            with suppress(InvalidArguments):
                return task.signature.decode(self._row.payload)
        with suppress(*UNREADABLE):
            return msgspec.json.decode(self._row.payload, type=dict[str, Any])
        return {}

    @property
    def raw_arguments(self) -> bytes:
        """The arguments exactly as stored, also when they cannot be read."""
        return self._row.payload

    @property
    def kind(self) -> Literal["job", "message"]:
        return "message" if self._row.lane == MESSAGE_LANE else "job"

    @property
    def data(self) -> Any:
        """A message's data. None for a job."""
        with suppress(InvalidArguments):
            return plain_json_values(self._row.payload).get("data") if self.kind == "message" else None
        return None

    @property
    def _given(self) -> GivenOptions:
        with suppress(InvalidArguments):
            return read_options(self._row.options)
        return GivenOptions()

    @property
    def metadata(self) -> dict[str, str]:
        """What plugins attached when the job was enqueued."""
        return dict(self._given.metadata)

    @property
    def after(self) -> list[str]:
        """The ids of the jobs that it waits for, in order."""
        return list(self._given.after)

    def count_inputs(self) -> InputCount:
        """How many of the jobs that it waits for are done by now, and how many there are."""
        total = len(set(self._given.after))
        return InputCount(flows.count_done(self._app.store, self._read()) if total else 0, total)

    acount_inputs = twin(count_inputs)

    @property
    def schedule(self) -> str | None:
        """The name of the schedule that made it."""
        return read_notes(self._row.notes).schedule or None

    @property
    def scheduled_for(self) -> datetime:
        """The tick that made it, or else when its latest run was due."""
        return as_datetime(self._given.scheduled_for or self._row.run_at)

    @property
    def status(self) -> Status:
        return STATUSES[self._row.status]

    @property
    def priority(self) -> int:
        return self._row.priority

    @property
    def attempt(self) -> int:
        """How many runs have begun that count toward `attempts`."""
        return self._row.attempt

    @property
    def attempts(self) -> int:
        row = self._row
        if isinstance(given := self._given.attempts, int):
            return given
        if row.name not in self._app.tasks and (noted := read_notes(row.notes).attempts):
            return noted
        attempts = self._app.policy(row.name, row.queue).attempts
        return checks.whole(f"{row.name}: attempts", attempts(self), least=0) if callable(attempts) else attempts

    @property
    def progress(self) -> int:
        return self._row.progress

    @property
    def errors(self) -> list[RunError]:
        return list(read_notes(self._row.notes).errors)

    @property
    def created_at(self) -> datetime:
        return as_datetime(stamp_of(self.id))

    @property
    def run_at(self) -> datetime:
        return as_datetime(self._row.run_at)

    @property
    def started_at(self) -> datetime | None:
        return as_datetime(self._row.started_at) if self._row.started_at else None

    @property
    def finished_at(self) -> datetime | None:
        return as_datetime(self._row.finished_at) if self._row.finished_at else None

    def as_dict(self) -> dict[str, Any]:
        """Everything about the job, as plain JSON values."""
        fields = {name: getattr(self, name) for name in _FIELDS}
        values: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(fields))
        for name, raw in (("arguments", self._row.payload), ("result", self._row.result or b"null")):
            try:
                values[name] = msgspec.json.decode(raw)
            except UNREADABLE:
                values[name] = raw.decode(errors="backslashreplace")
        return values

    def refresh(self) -> Self:
        """Read the job again. Raises NotFound if it is gone."""
        self._read()
        return self

    arefresh = twin(refresh)

    def result(self, timeout: Duration | None = None) -> T:
        """Wait for the job to end, and return its result. Raises JobFailed, TimeoutError or NotFound."""
        for pause in self._pauses(timeout):
            time.sleep(pause)
            self._read()
        return self._outcome()

    async def aresult(self, timeout: Duration | None = None) -> T:
        for pause in self._pauses(timeout):
            await asyncio.sleep(pause)
            await in_thread(self._read)
        return self._outcome()

    def _pauses(self, timeout: Duration | None) -> Iterator[float]:
        began = time.monotonic()
        limit = float("inf") if timeout is None else checks.seconds("timeout", timeout)
        if isinstance(self._known, str) or self._known.status != COMPLETED:
            yield 0
        while self._row.status not in FINISHED:
            waited = time.monotonic() - began
            if waited >= limit:
                raise TimeoutError(f"Job {self.id} ({self.name}) is still {self.status} after {limit:g} s.")
            yield min(max(waited / 10, 0.001), 0.2, limit - waited)

    def _outcome(self) -> T:
        row = self._row
        if row.status == CANCELLED:
            reason = "".join(f" {error.message}" for error in self.errors[-1:] if error.type == KeyTaken.__name__)
            raise JobFailed(f"Job {row.id} ({row.name}) was cancelled.{reason}", self)
        if row.status != COMPLETED:
            reason = "".join(f": {error.type}: {error.message}" for error in self.errors[-1:])
            raise JobFailed(f"Job {row.id} ({row.name}) failed{reason or '.'}", self)
        value: T = self._decoded(row.name, row.result)
        return value

    def _decoded(self, name: str, result: bytes) -> Any:
        task = self._app.tasks.get(name)
        return (task.signature.result if task else _PLAIN_RESULT).decode(result or b"null")

    def cancel(self) -> bool:
        """Cancel the job, and say whether it is certain never to start. A running job is told to stop."""
        self._change(moves.cancelled)
        return self._row.status == CANCELLED

    acancel = twin(cancel)

    def retry(self) -> bool:
        """Run a finished job afresh, or a delayed one now. Says whether it was either.

        Raises KeyTaken if another job has its unique key, and DependencyFailed while one that it waits for is failed.
        """
        return self._change(moves.retried)

    aretry = twin(retry)

    def delete(self) -> bool:
        """Remove the job, and say whether it was there. A running job is told to stop."""
        try:
            return self._change(moves.deleted)
        except NotFound:
            return False

    adelete = twin(delete)

    def _change(self, decide: Callable[[Row, int], Move | None]) -> bool:
        def decide_and_remember(row: Row, now: int) -> Move | None:
            self._known = row
            return decide(row, now)

        settled = self._app.jobs.settle([self._read()], decide_and_remember)
        if self.id in settled.refusals:
            raise settled.refusals[self.id]
        for move in settled.applied:
            self._known = move.new
        return bool(settled.applied)


class UncommittedJob[T](Job[T]):
    """A job that was enqueued in the caller's transaction, so no other connection may see it yet."""

    __slots__ = ()


class DuplicateJob[T](UncommittedJob[T]):
    """The job that holds a unique key, which may also be in the caller's transaction."""

    __slots__ = ()

    duplicate = True


class UnstoredJob[T](Job[T]):
    """The job that `apply` returns."""

    __slots__ = ()

    def _read(self) -> Row:
        return self._row

    def _change(self, decide: Callable[[Row, int], Move | None]) -> bool:
        raise Unsupported(f"Job {self.id} was run by apply(), so it is in no store.")
