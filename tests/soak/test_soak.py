"""The short soak on each store, and proof that its checks catch what they are meant to."""

from dataclasses import replace

import pytest

from tests.support.places import kinds, start_or_skip

from .evidence import Evidence, Fault, Kind, Order, Stored, StoredError
from .invariants import violations_in
from .ledger import Run
from .run import STORES, server_for, soak
from .schedule import tracks_for
from .tasks import NARROW, RATE


@pytest.mark.parametrize("store", [kind for kind in kinds("sqlite", "redis", "postgres") if kind in STORES])
def test_the_short_soak(store):
    # Every kind of fault strikes whatever the number, so only the store where jobs cost least gets them all.
    jobs = 100_000 if store == "redis" else 20_000
    with start_or_skip(lambda: server_for(store)) as server:
        report = soak(store, server, seed=1, jobs=jobs)
    print(report)
    if report.violations:
        pytest.fail(str(report), pytrace=False)
    assert report.jobs["acknowledged"] >= jobs
    assert set(report.faults) == {kind for track in tracks_for(store) for kind in track.kinds}


ORDER = Order(1, "quick", call=1, id="a")
FIRST = Run("first", 1, 1, "0.1", 100, began=10, ended=11, outcome="returned", thread_free_at=9.9)
AGAIN = Run("again", 1, 1, "1.1", 200, began=30, ended=31, outcome="returned")
JOB = Stored("a", 1, "completed", 1, result="again")


def broken(orders=(ORDER,), runs=(AGAIN,), stored=(JOB,), **more) -> set[str]:
    return set(violations_in(Evidence("redis", list(orders), list(runs), list(stored), **more)))


def test_a_sound_history_passes():
    assert broken() == set()


def test_a_lost_job_is_caught():
    assert broken(runs=[], stored=[]) == {"none_lost"}
    assert broken(runs=[]) == {"each_ends_as_it_should"}


def test_a_double_store_is_caught():
    assert broken(stored=[JOB, replace(JOB, id="b")]) == {"none_stored_twice"}


def test_an_enqueue_that_raised_is_stored_whole_or_not_at_all():
    unanswered = [replace(ORDER, id=None), replace(ORDER, number=2, id=None)]
    assert broken(unanswered, runs=[], stored=[]) == set()
    assert broken(unanswered) == {"bulk_is_all_or_none"}


@pytest.mark.parametrize("status", ["waiting", "delayed", "blocked", "active"])
def test_a_stuck_job_is_caught(status):
    assert broken(stored=[replace(JOB, status=status, result=None)]) == {"none_stuck"}


def test_a_permit_left_behind_is_caught():
    assert broken(leftovers=["gate:1"]) == {"none_stuck"}


@pytest.mark.parametrize(
    "fault",
    [
        Fault(Kind.KILL_WORKER, 11.1, 11.2, "0.1"),
        Fault(Kind.KILL_CHILD, 11.1, 11.2, "0.1", pid=100),
        Fault(Kind.TERMINATE, 9.5, 11.5, "0.1", exit_status=0),
        Fault(Kind.FREEZE, 10.5, 14, "0.1"),
        Fault(Kind.BLACK_HOLE, 10.5, 14, "0"),
    ],
    ids=lambda fault: fault.kind,
)
def test_a_fault_that_hit_the_run_explains_its_repeat_unless_it_was_stored(fault):
    assert broken(runs=[FIRST, AGAIN], faults=[fault]) == set()
    assert broken(runs=[replace(FIRST, confirmed=True), AGAIN], faults=[fault]) == {"every_repeat_is_explained"}


@pytest.mark.parametrize(
    "fault",
    [
        pytest.param(Fault(Kind.PAUSE, 10, 12), id="a pause"),
        pytest.param(Fault(Kind.SWALLOW, 10, 12), id="a lost reply"),
        pytest.param(Fault(Kind.CRASH, 10, 12), id="a store that lost nothing"),
        pytest.param(Fault(Kind.KILL_WORKER, 11.1, 11.2, "2.1"), id="another worker"),
        pytest.param(Fault(Kind.BLACK_HOLE, 10.5, 14, "2"), id="another worker's connection"),
        pytest.param(Fault(Kind.KILL_CHILD, 11.1, 11.2, "0.1", pid=101), id="another child"),
        pytest.param(Fault(Kind.KILL_WORKER, 20, 20.1, "0.1"), id="too late"),
        pytest.param(Fault(Kind.FREEZE, 5, 9.5, "0.1"), id="too early"),
        pytest.param(Fault(Kind.TERMINATE, 10.5, 11.5, "0.1", exit_status=0), id="within the grace"),
    ],
)
def test_an_unexplained_repeat_is_caught(fault):
    assert broken(runs=[FIRST, AGAIN], faults=[fault]) == {"every_repeat_is_explained"}


def test_a_fault_explains_no_repeat_that_began_before_it():
    runs = [FIRST, replace(AGAIN, began=10.5)]
    assert broken(runs=runs, faults=[Fault(Kind.KILL_WORKER, 11.1, 11.2, "0.1")]) == {"every_repeat_is_explained"}


def test_a_result_from_a_worker_that_was_declared_dead_is_caught():
    stale, freeze = replace(JOB, result="first"), Fault(Kind.FREEZE, 10.5, 35, "0.1")
    assert broken(runs=[FIRST, AGAIN], stored=[stale], faults=[freeze]) == {"every_repeat_is_explained"}


def test_only_a_death_in_isolation_may_spend_an_attempt():
    history = {
        "runs": [replace(FIRST, ended=None, outcome=None), replace(AGAIN, attempt=2)],
        "stored": [replace(JOB, attempt=2, errors=[StoredError("ProcessDied", "killed", 10.6)])],
        "faults": [Fault(Kind.KILL_CHILD, 10.5, 10.5, "0.1", pid=100)],
    }
    assert broken([replace(ORDER, task="isolated")], **history) == set()
    assert broken(**history) == {"attempts_go_only_to_real_failures"}


def test_no_fault_excuses_a_second_start_under_on_crash_fail():
    kill = Fault(Kind.KILL_WORKER, 11.1, 11.2, "0.1")
    assert broken([replace(ORDER, task="once")], [FIRST, AGAIN], faults=[kill]) == {"on_crash_fail_starts_once"}


def test_a_start_after_a_sure_cancel_is_caught():
    order = replace(ORDER, cancel_after=0, cancel_answer=True, cancel_answered_at=20)
    assert broken([order], stored=[Stored("a", 1, "cancelled", 0)]) == {"a_sure_cancel_holds"}


def test_an_overlap_on_one_key_is_caught_unless_the_holder_was_taken_for_dead():
    orders = [Order(number, "keyed", {"customer": 7}, call=number, id=id) for number, id in [(1, "a"), (2, "b")]]
    holder, other = replace(FIRST, ended=20), Run("other", 2, 1, "2.1", 300, began=15, ended=16, outcome="returned")
    other_job, freeze = Stored("b", 2, "completed", 1, result="other"), Fault(Kind.FREEZE, 10.5, 19, "0.1")
    assert broken(orders, [holder, other, AGAIN], [JOB, other_job], faults=[freeze]) == set()
    assert broken(orders, [holder, other], [replace(JOB, result="first"), other_job], faults=[freeze]) == {
        "one_job_per_key"
    }


def history(task, starts, lasting=0.01, **of_orders):
    """Jobs of one customer and one producer, which each ran once."""
    numbers = range(0, 3 * len(starts), 3)
    return {
        "orders": [Order(n, task, {"customer": 7}, call=n, id=f"id {n}", **of_orders) for n in numbers],
        "runs": [
            Run(str(n), n, 1, "0.1", 100, began=at, ended=at + lasting, outcome="returned")
            for n, at in zip(numbers, starts, strict=True)
        ],
        "stored": [Stored(f"id {n}", n, "completed", 1, result=str(n)) for n in numbers],
    }


def test_each_breach_of_flow_control_is_caught():
    assert broken(**history("narrow", range(NARROW), lasting=9)) == set()
    assert broken(**history("narrow", range(NARROW + 1), lasting=9)) == {"concurrency_holds"}
    assert broken(**history("rated", [1] * RATE + [2])) == set()
    assert broken(**history("rated", [1] * RATE + [1.99])) == {"the_rate_holds"}
    assert broken(**history("ordered", [1, 2])) == set()
    assert broken(**history("ordered", [2, 1])) == {"order_holds"}
    assert broken(**history("unique", [1, 2], lasting=9)) == {"one_job_per_unique_key"}
    assert broken(**history("unique", [1], duplicate_of="id 0")) == {"one_job_per_unique_key"}
    assert broken(**history("merge", [1, 2], after=["id 0"])) == set()
    assert broken(**history("merge", [2, 1], after=["id 0"])) == {"none_starts_before_its_parents_end"}
