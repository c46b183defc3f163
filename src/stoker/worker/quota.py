"""How many a worker may hold of the jobs that its own loss would harm.

The rest are handed back before any job of their claim starts, so that the store never counts them in.
"""

import random
from collections.abc import Mapping

lazy from stoker.worker.plans import Ticket

_WARY_DELAYS = 0.1, 2.0


class Quota:
    """One wary job, since it may be what kills workers; and no more on_crash="fail" jobs than can run at once."""

    def __init__(self, slots: int) -> None:
        self.was_exceeded = False
        self._slots = slots
        self._has_wary = False
        self._once = 0
        self._counted: list[Ticket] = []

    def renew(self, held: Mapping[str, Ticket]) -> None:
        """Call before each claim, with the jobs that will still be ours once its outcomes are stored."""
        counted, self._counted = self._counted, []
        self._has_wary, self._once = False, 0
        for ticket in counted:
            if held.get(ticket.row.id) is ticket:
                self.admits(ticket)
        self.was_exceeded = False

    def admits(self, ticket: Ticket) -> bool:
        plan = ticket.plan
        if (plan.wary and self._has_wary) or (plan.once and self._once >= self._slots):
            self.was_exceeded = True
            return False
        self._has_wary |= plan.wary
        self._once += plan.once
        self._counted.append(ticket)
        return True

    @staticmethod
    def delay_for(ticket: Ticket) -> float:
        # At the head of their queue, wary jobs would keep others from being claimed. Spread out, each gets a turn.
        return random.uniform(*_WARY_DELAYS) if ticket.plan.wary else 0
