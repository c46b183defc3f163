"""A job that is checked and encoded, but not yet stored."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

from msgspec import UNSET, Struct

from stoker import checks
from stoker.engine.formats import GivenOptions, is_id, new_ids
from stoker.errors import InvalidArguments, TooLarge
from stoker.job import Job
from stoker.stores.clock import SECOND
from stoker.stores.rows import DELAYED, INTAKE_LANE, MAIN_LANE, WAITING, Row
lazy from stoker.app import App
lazy from stoker.options import Policy

MAX_JOBS = 50_000
MAX_BYTES = 64 << 20


class Envelope(Struct):
    """All that is known about a job before its arguments."""

    app: App
    revision: int
    name: str
    queue: str
    priority: int
    delay: int
    run_at: int
    options: bytes
    lane: str
    policy: Policy
    given: Mapping[str, Any]
    connection: object
    after: tuple[Parent, ...]
    is_plain: bool  # the arguments have no bearing on how it is stored
    is_foreign: bool = False  # this app does not declare its task

    @classmethod
    def of(cls, app: App, name: str, given: Mapping[str, Any]) -> Envelope:
        policy = app.policy(name, given.get("queue"), given)
        key = given["key"].text if given.get("key") else given.get("key", UNSET)
        options = GivenOptions(
            given.get("attempts", UNSET), given.get("timeout", UNSET), key, if_failed=given.get("if_failed", "fail"),
            may_repeat=given.get("unique") is False,
        )  # fmt: skip
        after = given.get("after", ())
        return cls(
            app, app.revision, name, policy.queue, policy.priority, round((policy.delay or 0) * SECOND),
            policy.run_at or 0, options.encode(), INTAKE_LANE if policy.ordered else MAIN_LANE, policy, given,
            given.get("connection"), after, not (policy.key or policy.unique or policy.ordered or after),
        )  # fmt: skip


class Prepared[T](Struct, eq=False, gc=False):
    """Give it to `app.enqueue_many`, or as `after=`. There it stands for one job, the last that was stored for it."""

    envelope: Envelope
    payload: bytes
    notes: bytes = b""
    stored_as: str = ""
    options: bytes = b""  # in place of the envelope's

    def __repr__(self) -> str:
        return f"<Prepared {self.envelope.name}>"


Parent = Job[Any] | Prepared[Any] | str


def parents_from(what: str, value: Any) -> tuple[Parent, ...]:
    is_several = isinstance(value, Iterable) and not isinstance(value, str | bytes)
    parents = tuple(islice(value, MAX_JOBS + 1)) if is_several else () if value is None else (value,)
    if len(parents) > MAX_JOBS:
        raise TooLarge(f"{what} takes up to {MAX_JOBS:,} jobs. Merge them in groups, and wait for the groups.")
    for parent in parents:
        if not (isinstance(parent, Job | Prepared) or is_id(parent)):
            raise InvalidArguments(
                f"{what} takes jobs, their ids, or what task.prepare(...) gives, got {checks.shown(parent)}."
            )
    return parents


def rows_for(jobs: Sequence[Prepared[Any]], now: int, first_stamp: int) -> list[Row]:
    rows = []
    envelope = None
    for job_id, job in zip(new_ids(first_stamp, len(jobs)), jobs, strict=True):
        if job.envelope is not envelope:
            envelope = job.envelope
            queue, name, priority, options = envelope.queue, envelope.name, envelope.priority, envelope.options
            run_at, lane = envelope.run_at or now + envelope.delay, envelope.lane
            status = DELAYED if run_at > now else WAITING
        row = Row(job_id, queue, name, job.payload, priority, job.options or options, run_at, status, lane)
        row.notes = job.notes
        rows.append(row)
    return rows
