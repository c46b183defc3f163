"""Which job starts when."""

import time

import psutil
import pytest

from tests.worker import journal
from tests.worker.harness import assert_untroubled, on_sqlite, wait_for_count
from tests.worker.tasks import noop, work


def test_a_delay_of_five_leases_starts_once_and_not_early(start):
    workers = [start(lease=1) for _ in range(3)]
    began = time.monotonic()
    assert_untroubled([work.using(delay=5).enqueue("a")])
    for worker in workers:
        worker.ready().stop()
    (entry,) = journal.entries("start")
    assert entry.at - began > 4.99


def test_jobs_due_tomorrow_cost_a_worker_nothing(app, start):
    supervisor = psutil.Process(start().ready().pid)
    assert_untroubled([work.enqueue("warm-up")])
    memory = supervisor.memory_info().rss
    tomorrow = noop.using(delay=86_400)
    app.enqueue_many((tomorrow.prepare() for _ in range(50_000)), atomic=False)
    job = work.enqueue("now")
    began = time.monotonic()
    assert_untroubled([job])
    assert journal.entries("start", "now")[0].at - began < 5
    assert supervisor.memory_info().rss - memory < 25 << 20  # SQLite's page cache may fill


@pytest.mark.parametrize("fast_jobs", [0, 2000])
def test_a_high_priority_job_starts_second(app, queue, start, fast_jobs):
    fast = [noop.prepare() for _ in range(fast_jobs)]
    app.enqueue_many(fast + [work.prepare(str(n), "gate") for n in range(20)])
    start(concurrency=1, log_level="warning")
    journal.wait("start")
    work.using(priority=10).enqueue("urgent")
    wait_for_count(queue, "active", 1)  # what was prefetched has been handed back
    time.sleep(0.3)
    journal.open_gate()
    wait_for_count(queue, "completed", fast_jobs + 21)
    assert journal.tags("start")[1] == "urgent"


@on_sqlite
def test_queues_take_turns(app, start):
    for name in "abc":
        app.enqueue_many(work.using(queue=name).prepare(name, seconds=0.06) for _ in range(6))
    assert start(queues="a,b,c", concurrency=1, burst=True).exit_status() == 0
    assert "".join(journal.tags("start")) == "abc" * 6


@on_sqlite
def test_a_flood_on_one_queue_does_not_starve_another(app, queue, start):
    app.enqueue_many(noop.prepare() for _ in range(30_000))
    job = work.using(queue="other").enqueue("a")
    start(queues="default,other", log_level="warning")
    assert_untroubled([job])
    wait_for_count(queue, "completed", 30_000)
    (last,) = app.jobs.query(queue="default", sort="-finished_at", limit=1)
    assert job.finished_at < last.finished_at
