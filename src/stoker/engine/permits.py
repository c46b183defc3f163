"""Per-key limits, built on records and parking alone.

A key's record lists the jobs that hold its permits and counts those parked behind them. Taking,
parking and freeing all compare and set that one record, so no wake-up can be missed. A permit has
no timer: it is freed by whatever move takes its job out of the active state.
"""

from __future__ import annotations

import hashlib
from collections.abc import Sequence

import msgspec
from msgspec import Struct

from stoker.engine import moves
from stoker.engine.formats import read_notes
from stoker.stores.rows import ACTIVE, BLOCKED, Move, Release, Step, Write


class Request(Move, kw_only=True):
    """A move that keeps a claimed job active if its key has a permit free. Otherwise the job is parked."""

    permit: str
    limit: int


class _Permits(Struct):
    limit: int = 1
    holders: list[str] = []
    parked: int = 0


_decode = msgspec.json.Decoder(_Permits).decode


def record_for(queue: str, key: str) -> str:
    return "permits:" + hashlib.blake2b(f"{queue}\t{key}".encode(), digest_size=16).hexdigest()


def record_touched_by(move: Move) -> str:
    """The record that must change along with this move, or ""."""
    if isinstance(move, Request):
        return move.permit
    if not move.old.notes or (move.new.status == ACTIVE and not move.drop):
        return ""
    return read_notes(move.old.notes).permit


def step_for(record: str, stored: bytes | None, wanted: Sequence[Move]) -> Step:
    permits = _decode(stored) if stored else _Permits()
    holders = dict.fromkeys(permits.holders)
    decided = []
    for move in wanted:
        job_id = move.old.id
        if not isinstance(move, Request):
            holders.pop(job_id, None)
            permits.parked -= move.old.status == BLOCKED
        elif job_id in holders or len(holders) < move.limit:
            permits.limit, holders[job_id] = move.limit, None
        else:
            permits.limit, move = move.limit, moves.parked(move.old, record)
            permits.parked += 1
        decided.append(move)

    # A released job may be cancelled before it takes the permit. Its own ending then comes through
    # here too and releases the next, so those behind it are never stranded.
    released = max(min(permits.parked, permits.limit - len(holders)), 0)
    permits.holders, permits.parked = list(holders), permits.parked - released
    value = msgspec.json.encode(permits) if holders or permits.parked > 0 else None
    return Step(
        expect={record: stored},
        writes=[Write(record, value)],
        moves=decided,
        releases=[Release(record, released, moves.fresh_token())] if released else (),
    )
