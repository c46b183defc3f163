"""The depth and age of the queues. However often it is asked, it takes a fixed share of the store's time."""

import threading
import time
from concurrent.futures import Future

from msgspec import Struct

from stoker.engine.formats import stamp_of
from stoker.engine.records import PAUSED, job_lanes, live_workers
from stoker.forks import start_in_each_process
from stoker.observe.catalogue import OTHER
from stoker.stores.clock import SECOND
from stoker.stores.rows import ACTIVE, BLOCKED, DELAYED, FAILED, MESSAGE_LANE, WAITING, Filter, Order, Row
from stoker.threads import on_thread
lazy from stoker.app import App
lazy from stoker.stores.contract import Store

_STATUSES = {WAITING: "waiting", DELAYED: "delayed", BLOCKED: "blocked", ACTIVE: "active", FAILED: "failed"}
_MOST_UNDECLARED = 100
_REST = 50  # times as long as the reading took
_LONGEST_REST = 60.0
_CANDIDATES = 8


class QueueState(Struct):
    counts: dict[str, int]
    due_since: int = 0  # of the oldest waiting job
    is_paused: bool = False
    workers: int = 0

    def age(self, now: int) -> float:
        return max(now - self.due_since, 0) / SECOND if self.due_since else 0.0


def earliest_waiting(store: Store, queue: str, count: int) -> list[Row]:
    """About this many waiting rows, those that were enqueued first."""

    def first(order: Order, lane: str | None) -> list[Row]:
        return next(filter(None, store.find(Filter([queue], [WAITING], lane=lane), order, first=count)), [])

    found: list[Row] = []
    for lane in (MESSAGE_LANE, *job_lanes(store, queue)):
        # Every store has an index for a lane's order of claims. But among priorities, it would hide jobs that starve.
        front = first(Order("place"), lane)
        back = first(Order("place", descending=True), lane) if front else []
        if len({row.priority for row in front + back}) > 1:
            return first(Order("id"), None)
        found += front
    return sorted(found, key=lambda row: row.id)


def due_since(store: Store, queue: str) -> int:
    """Of the oldest waiting job, or 0. The first may have been put off until a moment ago, so a few are looked at."""
    return min([max(row.run_at, stamp_of(row.id)) for row in earliest_waiting(store, queue, _CANDIDATES)], default=0)


class Backlog:
    def __init__(self, app: App) -> None:
        self._app = app
        self._undeclared: set[str] = set()
        start_in_each_process(self)

    def start_afresh(self) -> None:
        self._lock = threading.Lock()
        self._reading: Future[dict[str, QueueState]] | None = None
        self._store: Store | None = None
        self._good_until = 0.0

    def read(self, timeout: float) -> dict[str, QueueState]:
        """By queue. Raises what the store does, or TimeoutError, and then the reading goes on for the next caller."""
        with self._lock:
            store, reading = self._app.store, self._reading
            if reading is None or store is not self._store or (reading.done() and time.monotonic() > self._good_until):
                self._store, self._good_until = store, 0
                reading = self._reading = on_thread("backlog", lambda: self._measure(store))
        return reading.result(timeout)

    def _measure(self, store: Store) -> dict[str, QueueState]:
        paused = {record.removeprefix(PAUSED) for record in store.scan(PAUSED)}
        workers = live_workers(store)
        began = time.monotonic()  # only now, as connecting is no measure of the work
        states = {queue: _empty() for queue in list(self._app.declared_queues)}
        for tally in store.tally(Filter(statuses=list(_STATUSES)), ["queue", "status"]):
            queue, status = tally.group
            states.setdefault(self._label(queue), _empty()).counts[_STATUSES[status]] += tally.count
        for queue, state in states.items():
            if state.counts["waiting"]:
                state.due_since = due_since(store, queue)
            state.is_paused = queue in paused
            state.workers = sum([queue in worker.queues for worker in workers])
        ended = time.monotonic()
        self._good_until = ended + min((ended - began) * _REST, _LONGEST_REST)
        return states

    def _label(self, queue: str) -> str:
        if queue not in self._app.declared_queues and queue not in self._undeclared:
            if len(self._undeclared) >= _MOST_UNDECLARED:
                return OTHER
            self._undeclared.add(queue)
        return queue


def _empty() -> QueueState:
    return QueueState(dict.fromkeys(_STATUSES.values(), 0))
