"""Limits and order hold across real workers."""

import itertools

from tests.support.places import wait_for
from tests.worker import journal
from tests.worker.harness import PATIENCE, assert_untroubled, ended, on_sqlite, wait_for_count
from tests.worker.tasks import alone, in_order, keyed, rated, work


def test_no_second_sees_more_starts_than_the_rate(app, start):
    for worker in [start() for _ in range(4)]:
        worker.ready()
    jobs = app.enqueue_many(rated.prepare(f"rated {n}") for n in range(30))
    assert_untroubled([work.enqueue("free"), *jobs])
    starts = [entry.at for entry in journal.entries("start") if entry.tag != "free"]
    assert len(starts) == 30
    assert min(later - first for first, later in zip(sorted(starts), sorted(starts)[5:], strict=False)) >= 1
    assert journal.entries("start", "free")[0].at < max(starts)


def test_eight_workers_released_together_never_run_two_at_once(app, queue, start):
    queue.pause()
    jobs = app.enqueue_many(alone.prepare(str(n), seconds=0.002) for n in range(60))
    for worker in [start(lease=10) for _ in range(8)]:
        worker.ready()
    queue.resume()
    assert_untroubled(jobs)
    assert journal.most_at_once() == 1


def test_a_slot_is_freed_when_its_worker_is_killed(app, queue, start):
    first = start()
    holder = alone.enqueue("holder", "gate")
    journal.wait("start")
    behind = alone.enqueue("behind")
    wait_for_count(queue, "blocked", 1)
    first.kill()
    journal.open_gate()
    start()
    assert_untroubled([holder, behind])
    assert app.store.scan("gate:") == {}


def test_order_holds_through_retries_crashes_and_a_lost_worker(app, start):
    troubles = {3: "ValueError", 6: "exit", 9: "gate"}
    jobs = app.enqueue_many(in_order.prepare(who, n, troubles.get(n, "sleep")) for n in range(12) for who in "ab")
    workers = {worker.pid: worker for worker in (start(), start())}
    wait_for(lambda: [entry for entry in journal.entries("step") if entry.number == 9], PATIENCE)
    workers[next(entry for entry in journal.entries("step") if entry.number == 9).worker].kill()
    journal.open_gate()
    assert {ended(job).status for job in jobs} == {"completed"}
    for who in "ab":
        numbers = [entry.number for entry in journal.entries("step", who)]
        assert [number for number, _ in itertools.groupby(numbers)] == list(range(12))
        assert len(numbers) > 12


@on_sqlite
def test_a_burst_waits_for_a_rate(app, start):
    app.enqueue_many(rated.prepare(str(n)) for n in range(12))
    assert start(burst=True).exit_status() == 0
    assert len(journal.entries("end")) == 12


@on_sqlite
def test_a_stop_gives_back_the_jobs_that_waited_for_a_key(app, queue, start):
    app.enqueue_many(keyed.prepare(str(n // 4)) for n in range(20_000))
    worker = start(concurrency=100, log_level="warning")
    wait_for(lambda: queue.counts()["completed"] > 500, PATIENCE)
    worker.stop()
    assert queue.counts()["active"] == 0


@on_sqlite
def test_a_burst_sees_a_long_cascade_through(queue, app, start):
    last = first = work.enqueue("first")
    for _ in range(1_500):
        last = work.using(after=last).prepare("link")
    app.enqueue_many([last])
    first.cancel()
    assert start(burst=True).exit_status() == 0
    assert queue.counts()["failed"] == 1_500
