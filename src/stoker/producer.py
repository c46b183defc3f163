"""Turning prepared jobs into stored rows, for sync and async callers."""

from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from msgspec.structs import replace

from stoker import checks
from stoker.batch import Batch, complete, with_parents
from stoker.bridge import Bridges
from stoker.engine.admission import no_such_parent
from stoker.engine.catalogue import Catalogue, Published
from stoker.engine.formats import read_notes, read_options
from stoker.errors import InvalidArguments, PartlyStored, TooLarge, Unsupported
from stoker.job import Job
from stoker.plugins import Outgoing, entered
from stoker.prepared import MAX_BYTES, MAX_JOBS, Envelope, Prepared, rows_for
from stoker.stores.clock import SECOND
from stoker.stores.contract import PartlyAdded
from stoker.stores.rows import Row
from stoker.threads import in_place, without_loop
from stoker.twins import in_thread
lazy from stoker.app import App

Jobs = list[Prepared[Any]]

_STREAM_JOBS = 1_000
_STREAM_BYTES = 4 << 20


class Producer:
    def __init__(self, app: App) -> None:
        self.catalogue = Catalogue()
        self._app = app
        self._next_stamp = 0
        self._bridges = Bridges[Prepared[Any], Job[Any]](lambda jobs: self._store(jobs, jobs), _weigh)

    def send[T](self, asked: list[Prepared[T]], connection: object = None) -> list[Job[T]]:
        """Store these jobs, all or none. They share one connection, or have none."""
        connection = asked[0].envelope.connection if connection is None else connection
        jobs = self._with_parents(asked, connection)
        if connection is None and not self._app.plugins:
            return self._store(asked, jobs)

        async def add(rows: Sequence[Row], reserve: Mapping[str, bytes]) -> dict[str, bytes]:
            return self._app.store.add_within(connection, rows, reserve)

        with self.around(jobs):
            if connection is None:
                return self._store(asked, jobs)
            return without_loop(self._store_within(asked, jobs, add, in_place))

    async def asend[T](
        self, asked: list[Prepared[T]], connection: object = None, *, alone: bool = False
    ) -> list[Job[T]]:
        connection = asked[0].envelope.connection if connection is None else connection
        jobs = self._with_parents(asked, connection)
        # A flow goes alone, as its refusal must not fail the calls that it would be merged with.
        may_merge = jobs is asked and not alone
        if connection is None and may_merge and not self._app.plugins:
            return await self._bridges.submit(asked)
        with self.around(jobs):
            if connection is not None:
                add = partial(self._app.store.aadd_within, connection)
                return await self._store_within(asked, jobs, add, in_thread)
            return await (self._bridges.submit(asked) if may_merge else in_thread(self._store, asked, jobs))

    def _with_parents(self, asked: Jobs, connection: object) -> Jobs:
        for job in asked:
            if job.notes and job.envelope.after:
                jobs = with_parents(asked)
                for each in jobs:
                    _check_belongs(self._app, each.envelope, connection, connection)
                return jobs
        return asked

    def _store(self, asked: Jobs, jobs: Jobs) -> list[Job[Any]]:
        app, store = self._app, self._app.store
        rows = self.rows(jobs, store.clock.now())
        if [job for job in jobs if job.notes or job.envelope.is_foreign]:
            if foreign := {job.envelope.name for job in jobs if job.envelope.is_foreign}:
                _complete(jobs, rows, self.catalogue.look_up(store, foreign))
            if jobs is not asked or any(row.notes and read_notes(row.notes).unique for row in rows):
                return Batch(app, asked, jobs, rows).store()
        store.add(rows)
        handles: list[Job[Any]] = []
        for job, row in zip(jobs, rows, strict=True):
            job.stored_as = row.id
            handles.append(Job(app, row))
        return handles

    async def _store_within(
        self,
        asked: Jobs,
        jobs: Jobs,
        add: Callable[[Sequence[Row], Mapping[str, bytes]], Awaitable[dict[str, bytes]]],
        blocking: Callable[[Callable[[], Any]], Awaitable[Any]],
    ) -> list[Job[Any]]:
        store = self._app.store
        rows = self.rows(jobs, await blocking(store.clock.now) if store.clock.is_stale() else store.clock.estimate())
        # The caller may hold the lock that our own connection needs to set the store up, so nothing is looked up.
        _complete(jobs, rows, {})
        batch = Batch(self._app, asked, jobs, rows)
        parents = batch.outside_parents()
        found = await blocking(partial(store.get, parents)) if parents else {}
        if missing := [job_id for job_id in parents if job_id not in found]:
            raise no_such_parent(missing[0])
        batch.check_kept(found)
        choosing = batch.choose()
        with suppress(StopIteration):
            wanted = next(choosing)
            while True:
                wanted = choosing.send(await add((), wanted))
        rows, records = batch.rows_to_commit()
        if rows:
            await add(rows, records)
        return batch.uncommitted(rows)

    def rows(self, jobs: Sequence[Prepared[Any]], now: int) -> list[Row]:
        # Each id takes a microsecond of its own, so one thread's ids ascend. The random digits keep
        # threads apart. After the clock was set back, we follow it.
        stamp = self._next_stamp if 0 < self._next_stamp - now < SECOND else now
        self._next_stamp = stamp + len(jobs)
        return rows_for(jobs, now, stamp)

    @contextmanager
    def around(self, jobs: Jobs) -> Iterator[None]:
        """Let the plugins see these jobs, and give them metadata, while they are stored."""
        if not self._app.plugins:
            yield
            return
        outgoing = [Outgoing(job.envelope.name, job.envelope.queue, job.payload) for job in jobs]
        with entered(self._app.plugins, "around_enqueue", outgoing):
            for job, seen in zip(jobs, outgoing, strict=True):
                job.options = _with_metadata(job, seen.metadata)
            yield

    def send_many[T](self, jobs: Iterable[Prepared[T]], atomic: bool, connection: object) -> list[Job[T]]:
        stored: list[Job[T]] = []
        with self._reporting(stored):
            for batch in _Batcher(self._app, atomic, connection).split(jobs):
                stored += self._handles(self.send(batch, connection), atomic)
        return stored

    async def asend_many[T](
        self, jobs: Iterable[Prepared[T]] | AsyncIterable[Prepared[T]], atomic: bool, connection: object
    ) -> list[Job[T]]:
        stored: list[Job[T]] = []
        with self._reporting(stored):
            async for batch in _Batcher(self._app, atomic, connection).asplit(jobs):
                # Merged with other calls, a batch that is partly stored could not say which of the jobs are its own.
                sent = await self.asend(batch, connection, alone=not self._app.settings.keeps_jobs)
                stored += self._handles(sent, atomic)
        return stored

    def _handles[T](self, jobs: list[Job[T]], atomic: bool) -> list[Job[T]]:
        # A stream may be larger than memory, so its handles hold ids alone.
        return jobs if atomic else [Job(self._app, job.id) for job in jobs]

    @contextmanager
    def _reporting(self, stored: list[Job[Any]]) -> Iterator[None]:
        try:
            yield
        except PartlyAdded as error:
            stored += [Job(self._app, row) for row in error.rows]
            raise PartlyStored(f"{len(stored):,} of the jobs were stored, and then: {error}", stored) from error
        except Exception as error:
            if not stored:
                raise
            raise PartlyStored(f"The first {len(stored):,} jobs were stored, and then: {error}", stored) from error


class _Batcher:
    """Checks the jobs of one `enqueue_many` as they come, and cuts them into batches."""

    def __init__(self, app: App, atomic: bool, connection: object) -> None:
        self._app, self._connection = app, connection
        self._is_atomic = checks.flag("enqueue_many: atomic", atomic)
        self._first: Envelope | None = None
        self._batch: Jobs = []
        self._size = 0

    def split(self, jobs: Iterable[Prepared[Any]]) -> Iterator[Jobs]:
        if not isinstance(jobs, Iterable):
            advice = " Give an async one to aenqueue_many." if isinstance(jobs, AsyncIterable) else ""
            raise InvalidArguments(
                f"enqueue_many takes a list or other iterable of jobs, got {checks.shown(jobs)}.{advice}"
            )
        yield from self._fill(jobs)
        if self._batch:
            yield self._batch

    async def asplit(self, jobs: Iterable[Prepared[Any]] | AsyncIterable[Prepared[Any]]) -> AsyncIterator[Jobs]:
        if isinstance(jobs, AsyncIterable):
            async for job in jobs:
                for batch in self._fill([job]):
                    yield batch
            jobs = []
        for batch in self.split(jobs):
            yield batch

    def _fill(self, jobs: Iterable[Prepared[Any]]) -> Iterator[Jobs]:
        """Gives the batches that become full, and keeps the rest."""
        most_jobs, most_bytes = (MAX_JOBS, MAX_BYTES) if self._is_atomic else (_STREAM_JOBS, _STREAM_BYTES)
        batch, size, seen = self._batch, self._size, self._first
        for job in jobs:
            if type(job) is not Prepared:
                raise InvalidArguments(f"enqueue_many takes what task.prepare(...) gives, got {checks.shown(job)}.")
            if job.envelope is not seen:
                seen = job.envelope
                self._first = self._first or seen
                shared = self._first.connection if self._connection is None else self._connection
                _check_belongs(self._app, seen, shared, self._connection)
            size += len(job.payload)
            if batch and (size > most_bytes or len(batch) == most_jobs):
                if self._is_atomic:
                    raise TooLarge(
                        f"enqueue_many takes up to {MAX_JOBS:,} jobs or {MAX_BYTES >> 20} MiB at once, and nothing "
                        "was stored. With atomic=False it streams any number."
                    )
                yield batch
                batch, size = [], len(job.payload)
            batch.append(job)
        self._batch, self._size = batch, size


def _check_belongs(app: App, envelope: Envelope, connection: object, default: object) -> None:
    if envelope.app is not app:
        raise InvalidArguments(f"{envelope.name} belongs to another App. Use that app's enqueue_many.")
    if (default if envelope.connection is None else envelope.connection) is not connection:
        raise Unsupported("The jobs of one flow or enqueue_many must all use the same connection, or none.")


def _weigh(job: Prepared[Any]) -> int:
    return len(job.payload)


def _complete(jobs: Jobs, rows: list[Row], published: Mapping[str, Published | None]) -> None:
    for job, row in zip(jobs, rows, strict=True):
        if job.envelope.is_foreign:
            complete(row, job, published.get(row.name))


def _with_metadata(job: Prepared[Any], metadata: dict[str, str]) -> bytes:
    if not all(type(text) is str and text.isprintable() for pair in metadata.items() for text in pair):
        raise InvalidArguments(f"A plugin set metadata that is not printable text: {checks.shown(metadata)}.")
    if not metadata:
        return b""
    given = read_options(job.envelope.options)
    return replace(given, metadata=given.metadata | metadata).encode()
