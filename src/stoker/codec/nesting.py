"""How deeply JSON text is nested, without decoding it."""

from itertools import accumulate

MAX_DEPTH = 100

_IN, _OUT = b"\x01", b"\xff"  # as signed bytes, a step of 1 and of -1
_AS_STEPS = bytes.maketrans(b"[{]}", _IN * 2 + _OUT * 2)
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_LEVELS_PEELED = 3


class Nesting:
    """Follows a text that arrives in chunks, so that it can be refused before its end."""

    def __init__(self, limit: int) -> None:
        self._room = limit
        self._unfinished = b""  # the quote of an open string, and a backslash that waits for its character

    def is_exceeded_by(self, chunk: bytes) -> bool:
        steps, room = self._steps_in(self._unfinished + chunk), self._room
        self._room -= 2 * steps.count(_IN) - len(steps)
        # Each pass takes away the innermost level at most, which leaves little of most values to add up.
        peeled = steps
        for _ in range(_LEVELS_PEELED):
            peeled = peeled.replace(_IN + _OUT, b"")
        return _deepest(peeled) + _LEVELS_PEELED > room and _deepest(steps) > room

    def _steps_in(self, text: bytes) -> bytes:
        if b"\\" in text:
            text = text.replace(b"\\\\", b"").replace(b'\\"', b"")
        marks = text.translate(_AS_STEPS, _NOT_STRUCTURE)
        steps = marks.translate(None, b'"')
        quotes = len(marks) - len(steps)
        self._unfinished = b'"' * (quotes % 2) + b"\\" * text.endswith(b"\\")
        has_brackets_in_text = quotes != 2 * marks.count(b'""')
        return b"".join(marks.split(b'"')[::2]) if has_brackets_in_text else steps


def _deepest(steps: bytes) -> int:
    return max(accumulate(memoryview(steps).cast("b"), initial=0))


def is_deeper(raw: bytes, limit: int) -> bool:
    """For a whole text."""
    # This counts brackets. Unlike `count`, it skips over text, and stops once it has seen enough.
    if len(raw) <= limit or len(raw) - len(raw.replace(b"[", b"", limit + 1).replace(b"{", b"", limit + 1)) <= limit:
        return False
    return Nesting(limit).is_exceeded_by(raw)
