"""Which fault, if any, hit a given run.

A fault explains a repeat only if it struck that run's own process or worker, while the run was under
way or its outcome was on its way to the store, and before the repeat began. Resets, swallowed
replies, pauses and write locks explain none. Nor does killing the store, which syncs every commit.
"""

from collections.abc import Iterator
from math import inf

from .evidence import Case, Evidence, Fault, Kind
from .ledger import Run
from .settings import GRACE, STORE_TIMEOUT

_TIME_TO_STORE = 2.0  # from a run's end until its outcome is in the store, outages aside
_TIME_TO_START = 1.0  # the longest that a worker holds a job before it starts

# These can hold up any worker's store calls, a freeze through the locks that its victim holds.
# A call that went into a black hole hangs until it times out.
_OUTAGES = {Kind.RESTART: 0, Kind.CRASH: 0, Kind.WRITE_LOCK: 0, Kind.FREEZE: 0, Kind.BLACK_HOLE: STORE_TIMEOUT}

# After these the first run may still be going.
SURVIVABLE = (Kind.FREEZE, Kind.BLACK_HOLE)


def outages(evidence: Evidence) -> list[tuple[float, float]]:
    return sorted((f.began, f.ended + _OUTAGES[f.kind]) for f in evidence.faults if f.kind in _OUTAGES)


def stored_by(evidence: Evidence, decided_at: float) -> float:
    """When what a worker decided at this time must have reached the store."""
    deadline = decided_at + _TIME_TO_STORE
    for began, ended in outages(evidence):
        if began <= deadline and ended >= decided_at:
            deadline = max(deadline, ended + _TIME_TO_STORE)
    return deadline


def faults_that_hit(evidence: Evidence, run: Run, before: float = inf) -> list[Fault]:
    """In order of time."""
    latest = min(before, inf if run.ended is None else stored_by(evidence, run.ended))
    hits = [fault for fault in evidence.faults if fault.began <= latest and _hit(fault, run)]
    return sorted(hits, key=lambda fault: fault.began)


def _hit(fault: Fault, run: Run) -> bool:
    if run.confirmed:
        return False
    if fault.kind == Kind.BLACK_HOLE:
        return fault.worker in (None, run.worker.partition(".")[0]) and run.began <= fault.ended + _TIME_TO_START
    if fault.worker != run.worker:
        return False
    match fault.kind:
        case Kind.KILL_WORKER:
            return True
        case Kind.KILL_CHILD:
            return fault.pid == run.pid
        case Kind.TERMINATE:
            return fault.exit_status != 0 or run.ended is None or run.ended >= fault.began + GRACE
        case Kind.FREEZE:
            # A thread may have been frozen between taking a job up and its first line in the ledger.
            return run.thread_free_at <= fault.ended and run.began <= fault.ended + _TIME_TO_START
    return False


def discarded_runs(evidence: Evidence) -> Iterator[tuple[Case, Run, Fault | None]]:
    """Each run whose outcome the store did not keep although the job ran again, and the fault behind that."""
    for case in evidence.cases():
        runs = case.runs
        # A cancel or a crash ends a job without keeping its last run. Those have checks of their own.
        for position, run in enumerate(runs if case.job.status == "completed" else runs[:-1]):
            if len(runs) > 1 and not case.job.keeps(run):
                repeated_at = runs[position + 1].began if position + 1 < len(runs) else inf
                hits = faults_that_hit(evidence, run, before=repeated_at)
                yield case, run, hits[0] if hits else None
