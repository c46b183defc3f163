"""A forked child has none of its parent's threads, and may have inherited a lock that one of them held."""

import os
import weakref
from typing import Protocol


class Forkable(Protocol):
    def start_afresh(self) -> None: ...


_parts: weakref.WeakSet[Forkable] = weakref.WeakSet()


def start_in_each_process(part: Forkable) -> None:
    """Call `start_afresh` now, and again in every forked child."""
    part.start_afresh()
    _parts.add(part)


def _after_fork() -> None:
    for part in list(_parts):
        part.start_afresh()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
