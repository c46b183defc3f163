"""Jobs that take their process down, and jobs that must never run twice."""

import os
import signal

import pytest

from tests.worker import journal
from tests.worker.harness import assert_untroubled, ended, on_every_store, on_sqlite, summary
from tests.worker.tasks import ERRORS, awork, bad_backoff, once, work

STATUSES = {"exit": "exit status 7", "kill": "SIGKILL (exit status -9)", "segfault": "SIGSEGV (exit status -11)"}


@on_every_store
def test_a_job_that_kills_its_process_fails_alone(app, start):
    good = app.enqueue_many((work, awork)[n % 2].prepare(str(n), seconds=0.2) for n in range(5))
    killers = {how: work.using(attempts=2).enqueue(how, how) for how in STATUSES}
    good += app.enqueue_many(work.using(attempts=1).prepare(str(n), seconds=0.05) for n in range(5, 20))
    worker = start()
    for how, job in killers.items():
        assert summary(ended(job)) == ("failed", 2, ["ProcessDied"] * 2)
        assert STATUSES[how] in job.errors[-1].message
    assert_untroubled(good)
    worker.stop()


@on_sqlite
@pytest.mark.parametrize("how", ["close-files", "exec"])
def test_a_job_that_cuts_its_process_off_fails(start, how):
    job = work.using(attempts=1).enqueue("a", how)
    start()
    assert summary(ended(job)) == ("failed", 1, ["ProcessDied"])
    assert_untroubled([work.enqueue("b")])


def test_a_killed_childs_jobs_run_again_without_waiting_for_the_lease(start):
    jobs = [work.enqueue("thread", "gate"), awork.enqueue("coroutine", "gate")]
    worker = start(lease=100)
    os.kill(journal.wait("start", count=2)[0].pid, signal.SIGKILL)
    journal.wait("start", count=4)
    journal.open_gate()
    assert_untroubled(jobs)
    assert "was killed by SIGKILL" in worker.log


def test_what_a_task_raises_is_an_ordinary_failure(start):
    jobs = [(name, task.using(attempts=2).enqueue(name, name)) for name in ERRORS for task in (work, awork)]
    jobs.append(("TimeoutError", awork.using(attempts=2, timeout=100).enqueue("timed", "TimeoutError")))
    worker = start()
    for name, job in jobs:
        assert summary(ended(job)) == ("failed", 2, [name, name])
    assert {entry.pid for entry in journal.entries("start")} == set(worker.children())


@on_sqlite
def test_a_backoff_that_exits_gives_way_to_the_default(start):
    jobs = [bad_backoff.using(attempts=2).enqueue(how, how) for how in ("ValueError", "exit")]
    start()
    assert [summary(ended(job))[:2] for job in jobs] == [("failed", 2)] * 2


@on_sqlite
def test_on_crash_fail_is_not_repeated_after_its_process_dies(start):
    job = once.enqueue("a", "exit")
    start(queues="apart")
    assert summary(ended(job)) == ("failed", 1, ["ProcessDied"])
    assert journal.tags("start") == ["a"]


def test_on_crash_fail_is_not_repeated_after_its_worker_is_killed(start):
    job = once.enqueue("a", "gate")
    worker = start(queues="apart", lease=1)
    journal.wait("start")
    worker.kill()
    start(queues="apart", lease=1)
    assert summary(ended(job)) == ("failed", 1, ["ProcessDied"])
    assert journal.tags("start") == ["a"]


@on_sqlite
def test_on_crash_fail_is_not_repeated_after_a_forced_stop(start):
    running, waiting = once.enqueue("a", "gate"), once.enqueue("b", "gate")
    worker = start(queues="apart", concurrency=1, grace=0.1)
    journal.wait("start")
    worker.stop()
    assert summary(running) == ("failed", 1, ["ProcessDied"])
    assert summary(waiting) == ("waiting", 0, [])


@on_sqlite
def test_on_crash_fail_spares_the_jobs_that_still_waited_for_a_process(app, start):
    running = once.enqueue("a", "gate")
    worker = start("no-more-processes", queues="apart", concurrency=4, lease=1)
    journal.wait("start")
    others = app.enqueue_many(map(once.prepare, "bcd"))
    journal.wait("held")
    worker.kill()
    start(queues="apart", concurrency=1, lease=1)
    assert summary(ended(running)) == ("failed", 1, ["ProcessDied"])
    assert [summary(ended(job)) for job in others] == [("completed", 1, [])] * 3


@on_sqlite
def test_on_crash_fail_still_retries_an_exception(start):
    job = once.enqueue("a", "ValueError")
    start(queues="apart")
    assert summary(ended(job)) == ("failed", 3, ["ValueError"] * 3)


@on_sqlite
def test_a_lost_worker_fails_no_more_on_crash_fail_jobs_than_it_has_slots(app, start):
    jobs = [once.prepare(str(n), "kill-worker" if n == 300 else "sleep") for n in range(600)]
    app.enqueue_many(jobs)
    assert start(queues="apart", concurrency=2, lease=1).exit_status() == -signal.SIGKILL
    assert start(queues="apart", concurrency=2, lease=1, burst=True).exit_status() == 0
    assert 1 <= app.queue("apart").counts()["failed"] <= 4  # those running, and those whose ends were on their way
    assert len(journal.tags("start")) == len(set(journal.tags("start")))
