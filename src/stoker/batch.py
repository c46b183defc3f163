"""Jobs that are enqueued together and are tied to something: parents, unique keys, or a task declared elsewhere."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from stoker.codec import plain_json_values
from stoker.engine import admission, flows, uniques
from stoker.engine.catalogue import Published
from stoker.engine.draft import Draft, transact
from stoker.engine.formats import read_notes, read_options
from stoker.errors import InvalidArguments, StokerError, TooLarge, Unsupported
from stoker.job import DuplicateJob, Job, UncommittedJob
from stoker.options import Keep
from stoker.prepared import MAX_BYTES, MAX_JOBS, Parent, Prepared
from stoker.stores.rows import INTAKE_LANE, Row
from stoker.templates import Template, unique_key
lazy from stoker.app import App

# Yields the unique keys that it wants, each for the job with that id, and is told which of them others have.
Choosing = Generator[dict[str, bytes], Mapping[str, bytes]]


def with_parents(jobs: Sequence[Prepared[Any]]) -> list[Prepared[Any]]:
    """The jobs, each after those of its prepared ancestors that have yet to be stored."""
    asked = set(jobs)
    seen: set[Prepared[Any]] = set()
    opened: set[int] = set()
    ordered: list[Prepared[Any]] = []

    def parents(job: Prepared[Any]) -> Iterator[Parent]:
        after = job.envelope.after
        is_new = id(after) not in opened
        opened.add(id(after))
        return iter(after if is_new else ())

    for job in jobs:
        if job in seen:
            continue
        seen.add(job)
        stack = [(job, parents(job))]  # not by recursion, as a chain may be long
        while stack:
            for parent in stack[-1][1]:
                if type(parent) is Prepared and parent not in seen and (parent in asked or not parent.stored_as):
                    seen.add(parent)
                    stack.append((parent, parents(parent)))
                    break
            else:
                ordered.append(stack.pop()[0])
    links, size = sum([len(job.envelope.after) for job in ordered]), sum([len(job.payload) for job in ordered])
    if len(ordered) > 2 * MAX_JOBS or links > 10 * MAX_JOBS or size > MAX_BYTES:
        raise TooLarge(
            f"A flow takes up to {2 * MAX_JOBS:,} jobs, {10 * MAX_JOBS:,} links and {MAX_BYTES >> 20} MiB at once, "
            "and nothing was stored."
        )
    return ordered


def complete(row: Row, job: Prepared[Any], task: Published | None) -> None:
    """Apply what a worker has published about a task. What cannot be settled here is left to a worker."""
    given, notes = job.envelope.given, None
    if task is not None and "queue" not in given:
        row.queue = task.queue
    if not job.envelope.app.settings.keeps_jobs:  # so no task is unique or ordered
        return
    is_settled = task is not None and row.queue == task.queue and not task.ordered
    if task is not None and task.unique and "unique" not in given:
        notes = read_notes(row.notes)
        try:
            rule = True if task.unique is True else Template("unique", task.unique)
            notes.unique = uniques.record_for(row.name, unique_key(rule, plain_json_values(row.payload), task.defaults))
        except InvalidArguments:  # a worker will fail it for that, and spare the jobs that are sent with it
            is_settled = False
    if not is_settled:
        notes = replace(notes or read_notes(row.notes), unread=True)
        row.lane = INTAKE_LANE
    if notes is not None:
        row.notes = notes.encode()


class Batch:
    """`jobs` holds each of `asked`, and their unstored ancestors. `rows` are theirs, with no parents filled in."""

    def __init__(
        self, app: App, asked: Sequence[Prepared[Any]], jobs: Sequence[Prepared[Any]], rows: list[Row]
    ) -> None:
        self._app, self._jobs = app, jobs
        self._rows = {row.id: row for row in rows}
        self._ids = dict(zip(jobs, self._rows, strict=True))
        self._asked = list(self._rows) if asked is jobs else [self._ids[job] for job in asked]
        self._parents = {
            row.id: [self._id_of(parent) for parent in job.envelope.after]
            for job, row in zip(jobs, rows, strict=True)
            if job.envelope.after
        }
        self._stand_ins: dict[str, str] = {}  # for each duplicate, the job that has its key
        self._chosen: set[str] = set()

    def _id_of(self, parent: Parent) -> str:
        if isinstance(parent, Prepared):
            return self._ids.get(parent) or parent.stored_as
        return parent if isinstance(parent, str) else parent.id

    def choose(self) -> Choosing:
        """Find the duplicates, from the last generation back, since their ancestors are not needed either."""
        self._stand_ins, self._chosen = {}, set()
        holders: dict[str, bytes] = {}
        wave = list(dict.fromkeys(self._asked))
        while wave:
            keys = {id: key for id in wave if (notes := self._rows[id].notes) and (key := read_notes(notes).unique)}
            if wanted := {key: job_id.encode() for job_id, key in reversed(keys.items()) if key not in holders}:
                holders |= wanted | dict((yield wanted))
            self._stand_ins |= {id: holder for id, key in keys.items() if (holder := holders[key].decode()) != id}
            wave = [job_id for job_id in wave if job_id not in self._stand_ins]
            self._chosen.update(wave)
            parents = {*self._parents.get(job_id, ()) for job_id in wave}
            wave = sorted(p for p in parents if p in self._rows and p not in self._chosen and p not in self._stand_ins)

    def _chosen_rows(self) -> tuple[list[Row], list[Row]]:
        """The rows to add, and those of them that have parents."""
        rows = {job_id: row for job_id, row in self._rows.items() if job_id in self._chosen}
        dependants = []
        for job_id, parents in self._parents.items():
            if row := rows.get(job_id):
                after = tuple([self._stand_ins.get(parent, parent) for parent in parents])
                if self._stand_ins and any(parent >= job_id and parent in self._parents for parent in after):
                    raise InvalidArguments(f"{row.name} would wait for itself: a unique key is in its flow twice.")
                options = replace(read_options(row.options), after=after)
                rows[job_id] = replace(row, options=options.encode(), lane=INTAKE_LANE)
                dependants.append(rows[job_id])
        return list(rows.values()), dependants

    # In the store's own transaction.

    def store(self) -> list[Job[Any]]:
        rows, doomed = transact(self._app.store, self._decide)
        for job, job_id in self._ids.items():
            if job_id in self._chosen or job_id in self._stand_ins:
                job.stored_as = self._stand_ins.get(job_id, job_id)
        if doomed:
            with suppress(StokerError):  # a worker would do it too
                stored = self._app.store.get([row.id for row in doomed]).values()
                self._app.jobs.settle(list(stored), admission.link_if_unadmitted)
                rows |= self._app.store.get(list(rows))
        return self._handles(Job, rows)

    def _decide(self, draft: Draft) -> tuple[dict[str, Row], list[Row]]:
        choosing = self.choose()
        with suppress(StopIteration):
            wanted = next(choosing)
            while True:
                wanted = choosing.send(uniques.take(draft, wanted))
        doomed = admission.add(draft, *self._chosen_rows())
        return draft.rows([self._stand_ins.get(job_id, job_id) for job_id in self._asked]), doomed

    # In the caller's transaction, where a worker does the linking after the commit.

    def outside_parents(self) -> list[str]:
        """The parents that must be committed already."""
        parents = [p for job in self._jobs for p in job.envelope.after if not isinstance(p, UncommittedJob)]
        return sorted(set(map(self._id_of, parents)).difference(self._rows))

    def rows_to_commit(self) -> tuple[list[Row], dict[str, bytes]]:
        """With the records that keep retention from taking a parent before its dependant is linked."""
        rows, dependants = self._chosen_rows()
        awaited = {*parents for parents in self._parents.values()}
        for row in rows:
            if row.id in awaited:
                row.notes = replace(read_notes(row.notes), is_awaited=True).encode()
        return rows, {flows.LINKING + row.id: b"1" for row in dependants}

    def check_kept(self, committed: Mapping[str, Row]) -> None:
        """A parent from another call does not know that it is awaited, and may end before its dependant is seen."""
        handles = [p for job in self._jobs for p in job.envelope.after if type(p) is UncommittedJob]
        parents: list[Row | Job[Any]] = [*committed.values(), *handles]
        for parent in parents:
            if self._app.policy(parent.name, parent.queue).keep_completed == Keep.NOTHING:
                raise Unsupported(
                    f"Jobs of {parent.name} are not kept (Keep.NOTHING), so one in your transaction can wait for "
                    "such a job only if it is given in the same call, as after=task.prepare(...)."
                )

    def uncommitted(self, rows: Sequence[Row]) -> list[Job[Any]]:
        return self._handles(UncommittedJob, {row.id: row for row in rows})

    def _handles(self, kind: type[Job[Any]], rows: Mapping[str, Row]) -> list[Job[Any]]:
        app, stand_ins = self._app, self._stand_ins
        return [
            DuplicateJob(app, rows.get(stand_ins[job_id], stand_ins[job_id]))
            if job_id in stand_ins
            else kind(app, rows.get(job_id, job_id))
            for job_id in self._asked
        ]
