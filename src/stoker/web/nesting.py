"""The depth of JSON that arrives in chunks, so that a body can be refused before its end."""

from __future__ import annotations

from itertools import accumulate

_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_STEPS = dict.fromkeys(b"[{", 1) | dict.fromkeys(b"]}", -1)


class Nesting:
    def __init__(self) -> None:
        self._depth = 0
        self._unfinished = b""  # the quote of an open string, and a backslash that waits for its character

    def deepest_in(self, chunk: bytes) -> int:
        text = (self._unfinished + chunk).replace(b"\\\\", b"").replace(b'\\"', b"")
        parts = text.split(b'"')
        self._unfinished = b'"' * (len(parts) % 2 == 0) + b"\\" * text.endswith(b"\\")
        brackets = b"".join(parts[::2]).translate(None, _NOT_BRACKETS)
        depths = list(accumulate(map(_STEPS.__getitem__, brackets), initial=self._depth))
        self._depth = depths[-1]
        return max(depths)
