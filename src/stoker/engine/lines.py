"""Ordered keys. Each job takes a number, and is parked until the jobs before it have ended."""

from __future__ import annotations

import bisect

from msgspec import field

from stoker.engine.draft import Draft, Record
from stoker.engine.formats import Notes, hashed

LINES = "line:"


def record_for(queue: str, key: str) -> str:
    return hashed(LINES, queue, key)


class Line(Record):
    issued: int = 0
    serving: int = 1
    gaps: list[tuple[int, int]] = field(default_factory=list)  # runs of numbers that ended out of turn, first and last

    def strike(self, turn: int) -> None:
        gaps = self.gaps
        at = bisect.bisect(gaps, (turn, turn))
        first = last = turn
        if at < len(gaps) and gaps[at][0] == turn + 1:
            last = gaps.pop(at)[1]
        if at and gaps[at - 1][1] == turn - 1:
            at -= 1
            first = gaps.pop(at)[0]
        if first == self.serving:
            self.serving = last + 1
        else:
            gaps.insert(at, (first, last))

    def close(self, draft: Draft, key: str) -> int | None:
        return 0 if self.serving <= self.issued else None


def join(draft: Draft, notes: Notes) -> str:
    """Note the job's number. Returns the tag to park it on, or "" if it is first."""
    line = draft.record(notes.line, Line)
    notes.turn = line.issued = line.issued + 1
    return "" if notes.turn == line.serving else f"{notes.line}:{notes.turn}"


def leave(draft: Draft, notes: Notes) -> None:
    line = draft.record(notes.line, Line)
    was_first = notes.turn == line.serving
    line.strike(notes.turn)
    if was_first and line.serving <= line.issued:
        draft.release(f"{notes.line}:{line.serving}")
