"""Which process runs which job, keeping to the worker's concurrency across all of them."""

import time
from itertools import groupby

from stoker.errors import Unsupported
from stoker.worker.config import WorkerConfig
from stoker.worker.crew import Crew
from stoker.worker.ledger import Ledger
from stoker.worker.once import OnceStarter
from stoker.worker.pace import Pace
from stoker.worker.plans import Plan, Ticket
from stoker.worker.stations import Station

# A job with a slot waiting for it is still not started later than this after its claim, which bounds
# how far a pause or a cancel can lag.
_START_WITHIN = 1.0


class Dispatcher:
    def __init__(
        self, config: WorkerConfig, crew: Crew, ledger: Ledger, pace: Pace, once: OnceStarter, *, can_isolate: bool
    ) -> None:
        self._config, self._crew, self._ledger, self._pace = config, crew, ledger, pace
        self._once, self._can_isolate = once, can_isolate
        self._backlog: list[Ticket] = []

    def _shared(self) -> list[Station]:
        return [station for station in self._crew.stations if station.takes_jobs and not station.is_isolated]

    def _free_slots(self) -> int:
        config = self._config
        return config.concurrency * config.processes - sum([station.running for station in self._crew.stations])

    def room(self) -> int:
        """How many more jobs to claim."""
        shared, most_jobs = self._shared(), self._config.max_jobs
        if not shared:
            return 0
        each = self._config.concurrency + self._pace.ahead() // len(shared)
        room = sum([max(each - len(station.tickets), 0) for station in shared])
        room -= sum([station.running for station in self._crew.stations if station not in shared])
        if most_jobs is not None:
            room = min(room, sum(most_jobs - station.jobs_sent for station in shared))
        return max(room - len(self._backlog), 0)

    def accept(self, tickets: list[Ticket], safe_until: float) -> None:
        """Take over newly claimed jobs."""
        held = self._ledger.tickets
        # We can claim a job that we are still running, if we were taken for dead meanwhile.
        if repeats := [held[ticket.row.id] for ticket in tickets if ticket.row.id in held]:
            self._crew.halt(repeats)
        have_slots = len(tickets) + len(self._backlog) <= self._free_slots()
        start_by = min(time.monotonic() + (_START_WITHIN if have_slots else self._pace.patience), safe_until)
        for ticket in repeats:
            self._ledger.release(ticket, None)
        for ticket in tickets:
            if ticket.start_by > start_by:  # a rate may allow it less
                ticket.start_by = start_by
            held[ticket.row.id] = ticket
        self._backlog += tickets
        self.dispatch()

    def dispatch(self) -> None:
        """Send on what can go now. Jobs go in the order claimed, except past one that awaits a new process."""
        if not self._backlog:
            return
        left: list[Ticket] = []
        unhoused = 0
        position = 0
        backlog = self._backlog
        while position < len(backlog):
            plan = backlog[position].plan
            if not self._is_set_apart(plan):
                end = self._end_of_ordinary(position)
                left += self._share_out(backlog[position:end])
                position = end
                continue
            if self._free_slots() <= unhoused:
                break
            ticket = backlog[position]
            position += 1
            if not self._place(ticket):
                left.append(ticket)
                unhoused += 1
        self._backlog = left + backlog[position:]
        if unhoused:
            self._crew.grow_pool(unhoused)

    def _end_of_ordinary(self, start: int) -> int:
        backlog = self._backlog
        known = backlog[start].plan
        for position in range(start, len(backlog)):
            if (plan := backlog[position].plan) is not known:
                if self._is_set_apart(plan):
                    return position
                known = plan
        return len(backlog)

    def _is_set_apart(self, plan: Plan) -> bool:
        return plan.isolated or (plan.suspect and self._can_isolate)

    def _place(self, ticket: Ticket) -> bool:
        """Send on one job that needs a process of its own, and say whether it is dealt with."""
        if ticket.is_released:
            return True
        if not self._can_isolate:
            self._ledger.blame(ticket, Unsupported(CANNOT_ISOLATE.format(task=ticket.row.name)), 0)
            return True
        for station in self._crew.stations:
            if station.is_isolated and station.takes_jobs and not station.tickets:
                if ticket.plan.once:
                    self._once.start(station, ticket)
                else:
                    station.assign([ticket], 1)
                return True
        return False

    def _share_out(self, tickets: list[Ticket]) -> list[Ticket]:
        """Even out the load of the shared processes with these jobs. Returns those that none can take yet."""
        config = self._config
        shared = sorted(self._shared(), key=lambda station: -len(station.tickets))
        for remaining, station in zip(range(len(shared), 0, -1), shared, strict=True):
            load = len(tickets) + sum(len(other.tickets) for other in shared[-remaining:])
            slots = min(config.concurrency, station.running + self._free_slots())
            count = min(len(tickets), load // remaining - len(station.tickets), station.free_cells)
            if config.max_jobs is not None and station.process is not None:
                count = min(count, config.max_jobs - station.jobs_sent)
            if count > 0 and slots > 0:
                for _, batch in groupby(tickets[:count], lambda ticket: ticket.start_by):
                    station.assign(list(batch), slots)
                tickets = tickets[count:]
        return tickets

    def take_back(self, tickets: list[Ticket] | None = None) -> None:
        """Hand back these jobs if they have not been sent on; by default, those that have waited too long."""
        now = time.monotonic()
        chosen = {id(ticket) for ticket in tickets or ()}
        lapsed = [t for t in self._backlog if (now > t.start_by if tickets is None else id(t) in chosen)]
        for ticket in lapsed:
            self._ledger.hand_back(ticket)
        if lapsed:
            self._backlog = [ticket for ticket in self._backlog if not ticket.is_released]
            self._pace.note_lapse()


CANNOT_ISOLATE = (
    '{task} needs a process of its own (it is isolated, has on_crash="fail", or is a plain function with a '
    "timeout), and this embedded worker cannot start one. That needs a store other than memory://, and the app "
    "and its tasks at the top level of an importable module. Or run `stoker worker`."
)
