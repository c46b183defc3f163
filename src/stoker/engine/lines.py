"""Ordered keys. Each job takes a number, and is parked until the jobs before it have ended.

    line:KEY      the last number given out, and the one whose turn it is
    line:KEY:N    the other end of a gap that starts or stops at N; a gap is a run of numbers that ended out of turn

A gap always follows an unfinished job, and goes when that job ends. So a line has fewer gaps than jobs, and an ending
touches only the two beside it. A waiting job is parked on line:KEY:N too, with its own number.
"""

from collections.abc import Sequence

from stoker.engine.draft import Draft, Record
from stoker.engine.formats import Notes, hashed

LINES = "line:"


def record_for(queue: str, key: str) -> str:
    return hashed(LINES, queue, key)


class Line(Record):
    issued: int = 0
    serving: int = 1
    skipped: int = 0  # how many numbers lie in its gaps

    def close(self, draft: Draft, key: str) -> int | None:
        return 0 if self.serving <= self.issued else None


def join(draft: Draft, notes: Notes) -> str:
    """Note the job's number. Returns the tag to park it on, or "" if it is first."""
    line = draft.record(notes.line, Line)
    notes.turn = line.issued = line.issued + 1
    return "" if notes.turn == line.serving else f"{notes.line}:{notes.turn}"


def leave(draft: Draft, ended: Sequence[Notes]) -> None:
    draft.load([notes.line for notes in ended])
    leaving = [(notes.line, notes.turn, draft.record(notes.line, Line)) for notes in ended]
    near_gaps = [(name, turn) for name, turn, line in leaving if line.skipped or turn != line.serving]
    draft.load([f"{name}:{turn + side}" for name, turn in near_gaps for side in (-1, 1)])
    # Last first, so that no job is let go that ends in this same step.
    for name, turn, line in sorted(leaving, key=lambda each: -each[1]) if near_gaps else leaving:
        last = (line.skipped and _take_gap(draft, name, turn + 1)) or turn
        if turn == line.serving:
            line.serving, line.skipped = last + 1, line.skipped - (last - turn)
            if line.serving <= line.issued:
                draft.release(f"{name}:{line.serving}")
        else:
            first = _take_gap(draft, name, turn - 1) or turn
            line.skipped += 1
            draft.write(f"{name}:{first}", b"%d" % last)
            draft.write(f"{name}:{last}", b"%d" % first)


def _take_gap(draft: Draft, name: str, end: int) -> int:
    """Remove the gap that has this end, and return its other end; or 0 if there is none."""
    if other := int(draft.read(f"{name}:{end}") or 0):
        draft.write(f"{name}:{end}", None)
        draft.write(f"{name}:{other}", None)
    return other
