"""Counting without reading the jobs. A scan of a million takes a second until they have been vacuumed."""

import secrets
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from stoker.stores.rows import WAITING, Filter, GroupField, Row, Tally

ROWS_BETWEEN_FOLDS = 2_000


def can_tally(where: Filter, by: Sequence[GroupField]) -> bool:
    return (where.names, where.id_from, where.id_below) == (None, None, None) and {*by} <= {"queue", "lane", "status"}


def tally(counts: Iterable[tuple[str, str, int, int, int]], where: Filter, by: Sequence[GroupField]) -> list[Tally]:
    """`counts` are the rows of the SQL function `tally`, which has applied the filter's queues."""
    where = Filter(statuses=where.statuses, messages=where.messages, lane=where.lane)
    groups = Counter[tuple[object, ...]]()
    for queue, lane, stored_as, jobs, due in counts:
        for status, count in ((stored_as, jobs - due), (WAITING, due)):
            if count and where.matches(sample := Row("", queue, "", b"", status=status, lane=lane)):
                groups[tuple([getattr(sample, field) for field in by])] += count
    return [Tally(group, count) for group, count in groups.items()]


class Folding:
    """Every write lengthens the table of counts, so the writers take turns to sum it up."""

    def __init__(self, fold: Callable[[], object]) -> None:
        self._fold = fold
        self._rows = secrets.randbelow(ROWS_BETWEEN_FOLDS)  # or writers that each end before their turn never would
        self._not_before = 0.0

    def is_due(self, rows: int) -> bool:
        """Call with the number of rows that were just written."""
        self._rows += rows
        return self._rows >= ROWS_BETWEEN_FOLDS and time.monotonic() >= self._not_before

    def fold(self) -> None:
        self._rows, began = 0, time.monotonic()
        self._not_before = began + 1
        self._fold()
        self._not_before += 10 * (time.monotonic() - began)
