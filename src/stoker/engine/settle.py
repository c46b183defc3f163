"""The one routine through which moves are stored together with all that must change beside them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from stoker.engine import permits
from stoker.stores.contract import Store
from stoker.stores.rows import Move, Row, Step


def settle(store: Store, moves: Sequence[Move]) -> list[Move]:
    """Store the moves that are not stale, and return them as they were applied."""
    applied: list[Move] = []
    while moves:
        by_record: dict[str, list[Move]] = {}
        for move in moves:
            by_record.setdefault(permits.record_touched_by(move), []).append(move)
        alone = by_record.pop("", [])
        stored = store.read(list(by_record)) if by_record else {}
        steps = [permits.step_for(record, stored.get(record), group) for record, group in by_record.items()]
        steps += [Step(moves=[move]) for move in alone]
        done = store.change(steps)
        applied += [move for step, is_done in zip(steps, done, strict=True) if is_done for move in step.moves]

        # A record changed under us, or one stale move held up its group: try again without the stale.
        again = [
            move for group, is_done in zip(by_record.values(), done, strict=False) if not is_done for move in group
        ]
        current = store.get([move.old.id for move in again]) if again else {}
        moves = [move for move in again if move.old.id in current and current[move.old.id].token == move.old.token]
    return applied


def decide_and_settle(store: Store, rows: Sequence[Row], decide: Callable[[Row, int], Move | None]) -> list[Move]:
    """Move each row as `decide` says. A row that changes meanwhile is read and decided again."""
    applied: list[Move] = []
    while rows:
        now = store.clock.now()
        moves = [move for row in rows if (move := decide(row, now)) is not None]
        done = settle(store, moves)
        applied += done
        missed = {move.old.id for move in moves} - {move.old.id for move in done}
        rows = list(store.get(list(missed)).values()) if missed else []
    return applied
