"""Every way that a job's row can change. These only decide; `settle` and `exchange` store."""

import os
import random
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from stoker.checks import as_datetime
from stoker.engine.formats import LEASE_HOLDER, MAX_ERRORS, Notes, RunError, describe_error, read_notes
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
    INTAKE_LANE,
    MAIN_LANE,
    MESSAGE_LANE,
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


class Unstarted(Move):
    """Gives back a claim whose run certainly never began."""


_dice = random.Random()  # our own, which no task can seed
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_dice.seed)


def fresh_token() -> int:
    return _dice.getrandbits(52) | 1


def ends(move: Move) -> bool:
    return move.old.status < COMPLETED and (move.drop or move.new.status >= COMPLETED)


def revives(move: Move) -> bool:
    return move.old.status >= COMPLETED > move.new.status and not move.drop


def home_lane(row: Row) -> str:
    return MESSAGE_LANE if row.lane == MESSAGE_LANE else MAIN_LANE


def _move(row: Row, notes: Notes, lane: str, parked_on: str = "", **changes: Any) -> Move:
    new = replace(row, notes=notes.encode(), token=fresh_token(), worker="", parked_on=parked_on, lane=lane, **changes)
    return Move(row, new)


def _note_error(notes: Notes, error: RunError, now: int) -> None:
    notes.errors = (*notes.errors, replace(error, at=as_datetime(now)))[-MAX_ERRORS:]


def _end(row: Row, notes: Notes, status: int, now: int, **changes: Any) -> Move:
    if notes.cancel:
        status, changes["result"] = CANCELLED, b""
    return _move(row, notes.for_life(), home_lane(row), status=status, finished_at=now, **changes)


def _queue_again(row: Row, notes: Notes, now: int, delay: float = 0, **changes: Any) -> Move:
    if notes.cancel:
        return _end(row, notes, CANCELLED, now, **changes)
    if delay:
        changes.update(status=DELAYED, run_at=now + round(delay * SECOND))
    is_unadmitted = notes.unread or row.lane == INTAKE_LANE or (notes.line and not notes.turn)
    lane = INTAKE_LANE if is_unadmitted else home_lane(row)
    return _move(row, notes.between_runs(), lane, **{"status": WAITING, "progress": 0, **changes})


# What becomes of an active job.


def completed(row: Row, result: bytes, started_at: int, now: int, token: int) -> Move:
    new = replace(row, status=COMPLETED, token=token, worker="", started_at=started_at, finished_at=now, result=result)
    if row.notes or row.lane:
        notes = read_notes(row.notes)
        if notes.cancel:
            return stopped(row, now, started_at=started_at)
        new.notes, new.lane = notes.for_life().encode(), home_lane(row)
    return Move(row, new)


def judged(row: Row, verdict: Verdict, started_at: int, now: int, *, crashed: bool = False) -> Move:
    notes = read_notes(row.notes)
    notes.suspect, notes.attempts = crashed, verdict.attempts
    if verdict.error is not None:
        _note_error(notes, verdict.error, now)
    if verdict.retry_in is None:
        return _end(row, notes, FAILED, now, started_at=started_at)
    attempt = row.attempt - (verdict.error is None)
    return _queue_again(row, notes, now, verdict.retry_in, started_at=started_at, attempt=attempt)


def failed_outright(row: Row, error: Exception, now: int) -> Move:
    verdict = Verdict(describe_error(error), None, read_notes(row.notes).attempts)
    return judged(row, verdict, row.started_at, now)


def handed_back(row: Row, now: int, delay: float = 0) -> Move:
    """It never started."""
    notes = read_notes(row.notes)
    notes.lapses += bool(notes.stamps)
    return Unstarted(row, _queue_again(row, notes, now, delay, attempt=row.attempt - 1, started_at=0).new)


def set_aside(row: Row, lane: str, now: int) -> Move:
    """For a job that was just claimed, or is in the intake lane."""
    status = DELAYED if row.run_at > now else WAITING
    attempt = row.attempt - (row.status == ACTIVE)
    return _move(row, read_notes(row.notes), lane, status=status, attempt=attempt, started_at=0)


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
        losses = "deliveries" if row.worker.startswith(LEASE_HOLDER) else "workers"
        return failed_outright(row, ProcessDied(f"{cause}, and that makes {MAX_LOSSES} lost {losses}."), now)
    return _queue_again(row, notes, now, attempt=row.attempt - 1, started_at=0)


def annotated(row: Row, notes: Notes) -> Move:
    """It stays where it is, and with its worker."""
    return Move(row, replace(row, notes=notes.encode(), token=fresh_token()))


def parked(row: Row, notes: Notes, tag: str) -> Move:
    return _move(row, notes, home_lane(row), tag, status=BLOCKED, attempt=row.attempt - 1, started_at=0)


def put_off(row: Row, notes: Notes, until: int) -> Move:
    return _move(row, notes, home_lane(row), status=DELAYED, run_at=until, attempt=row.attempt - 1, started_at=0)


def stopped(row: Row, now: int, **changes: Any) -> Move:
    """It was cancelled, and is not running."""
    return _end(row, read_notes(row.notes), CANCELLED, now, **changes)


def rebased(move: Move, row: Row) -> Move:
    """The same outcome, for a job that was annotated since it was claimed, as when another has come to wait for it."""
    notes = replace(read_notes(move.new.notes), is_awaited=read_notes(row.notes).is_awaited)
    return replace(move, old=row, new=replace(move.new, notes=notes.encode()))


# What becomes of a job that has not been claimed.


def placed(row: Row, notes: Notes, lane: str, now: int, parked_on: str = "") -> Move:
    status = BLOCKED if parked_on else DELAYED if row.run_at > now else WAITING
    return _move(row, notes, lane, parked_on, status=status)


def turned_away(row: Row, status: int, error: Exception, now: int, *, doomed: bool = False) -> Move:
    """It ends without a run."""
    notes = read_notes(row.notes).for_life()
    _note_error(notes, describe_error(error), now)
    notes.doomed = doomed
    return _move(row, notes, home_lane(row), status=status, finished_at=now)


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
    return afresh(row, now, now) if row.status in FINISHED else hastened(row, now)


def hastened(row: Row, now: int) -> Move | None:
    return _queue_again(row, read_notes(row.notes), now, run_at=now) if row.status == DELAYED else None


def afresh(row: Row, now: int, run_at: int) -> Move:
    notes = read_notes(row.notes)
    return _queue_again(row, notes, now, run_at=run_at, attempt=0, started_at=0, finished_at=0, result=b"")


def deleted(row: Row, now: int) -> Move:
    return Move(row, row, drop=True)
