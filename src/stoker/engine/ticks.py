"""What the fate of a schedule's job means for the schedule."""

from __future__ import annotations

from collections.abc import Sequence

from stoker.engine.draft import Draft
from stoker.stores.rows import Move


def ended(draft: Draft, endings: Sequence[tuple[str, Move]]) -> None:
    """Each move comes with the name of its job's schedule."""


def revived(draft: Draft, revivals: Sequence[tuple[str, Move]]) -> None:
    """The same, for finished jobs that are retried."""
