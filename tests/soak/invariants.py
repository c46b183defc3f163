"""What must hold after a soak. Each invariant yields a sentence for every violation that it finds."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator
from math import inf

from .blame import SURVIVABLE, discarded_runs, faults_that_hit, outages, stored_by
from .evidence import Case, Evidence, Fault, Kind, StoredError, grouped
from .ledger import Run
from .tasks import ATTEMPTS, NARROW, RATE, PlannedFailure

_FINISHED = ("completed", "failed", "cancelled")
_CLOCK_ERROR = 0.25  # clients only estimate the store's clock

INVARIANTS: list[Callable[[Evidence], Iterator[str]]] = []


def invariant(check):
    INVARIANTS.append(check)
    return check


def violations_in(evidence: Evidence) -> dict[str, list[str]]:
    return {check.__name__: found for check in INVARIANTS if (found := list(check(evidence)))}


def _about(case: Case, what: str) -> str:
    return f"job {case.order.number} {what}\n" + "\n".join(f"    {part}" for part in (case.order, case.job, *case.runs))


@invariant
def none_lost(evidence):
    for order in evidence.orders:
        ids = [job.id for job in evidence.copies_of.get(order.number, ())]
        if order.id is not None and order.id not in ids:
            yield f"job {order.number} was acknowledged, and is not in the store: {order}"
        elif not ids and order.number in evidence.runs_of:
            yield f"job {order.number} ran, and is not in the store: {order}"


@invariant
def none_stored_twice(evidence):
    for number, copies in evidence.copies_of.items():
        if len(copies) > 1:
            yield f"job {number} is stored as {', '.join(job.id for job in copies)}"


@invariant
def bulk_is_all_or_none(evidence):
    # A duplicate is not stored, and a call that raised does not say which are.
    for call, orders in grouped([order for order in evidence.orders if order.task != "unique"], "call").items():
        if 0 < (stored := sum(order.number in evidence.copies_of for order in orders)) < len(orders):
            yield f"{stored} of the {len(orders)} jobs sent with job {call} are stored"


@invariant
def none_stuck(evidence):
    for case in evidence.cases():
        if case.job.status not in _FINISHED:
            yield _about(case, f"is still {case.job.status}")
    for record in evidence.leftovers:
        yield f"a record is left: {record}"


@invariant
def each_ends_as_it_should(evidence):
    for case in evidence.cases():
        order, job, runs = case
        if job.status == "completed":
            if not any((run.tag, run.outcome, run.attempt) == (job.result, "returned", job.attempt) for run in runs):
                yield _about(case, "is completed, but no such run returned")
        elif job.status == "cancelled":
            if order.cancel_after is None:
                yield _about(case, "is cancelled, and nobody asked for that")
        elif job.status == "failed" and order.task != "once" and len(job.errors) != ATTEMPTS:
            yield _about(case, "failed without using up its attempts")


@invariant
def none_starts_early(evidence):
    for case in evidence.cases():
        if case.runs and case.runs[0].began < case.order.sent_at + case.order.delay - _CLOCK_ERROR:
            yield _about(case, "started before its delay was over")


@invariant
def attempts_go_only_to_real_failures(evidence):
    charged: set[int] = set()
    for case in evidence.cases():
        order, job, runs = case
        allowed = {"completed": [1], "failed": [0], "cancelled": [0, 1]}.get(job.status)
        if allowed and (job.attempt - len(job.errors) not in allowed or (order.task == "once" and job.attempt > 1)):
            yield _about(case, f"counts {job.attempt} attempts for {len(job.errors)} errors")
        if any(not 1 <= run.attempt <= len(job.errors) + 1 for run in runs):
            yield _about(case, "ran an attempt that no failure led to")
        for attempt, error in enumerate(job.errors, 1):
            if error.type == PlannedFailure.__name__:
                is_real = any((r.tag, r.outcome, r.attempt) == (error.message, error.type, attempt) for r in runs)
            elif error.type != "ProcessDied":
                is_real = False
            elif order.task == "once":
                is_real = _was_cut_off(evidence, case, error)
            else:
                # An isolated process holds one job, so its death costs one attempt at most.
                kill = _kill_in_isolation(evidence, case, attempt, error)
                is_real = kill is not None and id(kill) not in charged
                charged.add(id(kill))
            if not is_real:
                yield _about(case, f"spent attempt {attempt} on an error that nothing explains")


def _kill_in_isolation(evidence: Evidence, case: Case, attempt: int, error: StoredError) -> Fault | None:
    kills = [f for f in evidence.faults if f.kind == Kind.KILL_CHILD and f.began <= error.at + _CLOCK_ERROR]
    pids = {run.pid for run in case.runs if run.attempt == attempt}
    for kill in reversed(kills):
        is_suspect = any(earlier.pid in pids for earlier in kills if earlier.began < kill.began)
        # Without a run, it died between being taken up and its first line in the ledger.
        was_there = kill.pid in pids or (not pids and error.at <= stored_by(evidence, kill.ended))
        if was_there and (case.order.task == "isolated" or is_suspect):
            return kill
    return None


def _was_cut_off(evidence: Evidence, case: Case, error: StoredError) -> bool:
    if case.runs:
        return bool(faults_that_hit(evidence, case.runs[-1], before=error.at + _CLOCK_ERROR))
    # It was marked as "may have begun" and never did. The ledger cannot say whose it was, only when.
    deaths = [(f.began, f.ended) for f in evidence.faults if f.kind in (Kind.KILL_WORKER, Kind.KILL_CHILD)]
    claimed_at = case.job.started_at
    latest = min(stored_by(evidence, claimed_at), error.at + _CLOCK_ERROR)
    return any(began <= latest and ended >= claimed_at - _CLOCK_ERROR for began, ended in deaths + outages(evidence))


@invariant
def on_crash_fail_starts_once(evidence):
    for case in evidence.cases():
        if case.order.task == "once" and len(case.runs) > 1:
            yield _about(case, f"started {len(case.runs)} times")


@invariant
def a_sure_cancel_holds(evidence):
    for case in evidence.cases():
        if case.order.cancel_answer:
            if any(run.began > case.order.cancel_answered_at for run in case.runs):
                yield _about(case, "started after cancel() returned True")
            elif case.job.status != "cancelled":
                yield _about(case, f"is {case.job.status}, though cancel() returned True")


def _by_customer(evidence: Evidence, task: str) -> list[list[Case]]:
    cases = defaultdict(list)
    for case in evidence.cases():
        if case.order.task == task:
            cases[case.order.arguments.get("customer")].append(case)
    return list(cases.values())


def _crowds(evidence: Evidence, task: str, most: int) -> Iterator[str]:
    """Each time that more of a task's jobs ran at once for one customer, or in all if it has none."""
    for cases in _by_customer(evidence, task):
        spans = [(run, _held_until(evidence, run, case.job)) for case in cases for run in case.runs]
        running: list[tuple[Run, float]] = []
        for run, until in sorted(spans, key=lambda span: span[0].began):
            running = [span for span in [*running, (run, until)] if span[1] > run.began]
            if len(running) > most:
                yield f"{len(running)} {task} jobs overlap" + "".join(f"\n    {each}" for each, _ in running)


@invariant
def one_job_per_key(evidence):
    yield from _crowds(evidence, "keyed", 1)


@invariant
def concurrency_holds(evidence):
    yield from _crowds(evidence, "narrow", NARROW)


@invariant
def the_rate_holds(evidence):
    frozen = [fault for fault in evidence.faults if fault.kind == Kind.FREEZE]
    # A freeze can come between a worker's last look at the clock and the task's first line.
    starts = sorted(
        run.began
        for case in evidence.cases()
        for run in case.runs
        if case.order.task == "rated"
        and not any(f.worker == run.worker and f.began <= run.began <= f.ended + _CLOCK_ERROR for f in frozen)
    )
    for first, later in zip(starts, starts[RATE:], strict=False):
        if later - first < 1:
            yield f"{RATE + 1} rated jobs started within {later - first:.3f} s of {first}"


def _starts_before_end(case: Case, of: Case) -> bool:
    return any(run.began < kept.began for kept in of.runs if of.job.keeps(kept) for run in case.runs)


@invariant
def order_holds(evidence):
    for cases in _by_customer(evidence, "ordered"):
        for producer in (0, 2):  # the other's calls overlap, and so have no order
            own = [case for case in cases if case.order.number % 3 == producer and case.order.id]
            for earlier, later in itertools.pairwise(own):
                if _starts_before_end(later, of=earlier):
                    yield _about(later, f"ran before job {earlier.order.number} had ended")


@invariant
def one_job_per_unique_key(evidence):
    yield from _crowds(evidence, "unique", 1)
    keys = {
        case.job.id: case.order.arguments["customer"] for cases in _by_customer(evidence, "unique") for case in cases
    }
    for order in evidence.orders:
        is_stored = order.number in evidence.copies_of
        if order.duplicate_of and (is_stored or keys.get(order.duplicate_of) != order.arguments["customer"]):
            yield f"job {order.number} was wrongly called a duplicate: {order}"


@invariant
def none_starts_before_its_parents_end(evidence):
    by_id = {case.job.id: case for case in evidence.cases()}
    for case in by_id.values():
        for job_id in case.order.after:
            if job_id in by_id and _starts_before_end(case, of=by_id[job_id]):
                yield _about(case, f"started before job {job_id} had ended")


def _held_until(evidence: Evidence, run: Run, job) -> float:
    """A fault can take the permit from a run that goes on, but then the store keeps nothing of that run."""
    ended = inf if run.ended is None else run.ended
    hits = [] if job.keeps(run) else faults_that_hit(evidence, run)
    return min([ended, *(fault.began for fault in hits if fault.kind in SURVIVABLE or run.ended is None)])


@invariant
def every_repeat_is_explained(evidence):
    for case, run, fault in discarded_runs(evidence):
        if fault is None:
            yield _about(case, f"ran again, though no fault hit its run {run.tag}")


@invariant
def workers_and_producers_carry_on(evidence):
    yield from evidence.incidents
    for fault in evidence.faults:
        was_cut_off = any(began <= fault.ended and ended >= fault.began for began, ended in outages(evidence))
        if fault.kind == Kind.TERMINATE and fault.exit_status != 0 and not was_cut_off:
            yield f"worker {fault.worker} answered SIGTERM with exit status {fault.exit_status}, with the store up"
