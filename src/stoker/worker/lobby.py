"""Claimed jobs whose key this very worker has only just taken.

Such a job waits here for a moment, and gets the key in the step that stores its holder's outcome. Parking it
and claiming it again would cost twice as much. This decides only when to ask: the gate alone grants a key.
"""

import time
from collections.abc import Iterable
from itertools import takewhile

from stoker.engine.gates import Request
from stoker.worker.plans import Ticket

_QUICK_JOB = 0.1  # a holder that runs for longer is not waited for
_MOST_PATIENCE = 1.0
_MOST_PER_KEY = 4

Asking = tuple[Ticket, Request]


class Lobby:
    def __init__(self) -> None:
        self.size = 0
        self.is_closed = False  # any thread may close it
        self.patience = _QUICK_JOB
        self._visited_at = 0.0
        self._taken_until: dict[str, float] = {}  # oldest first, and none is given up before an older one
        self._lines: dict[str, list[Asking]] = {}
        self._leaving: list[Asking] = []

    def note_turn(self, took: float) -> None:
        """A holder gets its key in one turn at the store, runs during the next, and frees it in the third."""
        self.patience = max(min(_QUICK_JOB + 3 * took, _MOST_PATIENCE), (self.patience + _QUICK_JOB) / 2)

    def ids(self) -> set[str]:
        return {ticket.row.id for line in (*self._lines.values(), self._leaving) for ticket, _ in line}

    def next_for(self, freed: Iterable[str]) -> list[Asking]:
        """Those who may ask now that these gates are being freed, and those who have waited long enough."""
        now, going = time.monotonic(), self._leaving
        for gate in freed:
            if self._taken_until.pop(gate, 0) and (line := self._lines.get(gate)):
                going.append(line.pop(0))
                self._taken_until[gate] = now + self.patience
                if not line:
                    del self._lines[gate]
        for gate in list(takewhile(lambda gate: self._taken_until[gate] < now, self._taken_until)):
            self.give_up_on(gate)
        self.size, self._leaving, self._visited_at = self.size - len(going), [], now
        return going

    def holds_back(self, asking: Asking, until: float) -> bool:
        """Say whether a new claim stays here. If not, it is about to ask, and may be waited for until then."""
        limit = asking[1].limits[0]
        if limit.gate not in self._taken_until:
            if limit.most == 1:
                self._taken_until[limit.gate] = until
            return False
        line = self._lines.setdefault(limit.gate, [])
        if len(line) == _MOST_PER_KEY:
            return False
        line.append(asking)
        self.size += 1
        return True

    def give_up_on(self, gate: str) -> bool:
        """Have those behind it ask at the next turn, and say whether there are any."""
        self._taken_until.pop(gate, None)
        self._leaving += self._lines.pop(gate, ())
        return bool(self._leaving)

    def forget_all_if_overdue(self) -> None:
        """For a worker that is stopping, or too busy to come back for them. An audit then gives them back."""
        if self.is_closed or self._visited_at + 2 * self.patience < time.monotonic():
            self.size, self._taken_until, self._lines, self._leaving = 0, {}, {}, []
