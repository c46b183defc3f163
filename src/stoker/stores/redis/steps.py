"""The request for `lua/change.lua`: the parts of all steps in shared lists, each naming its step from 1."""

from collections.abc import Sequence
from typing import Any

from stoker.stores.redis import batches, layout
from stoker.stores.redis.batches import Blobs
from stoker.stores.rows import DELAYED, Step


def request_for(steps: Sequence[Step], now: int, blobs: Blobs) -> dict[str, Any]:
    numbered = list(enumerate(steps, 1))
    expected = [(key, value, n) for n, step in numbered for key, value in step.expect.items()]
    written = {write.key: (write, n) for n, step in numbered for write in step.writes}
    records = [None if w.value is None else layout.pack_record(w.value, w.expires_at) for w, _ in written.values()]
    moves = batches.of_moves([*step.moves for step in steps], blobs)
    return {
        "steps": len(steps),
        "batches": moves + batches.of_adds([*step.adds for step in steps], blobs),
        "moved": {move.old.id: n for n, step in numbered for move in step.moves},
        "added": {row.id: n for n, step in numbered for row in step.adds},
        "expected": {
            "keys": [key for key, _, _ in expected],
            "values": _put_each([value for _, value, _ in expected], blobs),
            "steps": [n for _, _, n in expected],
        },
        "written": {
            "keys": list(written),
            "values": _put_each(records, blobs),
            "expiries": [str(write.expires_at) for write, _ in written.values()],
            "steps": [n for _, n in written.values()],
        },
        "releases": [
            (each.parked_on, str(min(each.count, layout.MANY)), blobs.put(layout.overlay(each.token, DELAYED)), n)
            for n, step in numbered
            for each in step.releases
            if each.count > 0
        ],
        "now": now,
        "due": layout.due_bound(now),
    }


def _put_each(values: list[bytes | None], blobs: Blobs) -> list[int]:
    # False stands for no value, since a Lua table cannot hold nil.
    return [value is not None and blobs.put(value) for value in values]
