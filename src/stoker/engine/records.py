"""The keyed records that steer workers: pauses, jobs set aside, and heartbeats."""

from datetime import datetime

import msgspec
from msgspec import Struct

from stoker.stores.contract import Store
from stoker.stores.rows import INTAKE_LANE, MAIN_LANE, WORKER_RECORDS

PAUSED = "paused:"
SET_ASIDE = "aside:"


def pause_record(queue: str) -> str:
    return PAUSED + queue


def side_lane(task: str) -> str:
    """Where a queue's jobs wait after a worker that does not know their task has passed them on."""
    return f"task:{task}"


def side_intake(task: str) -> str:
    """The same, for those that have yet to be admitted."""
    return f"{INTAKE_LANE}:{task}"


def aside_record(queue: str, task: str) -> str:
    """Exists while either of those lanes may hold jobs."""
    return SET_ASIDE + msgspec.json.encode([queue, task]).decode()


def queue_and_task(record: str) -> tuple[str, str]:
    return msgspec.json.decode(record.removeprefix(SET_ASIDE), type=tuple[str, str])


def job_lanes(store: Store, queue: str) -> list[str]:
    """All in which a queue's jobs may wait. The order of claims is indexed for each by itself."""
    tasks = [task for name, task in map(queue_and_task, store.scan(SET_ASIDE)) if name == queue]
    return [MAIN_LANE, INTAKE_LANE, *map(side_lane, tasks), *map(side_intake, tasks)]


class RunningInfo(Struct, frozen=True):
    """A job that a worker was running at its last heartbeat."""

    id: str
    name: str
    queue: str
    started_at: datetime


class WorkerInfo(Struct, frozen=True):
    """A live worker, as of its last heartbeat."""

    id: str
    host: str
    pid: int
    queues: list[str]
    processes: int
    concurrency: int
    started_at: datetime
    seen_at: datetime
    stopping: bool
    running: list[RunningInfo]


def live_workers(store: Store) -> list[WorkerInfo]:
    workers = [msgspec.json.decode(raw, type=WorkerInfo) for raw in store.scan(WORKER_RECORDS).values()]
    return sorted(workers, key=lambda worker: worker.started_at)
