"""Turning prepared jobs into stored rows, for sync and async callers."""

from __future__ import annotations

import asyncio
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from msgspec import UNSET, Struct
from msgspec.structs import replace

from stoker import checks
from stoker.bridge import Bridge
from stoker.engine.formats import GivenOptions, new_ids, read_options
from stoker.errors import InvalidArguments, PartlyStored, TooLarge, Unsupported
from stoker.job import Job
from stoker.plugins import Outgoing, entered
from stoker.stores.clock import SECOND
from stoker.stores.rows import DELAYED, WAITING, Row
from stoker.templates import Template
from stoker.twins import in_thread

if TYPE_CHECKING:
    from stoker.app import App

T = TypeVar("T", covariant=True)

MAX_JOBS = 50_000
MAX_BYTES = 64 << 20
_STREAM_JOBS = 1_000
_STREAM_BYTES = 4 << 20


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
    key: Template | None
    connection: object

    @classmethod
    def of(cls, app: App, name: str, given: Mapping[str, Any]) -> Envelope:
        policy = app.policy(name, given.get("queue"), given)
        key = given["key"].text if given.get("key") else given.get("key", UNSET)
        options = GivenOptions(given.get("attempts", UNSET), given.get("timeout", UNSET), key)
        timing = round((policy.delay or 0) * SECOND), policy.run_at or 0
        connection = given.get("connection")
        return cls(
            app, app.revision, name, policy.queue, policy.priority, *timing, options.encode(), policy.key, connection
        )


class Prepared(Struct, Generic[T], gc=False):
    """A job that is checked and encoded, but not yet stored."""

    envelope: Envelope
    payload: bytes

    def __repr__(self) -> str:
        return f"<Prepared {self.envelope.name}>"


def rows_for(jobs: Sequence[Prepared[Any]], now: int, first_stamp: int) -> list[Row]:
    rows = []
    envelope = None
    for job_id, job in zip(new_ids(first_stamp, len(jobs)), jobs, strict=True):
        if job.envelope is not envelope:
            envelope = job.envelope
            queue, name, priority, options = envelope.queue, envelope.name, envelope.priority, envelope.options
            run_at = envelope.run_at or now + envelope.delay
            status = DELAYED if run_at > now else WAITING
        rows.append(Row(job_id, queue, name, job.payload, priority, options, run_at, status))
    return rows


class Producer:
    def __init__(self, app: App) -> None:
        self._app = app
        self._next_stamp = 0
        self._bridges: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, Bridge[Prepared[Any], Row]]
        self._bridges = weakref.WeakKeyDictionary()

    def send(self, jobs: list[Prepared[T]]) -> list[Job[T]]:
        """Store these jobs, all or none. They share one connection, or have none."""
        app = self._app
        if not app.plugins:
            return [Job(app, row) for row in self._store(jobs)]
        with self._around(jobs) as jobs:
            return [Job(app, row) for row in self._store(jobs)]

    async def asend(self, jobs: list[Prepared[T]]) -> list[Job[T]]:
        app = self._app
        if not app.plugins:
            return [Job(app, row) for row in await self._astore(jobs)]
        with self._around(jobs) as jobs:
            return [Job(app, row) for row in await self._astore(jobs)]

    def _store(self, jobs: list[Prepared[Any]]) -> list[Row]:
        store, connection = self._app.store, jobs[0].envelope.connection
        rows = self._rows(jobs, store.clock.now())
        if connection is None:
            store.add(rows)
        else:
            store.add_within(connection, rows)
        return rows

    async def _astore(self, jobs: list[Prepared[Any]]) -> list[Row]:
        connection = jobs[0].envelope.connection
        if connection is None:
            loop = asyncio.get_running_loop()
            bridge = self._bridges.get(loop) or self._bridges.setdefault(loop, Bridge(self._store, _weigh))
            return await bridge.submit(loop, jobs)
        store = self._app.store
        rows = self._rows(jobs, await in_thread(store.clock.now) if store.clock.is_stale() else store.clock.estimate())
        await store.aadd_within(connection, rows)
        return rows

    def _rows(self, jobs: Sequence[Prepared[Any]], now: int) -> list[Row]:
        # Each id takes a microsecond of its own, so one thread's ids ascend. The random digits keep
        # threads apart. After the clock was set back, we follow it.
        stamp = self._next_stamp if 0 < self._next_stamp - now < SECOND else now
        self._next_stamp = stamp + len(jobs)
        return rows_for(jobs, now, stamp)

    @contextmanager
    def _around(self, jobs: list[Prepared[T]]) -> Iterator[list[Prepared[T]]]:
        outgoing = [Outgoing(job.envelope.name, job.envelope.queue, job.payload) for job in jobs]
        with entered(self._app.plugins, "around_enqueue", outgoing):
            yield [_with_metadata(job, seen.metadata) for job, seen in zip(jobs, outgoing, strict=True)]

    def send_many(self, jobs: Iterable[Prepared[T]], atomic: bool, connection: object) -> list[Job[T]]:
        stored: list[Job[T]] = []
        with self._reporting(stored):
            for batch in self._batches(jobs, atomic, connection):
                stored += self._handles(self.send(batch), atomic)
        return stored

    async def asend_many(self, jobs: Iterable[Prepared[T]], atomic: bool, connection: object) -> list[Job[T]]:
        stored: list[Job[T]] = []
        with self._reporting(stored):
            for batch in self._batches(jobs, atomic, connection):
                stored += self._handles(await self.asend(batch), atomic)
        return stored

    def _handles(self, jobs: list[Job[T]], atomic: bool) -> list[Job[T]]:
        # A stream may be larger than memory, so its handles hold ids alone.
        return jobs if atomic else [Job(self._app, job.id) for job in jobs]

    @contextmanager
    def _reporting(self, stored: list[Job[Any]]) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not stored:
                raise
            raise PartlyStored(f"The first {len(stored):,} jobs were stored, and then: {error}", stored) from error

    def _batches(self, jobs: Iterable[Prepared[T]], atomic: bool, connection: object) -> Iterator[list[Prepared[T]]]:
        if not isinstance(jobs, Iterable):
            raise InvalidArguments(f"enqueue_many takes a list or other iterable of jobs, got {checks.shown(jobs)}.")
        is_atomic = checks.flag("enqueue_many: atomic", atomic)
        most_jobs, most_bytes = (MAX_JOBS, MAX_BYTES) if is_atomic else (_STREAM_JOBS, _STREAM_BYTES)
        batch: list[Prepared[T]] = []
        size = 0
        seen = first = None
        for job in jobs:
            if type(job) is not Prepared:
                raise InvalidArguments(f"enqueue_many takes what task.prepare(...) gives, got {checks.shown(job)}.")
            if job.envelope is not seen:
                seen = envelope = job.envelope
                if connection is not None and envelope.connection is None:
                    envelope = replace(envelope, connection=connection)
                first = first or envelope
                self._check_belongs(envelope, first.connection if connection is None else connection)
            if connection is not None:
                job = Prepared(envelope, job.payload)
            size += len(job.payload)
            if batch and (size > most_bytes or len(batch) == most_jobs):
                if atomic:
                    raise TooLarge(
                        f"enqueue_many takes up to {MAX_JOBS:,} jobs or {MAX_BYTES >> 20} MiB at once, and nothing "
                        "was stored. With atomic=False it streams any number."
                    )
                yield batch
                batch, size = [], len(job.payload)
            batch.append(job)
        if batch:
            yield batch

    def _check_belongs(self, envelope: Envelope, connection: object) -> None:
        if envelope.app is not self._app:
            raise InvalidArguments(f"{envelope.name} belongs to another App. Use that app's enqueue_many.")
        if envelope.connection is not connection:
            raise Unsupported("The jobs of one enqueue_many must all use the same connection, or none.")


def _weigh(job: Prepared[Any]) -> int:
    return len(job.payload)


def _with_metadata(job: Prepared[T], metadata: dict[str, str]) -> Prepared[T]:
    if not metadata:
        return job
    if not all(type(text) is str and text.isprintable() for pair in metadata.items() for text in pair):
        raise InvalidArguments(f"A plugin set metadata that is not printable text: {checks.shown(metadata)}.")
    options = replace(read_options(job.envelope.options), metadata=metadata)
    return Prepared(replace(job.envelope, options=options.encode()), job.payload)
