"""Signals, the grace, and `--burst`."""

import signal
import time

import pytest

from tests.support.places import wait_for
from tests.worker import journal
from tests.worker.harness import assert_untroubled, is_gone, on_every_store, on_sqlite, summary
from tests.worker.tasks import awork, noop, work


@pytest.mark.parametrize("group", [False, True], ids=["parent", "group"])
@on_every_store
def test_sigterm_lets_short_jobs_finish_and_gives_the_rest_back(app, queue, start, group):
    short, long = work.enqueue("short", "gate"), work.enqueue("long", seconds=60)
    waiting = app.enqueue_many(work.prepare(str(n)) for n in range(20))
    worker = start(concurrency=2, grace=3)
    journal.wait("start", count=2)
    children = worker.children()
    began = time.monotonic()
    worker.signal(signal.SIGTERM, group=group)
    worker.wait_for_log("Stopping")
    journal.open_gate()
    assert worker.exit_status() == 0
    assert 3 <= time.monotonic() - began < 10
    assert summary(short) == ("completed", 1, [])
    assert [summary(job) for job in (long, *waiting)] == [("waiting", 0, [])] * 21
    assert all(map(is_gone, children))
    assert app.workers() == []


@on_sqlite
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=["term", "int"])
def test_a_second_signal_stops_at_once(start, number):
    jobs = [work.enqueue("thread", "subprocess", 100), awork.enqueue("coroutine", seconds=100)]
    jobs.append(work.using(timeout=200).enqueue("process", "hold-gil", 100))
    worker = start(grace=100)
    journal.wait("start", count=3)
    processes = [*worker.children(), journal.wait("subprocess")[0].child]
    worker.signal(number)
    worker.wait_for_log("Stopping")
    time.sleep(0.2)
    assert worker.is_running
    worker.signal(number)
    assert worker.exit_status() == 0
    assert [summary(job) for job in jobs] == [("waiting", 0, [])] * 3
    wait_for(lambda: all(map(is_gone, processes)), 10, "every process to end")


def test_stopping_at_full_speed_leaves_nothing_active(app, queue, start):
    app.enqueue_many(noop.prepare() for _ in range(30_000))
    worker = start(log_level="warning")
    wait_for(lambda: queue.counts()["completed"] > 1000, 40)
    worker.stop()
    counts = queue.counts()
    assert counts["completed"] + counts["waiting"] == 30_000
    assert all(job.attempt == 0 for job in app.jobs.query(status="waiting", sort="created_at"))


@on_sqlite
def test_a_signal_ends_a_worker_that_is_stuck_starting(start):
    worker = start("stuck-lifespan")
    (child,) = journal.wait("enter")
    worker.stop()
    wait_for(lambda: is_gone(child.pid), 10)


def test_burst_runs_what_is_due_with_its_retries_and_exits(app, start):
    due = app.enqueue_many(work.prepare(str(n)) for n in range(50))
    failing, later = work.enqueue("failing", "ValueError"), work.using(delay=3600).enqueue("later")
    unknown = app.enqueue("newcomer", {"tag": "unknown"})
    assert start(burst=True).exit_status() == 0
    assert {summary(job)[0] for job in due} == {"completed"}
    assert [summary(job)[:2] for job in (failing, later, unknown)] == [("failed", 3), ("delayed", 0), ("waiting", 0)]


@on_sqlite
def test_burst_waits_for_a_job_that_another_worker_holds(start):
    job = work.enqueue("a", "gate")
    start()
    journal.wait("start")
    burst = start(burst=True).ready()
    time.sleep(1)
    assert burst.is_running
    journal.open_gate()
    assert burst.exit_status() == 0
    assert_untroubled([job])


@on_sqlite
def test_burst_exits_on_a_paused_queue(queue, start):
    job = work.enqueue("a")
    queue.pause()
    assert start(burst=True).exit_status() == 0
    assert summary(job) == ("waiting", 0, [])
