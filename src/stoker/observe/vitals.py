"""Whether a worker is really consuming. Its supervisor writes the signs, and any thread may read them."""

from time import monotonic

_LEAST_PATIENCE = 2.0
_CALLS_PER_TURN = 6  # one turn of the claim loop may wait for this many store calls


class Vitals:
    def __init__(self, lease: float, store_timeout: float) -> None:
        self.patience = max(lease, _LEAST_PATIENCE)
        self.phase = "starting"  # then "working", then "stopping"
        self.ticked_at = monotonic()  # the supervisor's event loop came round
        self.turned_at = monotonic()  # its claim loop did, whether or not the store answered
        self.looked_at = monotonic()  # a claim was answered, or there was no room for one
        self.fault = ""  # what else the supervisor found at its last tick
        self._longest_turn = self.patience + _CALLS_PER_TURN * store_timeout

    def begin(self) -> None:
        self.ticked_at = self.turned_at = self.looked_at = monotonic()
        self.fault = ""
        self.phase = "working" if self.phase == "starting" else self.phase

    def stall(self) -> str:
        """What only a restart would cure, if anything. That is never the store, nor a job that takes long."""
        now = monotonic()
        if self.phase != "starting" and now - self.ticked_at > self.patience:
            return f"The worker's loop has been stuck for {now - self.ticked_at:.0f} s."
        if self.phase == "working" and now - self.turned_at > self._longest_turn:
            return f"A call to the store has been stuck for {now - self.turned_at:.0f} s, far past its timeout."
        return ""

    def trouble(self) -> str:
        """Why the worker would not take a job that it has room for, if it would not."""
        if self.phase != "working":
            return f"The worker is {self.phase}."
        if found := self.stall() or self.fault:
            return found
        idle = monotonic() - self.looked_at
        return f"The worker has room, and has not got to claim for {idle:.0f} s." if idle > self.patience else ""
