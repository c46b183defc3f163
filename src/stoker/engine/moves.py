"""Every way that a job's row can change. These only decide; `settle` and `exchange` store."""

from __future__ import annotations

import secrets
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from stoker.checks import as_datetime
from stoker.engine.formats import MAX_ERRORS, Notes, RunError, describe_error, read_notes
from stoker.errors import ProcessDied
from stoker.stores.clock import SECOND
from stoker.stores.rows import (
    ACTIVE,
    BLOCKED,
    CANCELLED,
    COMPLETED,
    DELAYED,
    FAILED,
    FINISHED,
    MAIN_LANE,
    WAITING,
    Move,
    Row,
)

MAX_LOSSES = 10


class Verdict(Struct):
    """What follows a run that did not succeed."""

    error: RunError | None  # None: the task asked for a retry, which spends no attempt
    retry_in: float | None  # None: the job has failed for good
    attempts: int = 0


def fresh_token() -> int:
    return secrets.randbits(52) | 1


def _move(row: Row, notes: Notes, **changes: Any) -> Move:
    fields = {"token": fresh_token(), "worker": "", "parked_on": "", "lane": MAIN_LANE, **changes}
    return Move(row, replace(row, notes=notes.encode(), **fields))


def _end(row: Row, notes: Notes, status: int, now: int, **changes: Any) -> Move:
    if notes.cancel:
        status, changes["result"] = CANCELLED, b""
    return _move(row, Notes(notes.errors, notes.attempts), status=status, finished_at=now, **changes)


def _queue_again(row: Row, notes: Notes, now: int, delay: float = 0, **changes: Any) -> Move:
    if notes.cancel:
        return _end(row, notes, CANCELLED, now, **changes)
    if delay:
        changes.update(status=DELAYED, run_at=now + round(delay * SECOND))
    return _move(row, replace(notes, once=False), **{"status": WAITING, "progress": 0, **changes})


# What becomes of an active job.


def completed(row: Row, result: bytes, started_at: int, now: int, token: int) -> Move:
    if row.notes or row.lane:
        return _end(row, read_notes(row.notes), COMPLETED, now, started_at=started_at, result=result)
    new = replace(row, status=COMPLETED, token=token, worker="", started_at=started_at, finished_at=now, result=result)
    return Move(row, new)


def judged(row: Row, verdict: Verdict, started_at: int, now: int, *, crashed: bool = False) -> Move:
    notes = read_notes(row.notes)
    notes.suspect, notes.attempts = crashed, verdict.attempts
    if verdict.error is not None:
        notes.errors = [*notes.errors, replace(verdict.error, at=as_datetime(now))][-MAX_ERRORS:]
    if verdict.retry_in is None:
        return _end(row, notes, FAILED, now, started_at=started_at)
    attempt = row.attempt - (verdict.error is None)
    return _queue_again(row, notes, now, verdict.retry_in, started_at=started_at, attempt=attempt)


def failed_outright(row: Row, error: Exception, now: int) -> Move:
    verdict = Verdict(describe_error(error), None, read_notes(row.notes).attempts)
    return judged(row, verdict, row.started_at, now)


def handed_back(row: Row, now: int, delay: float = 0, lane: str = MAIN_LANE) -> Move:
    """It never started."""
    notes = read_notes(row.notes)
    return _queue_again(row, notes, now, delay, attempt=row.attempt - 1, started_at=0, lane=lane)


def interrupted(row: Row, now: int, cause: str, *, suspect: bool = False, lost: bool = False) -> Move:
    """Its run may have begun and was cut short, through no known fault of its own."""
    notes = read_notes(row.notes)
    notes.suspect |= suspect
    notes.losses += lost
    if notes.cancel:
        return _end(row, notes, CANCELLED, now)
    if notes.once:
        return failed_outright(row, ProcessDied(f'{cause}, and on_crash="fail" forbids a second run.'), now)
    if notes.losses >= MAX_LOSSES:
        return failed_outright(row, ProcessDied(f"{cause}, and that makes {MAX_LOSSES} lost workers."), now)
    return _queue_again(row, notes, now, attempt=row.attempt - 1, started_at=0)


def annotated(row: Row, notes: Notes) -> Move:
    """It stays with its worker."""
    return _move(row, notes, worker=row.worker, lane=row.lane)


def parked(row: Row, permit: str) -> Move:
    notes = replace(read_notes(row.notes), permit=permit)
    return _move(row, notes, status=BLOCKED, parked_on=permit, attempt=row.attempt - 1, started_at=0)


def stopped(row: Row, now: int, **changes: Any) -> Move:
    """It was cancelled, and is not running."""
    return _end(row, read_notes(row.notes), CANCELLED, now, **changes)


# What a user can ask for. None means that there is nothing to do.


def cancelled(row: Row, now: int) -> Move | None:
    if row.status in FINISHED:
        return None
    if row.status != ACTIVE:
        return stopped(row, now)
    # Only its worker knows when the code has stopped. The new token makes it look at the notes.
    notes = read_notes(row.notes)
    return None if notes.cancel else annotated(row, replace(notes, cancel=True))


def retried(row: Row, now: int) -> Move | None:
    notes = read_notes(row.notes)
    if row.status == DELAYED:
        return _queue_again(row, notes, now, run_at=now)
    if row.status not in FINISHED:
        return None
    return _queue_again(row, notes, now, run_at=now, attempt=0, started_at=0, finished_at=0, result=b"")


def deleted(row: Row, now: int) -> Move:
    return Move(row, row, drop=True)
