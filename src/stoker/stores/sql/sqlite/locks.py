"""Waiting for the write lock, and holding no lock across a fork."""

import os
import sqlite3
import time
import weakref
from collections.abc import Callable

from stoker.stores.pool import Pool, Seat
from stoker.stores.sql.sqlite.session import SqliteSession


def code_of(error: sqlite3.Error) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def when_unlocked[T](seat: Seat[SqliteSession], work: Callable[..., T], *args: object) -> T:
    pause = 0.0001
    while True:
        try:
            return work(*args)
        except sqlite3.OperationalError as error:
            if code_of(error) != sqlite3.SQLITE_BUSY or seat.time_left() < 0.01:
                raise
        time.sleep(pause)
        pause = min(pause * 1.2, 0.002)


def begin(session: SqliteSession, seat: Seat[SqliteSession]) -> None:
    when_unlocked(seat, session.run_plain, "BEGIN IMMEDIATE", ())


def transaction[T](session: SqliteSession, seat: Seat[SqliteSession], work: Callable[[SqliteSession], T]) -> T:
    begin(session, seat)
    answer = work(session)
    session.connection.commit()
    return answer


# SQLite remembers its locks per process, and a forked child inherits that memory but not the locks.
# It could then write to a log that its parent deletes. So no connection of these pools stays open across a fork.
# Each has the time for which a fork waits for its calls.
closed_at_forks = weakref.WeakKeyDictionary[Pool[SqliteSession], float]()
_taken_for_fork: list[tuple[Pool[SqliteSession], list[Seat[SqliteSession]]]] = []


def _before_fork() -> None:
    for pool, patience in list(closed_at_forks.items()):
        _taken_for_fork.append((pool, pool.take_all(wait=patience)))


def _after_fork_in_parent() -> None:
    while _taken_for_fork:
        pool, seats = _taken_for_fork.pop()
        pool.give_back(seats)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_taken_for_fork.clear
    )
