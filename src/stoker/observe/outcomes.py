"""Job metrics. The supervisor counts them a batch at a time, so they outlive the processes that ran the jobs."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from stoker.engine.formats import read_notes, read_options
from stoker.errors import InvalidArguments
from stoker.events import event_of
from stoker.observe.catalogue import DEATHS, JOBS, OTHER, RUN_TIME, SCHEDULE_LAG, WAIT_TIME
from stoker.observe.registry import Labels
from stoker.stores.clock import SECOND
from stoker.stores.rows import ACTIVE, COMPLETED, Move, Row
lazy from stoker.app import App

_OUTCOMES = ("completed", "retrying", "failed", "cancelled")


class Outcomes:
    def __init__(self, app: App, queues: Sequence[str]) -> None:
        self._app, self._registry = app, app.metrics.registry
        self._queues = {*queues, *app.declared_queues}
        self._registry.declare(DEATHS)
        for task in app.tasks:
            if (queue := app.policy(task).queue) in queues:
                for outcome in _OUTCOMES:
                    self._registry.declare(JOBS, (*self._labels(queue, task), ("outcome", outcome)))

    def _labels(self, queue: str, task: str) -> Labels:
        # A worker also ends jobs that it does not know, such as those that waited for one that failed.
        queue, task = queue if queue in self._queues else OTHER, task if task in self._app.tasks else OTHER
        return ("queue", queue), ("task", task)

    def count(self, stored: Sequence[Move]) -> None:
        completed: defaultdict[tuple[str, str], list[Row]] = defaultdict(list)
        for move in stored:
            row = move.new
            if row.status == COMPLETED:
                completed[row.queue, row.name].append(row)
            elif outcome := event_of(move):
                self._count_other(move, outcome)
        registry = self._registry
        for (queue, task), rows in completed.items():
            labels = self._labels(queue, task)
            registry.record(JOBS, (*labels, ("outcome", "completed")), len(rows))
            registry.record_many(RUN_TIME, labels, [row.finished_at - row.started_at for row in rows], SECOND)
            registry.record_many(WAIT_TIME, labels, [row.started_at - row.run_at for row in rows], SECOND)
            for row in [row for row in rows if row.options]:
                self._note_lag(row, row.started_at, labels)

    def _count_other(self, move: Move, outcome: str) -> None:
        row, labels = move.new, self._labels(move.new.queue, move.new.name)
        self._registry.record(JOBS, (*labels, ("outcome", outcome)), 1)
        if move.old.status == ACTIVE and row.started_at:
            self._registry.record(RUN_TIME, labels, max(self._end_of_run(row) - row.started_at, 0) / SECOND)
            self._registry.record(WAIT_TIME, labels, max(row.started_at - move.old.run_at, 0) / SECOND)
            self._note_lag(move.old, row.started_at, labels)

    def _end_of_run(self, row: Row) -> int:
        if row.finished_at:
            return row.finished_at
        errors = read_notes(row.notes).errors
        failed_at = round(errors[-1].at.timestamp() * SECOND) if errors else 0
        return failed_at if failed_at >= row.started_at else self._app.store.clock.estimate()  # it asked for a retry

    def _note_lag(self, row: Row, started_at: int, labels: Labels) -> None:
        if row.attempt == 1 and b"scheduled_for" in row.options:
            with suppress(InvalidArguments):
                if tick := read_options(row.options).scheduled_for:
                    self._registry.record(SCHEDULE_LAG, labels, max(started_at - tick, 0) / SECOND)
