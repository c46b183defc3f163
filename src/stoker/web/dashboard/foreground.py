"""Pages come first: long readings pause between their steps while one is being drawn, as they share a processor."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from typing import Any

_LONGEST_PAUSE = 0.05  # so that a reading still ends while pages keep coming

_changed = threading.Condition()
_drawing = 0


@contextmanager
def _counted_as(step: int) -> Iterator[None]:
    def count(step: int) -> None:
        global _drawing
        with _changed:
            _drawing += step
            _changed.notify_all()

    count(step)
    try:
        yield
    finally:
        count(-step)


def draw[T](page: Callable[..., T], *arguments: Any) -> T:
    with _counted_as(1):
        return page(*arguments)


def wait_for(work: Future[Any], patience: float) -> bool:
    """Within `draw`: let the readings go on, and say whether this one has ended."""
    with _counted_as(-1):
        return bool(wait([work], patience).done)


def giving_way[T](steps: Iterable[T]) -> Iterator[T]:
    for step in steps:
        yield step
        with _changed:
            _changed.wait_for(lambda: _drawing <= 0, _LONGEST_PAUSE)
