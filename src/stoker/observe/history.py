"""How many runs ended on each queue, and when. The counts are stored apart from the jobs, so they outlast pruning.

    history:WIDTH:START     {queue: [completed, retried, failed]} for the WIDTH seconds from START

Whoever stores an outcome counts it in memory, and adds its counts to these records every couple of seconds.
"""

import atexit
import threading
import time
from collections import Counter
from collections.abc import Collection, Mapping
from concurrent.futures import wait
from contextlib import suppress
from typing import NamedTuple
from weakref import WeakSet

from msgspec import field

from stoker.engine.draft import Draft, Record, decode_record, transact
from stoker.errors import StokerError
from stoker.events import event_of
from stoker.forks import start_in_each_process
from stoker.observe.catalogue import OTHER
from stoker.stores.clock import SECOND
from stoker.stores.rows import COMPLETED, Move
from stoker.threads import on_thread, start_thread
lazy from stoker.app import App
lazy from stoker.stores.contract import Store

HISTORY = "history:"
OUTCOMES = ("completed", "retrying", "failed")

_MOST_QUEUES = 500  # in one record
_SAVE_EVERY, _LONGEST_REST = 2.0, 20.0
_REST = 50  # times as long as saving took, so that a crowd of workers backs off
_TIME_TO_FINISH = 2.0

Counts = Mapping[tuple[int, str, str], int]  # by second, queue and outcome


class Span(NamedTuple):
    width: int  # of a bucket, in seconds
    buckets: int

    def start_of(self, second: int) -> int:
        return second - second % self.width

    def starts(self, now: int) -> range:
        """Of its buckets, up to the one that is still filling."""
        last = self.start_of(now // SECOND)
        return range(last - (self.buckets - 1) * self.width, last + 1, self.width)

    def key(self, start: int) -> str:
        return f"{HISTORY}{self.width}:{start}"


HOUR, DAY = SPANS = Span(60, 60), Span(1800, 48)


class Bucket(Record):
    queues: dict[str, tuple[int, int, int]] = field(default_factory=dict)

    def add(self, queue: str, outcome: str, count: int) -> None:
        if queue not in self.queues and len(self.queues) >= _MOST_QUEUES:
            queue = OTHER
        totals = list(self.queues.get(queue, (0, 0, 0)))
        totals[OUTCOMES.index(outcome)] += count
        self.queues[queue] = totals[0], totals[1], totals[2]

    def close(self, draft: Draft, key: str) -> int:
        width, start = map(int, key.removeprefix(HISTORY).split(":"))
        span = HOUR if width == HOUR.width else DAY
        return (start + (span.buckets + 1) * width) * SECOND


def read(store: Store, span: Span) -> dict[int, Bucket]:
    """Every bucket of the span by its start, the oldest first."""
    keys = {start: span.key(start) for start in span.starts(store.clock.now())}
    found = store.read(list(keys.values()))
    return {start: decode_record(Bucket, found.get(key)) for start, key in keys.items()}


def add(store: Store, counts: Counts) -> None:
    def decide(draft: Draft) -> None:
        additions = [
            (span.key(start), queue, outcome, count)
            for (second, queue, outcome), count in counts.items()
            for span in SPANS
            if (start := span.start_of(second)) >= span.starts(draft.now)[0]
        ]
        draft.load([key for key, *_ in additions])
        for key, queue, outcome, count in additions:
            draft.record(key, Bucket).add(queue, outcome, count)

    transact(store, decide)


class History:
    """This process's counts that are not yet stored. Safe from any thread. It has a thread only while there are any."""

    def __init__(self, app: App) -> None:
        self._app = app
        start_in_each_process(self)
        _histories.add(self)

    def start_afresh(self) -> None:
        self._lock, self._saving = threading.Lock(), threading.Lock()
        self._unsaved: Counter[tuple[int, str, str]] = Counter()
        self._has_saver = False

    def count(self, stored: Collection[Move]) -> None:
        if not stored or not self._app.settings.keeps_records:
            return
        completed = [move.new.queue for move in stored if move.new.status == COMPLETED]
        others = [move for move in stored if move.new.status != COMPLETED] if len(completed) < len(stored) else []
        troubled = [(move.new.queue, event) for move in others if (event := event_of(move)) and event in OUTCOMES]
        if not (completed or troubled):
            return
        minute = HOUR.start_of(self._app.store.clock.estimate() // SECOND)
        with self._lock:
            for queue, count in Counter(completed).items():
                self._unsaved[minute, queue, "completed"] += count
            for queue, event in troubled:
                self._unsaved[minute, queue, event] += 1
            if not self._has_saver:
                with suppress(RuntimeError):  # the interpreter is shutting down
                    start_thread("history", self._keep_saving)
                    self._has_saver = True

    def _keep_saving(self) -> None:
        took = 0.0
        while True:
            time.sleep(min(max(_SAVE_EVERY, took * _REST), _LONGEST_REST))
            with self._lock:
                if not self._unsaved:
                    self._has_saver = False
                    return
            began = time.monotonic()
            self._save(or_keep=True)
            took = time.monotonic() - began

    def _save(self, *, or_keep: bool) -> None:
        with self._saving:
            with self._lock:
                counts, self._unsaved = self._unsaved, Counter()
            try:
                if counts:
                    add(self._app.store, counts)
            except StokerError:
                with self._lock:
                    self._unsaved.update(counts if or_keep else ())

    def finish(self) -> None:
        """Store what is left. A chart is not worth a long wait for a store that is down."""
        if self._unsaved or self._saving.locked():
            try:
                wait([on_thread("history", lambda: self._save(or_keep=False))], _TIME_TO_FINISH)
            except RuntimeError:  # no thread can start at exit
                self._save(or_keep=False)


_histories: WeakSet[History] = WeakSet()


@atexit.register
def _finish_all() -> None:
    for history in list(_histories):
        history.finish()
