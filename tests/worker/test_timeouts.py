"""A timeout really stops the code."""

import pytest

from tests.support.places import wait_for
from tests.worker import journal
from tests.worker.harness import assert_untroubled, ended, is_gone, on_sqlite, summary
from tests.worker.tasks import awork, work


def test_calls_into_c_are_stopped(start):
    hows = ["c-call", "hold-gil"] * 2
    jobs = [work.using(timeout=1, attempts=1).enqueue(str(n), how, 10) for n, how in enumerate(hows)]
    start()
    for job in jobs:
        assert summary(ended(job)) == ("failed", 1, ["JobTimeout"])
        assert 1 <= (job.finished_at - job.started_at).total_seconds() < 6
    assert all(is_gone(entry.pid) for entry in journal.entries("start"))
    assert not journal.entries("end")


@on_sqlite
def test_a_coroutine_is_cancelled_and_its_process_lives_on(start):
    job = awork.using(timeout=0.3, attempts=2).enqueue("a", seconds=100)
    start()
    assert summary(ended(job)) == ("failed", 2, ["JobTimeout"] * 2)
    assert "asyncio.sleep(seconds)" in job.errors[0].traceback
    assert not is_gone(journal.entries("interrupted")[-1].pid)


@on_sqlite
@pytest.mark.parametrize("how", ["block", "wait-then-block", "hold-gil", "swallow"])
def test_a_coroutine_that_cannot_be_cancelled_is_killed_and_harms_no_neighbour(start, how):
    neighbours = [task.using(attempts=1).enqueue(task.name, "gate") for task in (work, awork)]
    start()
    journal.wait("start", count=2)
    job = awork.using(timeout=0.5, attempts=2).enqueue("stuck", how, 100)
    assert summary(ended(job)) == ("failed", 2, ["JobTimeout"] * 2)
    journal.open_gate()
    assert_untroubled(neighbours)
    assert all(is_gone(entry.pid) for entry in journal.entries("start", "stuck"))
    assert not journal.entries("overlap")


@on_sqlite
@pytest.mark.parametrize("blocked_for", [2.2, 4])
def test_a_coroutine_does_not_time_out_for_a_neighbour_that_blocks_the_loop(app, start, blocked_for):
    patient = awork.using(timeout=2, attempts=1).prepare("patient", seconds=0.2)
    jobs = app.enqueue_many([patient, awork.using(attempts=1).prepare("hog", "wait-then-block", blocked_for)])
    start()
    assert_untroubled(jobs)


@on_sqlite
def test_the_retry_never_overlaps_and_subprocesses_die_too(start):
    job = work.using(timeout=1.5, attempts=2).enqueue("a", "subprocess", 100)
    start()
    assert summary(ended(job)) == ("failed", 2, ["JobTimeout"] * 2)
    subprocesses = [entry.child for entry in journal.wait("subprocess")]
    wait_for(lambda: all(map(is_gone, subprocesses)), 10, "the subprocesses to die")
    assert not journal.entries("overlap")


@on_sqlite
def test_the_time_spent_waiting_for_a_slot_does_not_count(app, start):
    jobs = app.enqueue_many(work.using(timeout=2).prepare(str(n), seconds=0.3) for n in range(10))
    start(concurrency=1)
    assert_untroubled(jobs)
