"""Cancel, delete and pause, sent from another process."""

import time

from tests.support.places import wait_for
from tests.worker import journal
from tests.worker.harness import assert_untroubled, ended, is_gone, on_sqlite, summary, wait_for_count
from tests.worker.tasks import awork, noop, work


def start_one_of_each(start):
    jobs = [awork.enqueue("coroutine", seconds=100), work.enqueue("thread", "heed")]
    jobs.append(work.using(timeout=200).enqueue("process", "hold-gil", 100))
    worker = start()
    journal.wait("start", count=3)
    return worker, jobs


def wait_until_each_has_stopped():
    journal.wait("interrupted", "coroutine")
    journal.wait("end", "thread")
    wait_for(lambda: is_gone(journal.entries("start", "process")[0].pid))


def test_cancel_reaches_a_coroutine_a_thread_and_an_isolated_process(start):
    neighbour = awork.enqueue("neighbour", "gate")
    _, jobs = start_one_of_each(start)
    journal.wait("start", count=4)
    began = time.monotonic()
    assert [job.cancel() for job in jobs] == [False] * 3
    wait_until_each_has_stopped()
    assert time.monotonic() - began < 8
    assert [summary(ended(job)) for job in jobs] == [("cancelled", 1, [])] * 3
    journal.open_gate()
    assert_untroubled([neighbour])
    assert len(journal.entries("start")) == 4


def test_delete_stops_a_running_job_which_does_not_come_back(app, start):
    worker, jobs = start_one_of_each(start)
    assert [job.delete() for job in jobs] == [True] * 3
    wait_until_each_has_stopped()
    assert_untroubled([work.enqueue("next")])
    worker.stop()
    assert [app.jobs.get(job.id) for job in jobs] == [None] * 3


@on_sqlite
def test_a_thread_that_ignores_the_cancel_ends_cancelled(start):
    job = work.enqueue("a", "gate")
    start()
    journal.wait("start")
    job.cancel()
    assert job.refresh().status == "active"
    journal.open_gate()
    assert summary(ended(job)) == ("cancelled", 1, [])


@on_sqlite
def test_a_cancel_outlives_the_worker(start):
    job = work.enqueue("a", "gate")
    worker = start(lease=1)
    journal.wait("start")
    worker.kill()
    job.cancel()
    start(lease=1)
    assert ended(job).status == "cancelled"
    assert journal.tags("start") == ["a"]


def test_cancel_reaches_prefetched_jobs(app, queue, start):
    fast = [noop.prepare() for _ in range(2000)]
    *_, first = app.enqueue_many([*fast, work.prepare("first", "gate")])
    behind = app.enqueue_many(work.using(priority=-1).prepare("behind") for _ in range(20))
    worker = start(concurrency=1)
    journal.wait("start")
    app.jobs.cancel(name="work")
    assert {summary(ended(job))[:2] for job in behind} == {("cancelled", 0)}
    journal.open_gate()
    ended(first)
    worker.stop()
    assert journal.tags("start") == ["first"]


def test_pause_reaches_every_worker(app, queue, start):
    for worker in [start(concurrency=2, queues="default,other") for _ in range(2)]:
        worker.ready()
    app.enqueue_many(work.prepare("a", seconds=0.01) for _ in range(5000))
    wait_for(lambda: len({entry.worker for entry in journal.entries("start")}) == 2)
    queue.pause()
    assert_untroubled([work.using(queue="other").enqueue("other")])
    wait_for_count(queue, "active", 0)
    started = len(journal.entries("start"))
    time.sleep(1)
    assert len(journal.entries("start")) == started < 5000
    queue.resume()
    journal.wait("start", count=started + 10)
