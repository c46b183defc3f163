"""The readings that take long in a full store: counts by queue, and failures by kind."""

import time
from collections import Counter, defaultdict

from msgspec import Struct

from stoker.engine.formats import read_notes
from stoker.job import STATUSES
from stoker.observe.backlog import due_since
from stoker.stores.contract import Store
from stoker.stores.rows import FAILED, Filter, Order, Row
from stoker.web.dashboard.foreground import giving_way

_MOST_AGES = 200  # queues, the deepest first
_MOST_FAILURES = 5_000
_LONGEST_GROUPING = 2.0


class Census(Struct):
    taken_at: int
    counts: dict[str, Counter[str]]  # by queue, then by status
    due_since: dict[str, int]  # of each queue's oldest waiting job

    def of(self, queue: str = "") -> Counter[str]:
        """The counts of one queue, or of all."""
        if queue:
            return self.counts.get(queue, Counter())
        totals: Counter[str] = Counter()
        for counts in self.counts.values():
            totals.update(counts)
        return totals


def take_census(store: Store) -> Census:
    now, counts = store.clock.now(), defaultdict[str, Counter[str]](Counter)
    for tally in store.tally(Filter(), ["queue", "status"]):
        queue, status = tally.group
        counts[queue][str(STATUSES[status])] = tally.count
    depths = Counter({queue: count["waiting"] for queue, count in counts.items() if count["waiting"]})
    deepest = giving_way(depths.most_common(_MOST_AGES))
    ages = {queue: since for queue, _ in deepest if (since := due_since(store, queue))}
    return Census(now, dict(counts), ages)


class FailureGroup(Struct):
    task: str
    error: str
    latest: Row
    first_at: int = 0
    count: int = 0


class Failures(Struct):
    groups: list[FailureGroup]  # the largest first
    looked_at: int
    is_whole: bool


def last_error_type(row: Row) -> str:
    errors = read_notes(row.notes).errors
    return errors[-1].type if errors else ""


def group_failures(store: Store) -> Failures:
    groups: dict[tuple[str, str], FailureGroup] = {}
    deadline, looked_at, is_whole = time.monotonic() + _LONGEST_GROUPING, 0, True
    for rows in giving_way(store.find(Filter(statuses=[FAILED]), Order("finished_at", descending=True), first=250)):
        room = _MOST_FAILURES - looked_at if not looked_at or time.monotonic() < deadline else 0
        for row in rows[:room]:
            key = row.name, last_error_type(row)
            group = groups.get(key) or groups.setdefault(key, FailureGroup(*key, row))
            group.first_at, group.count, looked_at = row.finished_at, group.count + 1, looked_at + 1
        if len(rows) > room:
            is_whole = False
            break
    return Failures(sorted(groups.values(), key=lambda group: -group.count), looked_at, is_whole)
