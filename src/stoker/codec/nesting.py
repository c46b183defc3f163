"""How deeply JSON text is nested, without decoding it."""

from __future__ import annotations

from itertools import accumulate

MAX_DEPTH = 100

_IN, _OUT = b"\x01", b"\xff"  # as signed bytes, a step of 1 and of -1
_AS_STEPS = bytes.maketrans(b"[{]}", _IN * 2 + _OUT * 2)
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_LEVELS_PEELED = 3


def is_deeper(raw: bytes, limit: int) -> bool:
    if len(raw) <= 2 * limit:
        return False
    # This counts brackets. Unlike `count`, it skips over text, and stops once it has seen enough.
    if len(raw) - len(raw.replace(b"[", b"", limit + 1).replace(b"{", b"", limit + 1)) <= limit:
        return False
    if b"\\" in raw:
        raw = raw.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = raw.translate(_AS_STEPS, _NOT_STRUCTURE)
    steps = marks.translate(None, b'"')
    if len(marks) - len(steps) != 2 * marks.count(b'""'):  # some text has a bracket in it
        steps = b"".join(marks.split(b'"')[::2])
    # Each pass takes away the innermost level, which leaves little of most values to add up.
    for _ in range(_LEVELS_PEELED):
        steps, limit = steps.replace(_IN + _OUT, b""), limit - 1
    return max(accumulate(memoryview(steps).cast("b")), default=0) > limit
