"""Workers that are killed, frozen, or only seem dead."""

import os
import random
import signal
import sqlite3
import sys
import time
from contextlib import closing

import pytest

from tests.support.places import wait_for
from tests.worker import journal
from tests.worker.harness import (
    LEASE,
    PATIENCE,
    assert_untroubled,
    ended,
    is_gone,
    on_every_store,
    on_sqlite,
    summary,
    wait_for_count,
)
from tests.worker.tasks import awork, work


@on_every_store
def test_twenty_kills_lose_nothing(app, queue, start):
    app.enqueue_many(work.prepare(str(n), seconds=0.02) for n in range(1000))
    dice = random.Random(4)
    for _ in range(20):
        before = len(journal.entries("start"))
        worker = start(lease=1, concurrency=4)
        journal.wait("start", count=min(before + dice.randint(1, 20), 1000))
        worker.kill()
    assert start(lease=1, burst=True).exit_status() == 0
    assert {status: count for status, count in queue.counts().items() if count} == {"completed": 1000}
    assert len(set(journal.tags("end"))) == 1000


@on_sqlite
def test_a_killed_workers_job_runs_again_soon_at_the_default_lease(start):
    job = work.enqueue("a", "gate")
    first = start(lease=None)
    journal.wait("start")
    first.kill()
    journal.open_gate()
    second = start(lease=None).ready()
    ready_at = time.monotonic()
    assert_untroubled([job])
    assert journal.entries("start")[1].at - ready_at < 15
    assert "Took back its 1 jobs" in second.log


@on_sqlite
@pytest.mark.parametrize("how", ["sleep", "hold-gil"])
def test_children_die_with_their_supervisor(start, how):
    if how == "hold-gil" and sys.platform != "linux":
        pytest.skip("only Linux can end a process that holds the GIL")
    work.enqueue("shared", how, 100)
    work.using(timeout=200).enqueue("isolated", how, 100)
    worker = start(lease=1)
    journal.wait("start", count=2)
    children = worker.children()
    worker.signal(signal.SIGKILL)
    wait_for(lambda: all(map(is_gone, children)), 10, "the children to die")
    start(lease=1)
    journal.wait("start", count=4)
    assert not journal.entries("overlap")


@on_every_store
def test_jobs_that_hog_their_process_for_four_leases_start_once(app, place, start):
    for _ in range(2):
        start(concurrency=1, processes=2).ready()
    seconds = 4 * LEASE
    jobs = {"block": awork.enqueue("block", "block", seconds), "gil": work.enqueue("gil", "hold-gil", seconds)}
    if place.kind == "sqlite":  # it takes a core from the other tests, and no store can tell it from those two
        jobs["spin"] = work.enqueue("spin", "spin", seconds)
    assert_untroubled(jobs.values())
    assert sorted(journal.tags("start")) == list(jobs)


def freeze(worker, place):
    if place.kind != "sqlite":
        worker.signal(signal.SIGSTOP, group=True)
        return
    # Frozen with the write lock, it would stop everyone. So we hold the lock meanwhile.
    with closing(sqlite3.connect(place.url.removeprefix("sqlite:///"), timeout=PATIENCE)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        worker.signal(signal.SIGSTOP, group=True)
        os.waitid(os.P_PID, worker.pid, os.WSTOPPED | os.WNOWAIT)


@on_every_store
def test_a_worker_that_thaws_cannot_change_a_job_taken_from_it(app, place, start):
    job = work.enqueue("a", "gate")
    frozen = start(lease=1)
    journal.wait("start")
    other = start(lease=1).ready()
    freeze(frozen, place)
    journal.open_gate()
    assert job.result(PATIENCE) == other.pid
    other.stop()

    frozen.signal(signal.SIGCONT, group=True)
    journal.wait("end", "a", 2)
    assert work.enqueue("b").result(PATIENCE) == frozen.pid
    frozen.stop()
    assert job.refresh().result() == other.pid
    assert summary(job) == ("completed", 1, [])


@on_sqlite
def test_ten_lost_workers_fail_a_job_but_not_its_neighbours(app, queue, start):
    killer = work.enqueue("killer", "kill-worker")
    neighbours = app.enqueue_many(work.prepare(str(n), seconds=0.3) for n in range(3))
    worker = start(lease=0.5)

    def has_failed():
        nonlocal worker
        if not worker.is_running:
            worker = start(lease=0.5)
        return killer.refresh().status == "failed"

    wait_for(has_failed, 100)
    assert "10 lost workers" in killer.errors[-1].message
    assert_untroubled(neighbours)


@on_every_store
def test_skewed_clocks_rescue_nobody_and_keep_delays(app, queue, start):
    workers = [start(traits, concurrency=2) for traits in ("fast-clock", "slow-clock")]
    for worker in workers:
        worker.ready()
    held = app.enqueue_many(work.prepare(f"held-{n}", "gate") for n in range(3))
    assert {entry.worker for entry in journal.wait("start", count=3)} == {worker.pid for worker in workers}
    began = time.monotonic()
    delayed = work.using(delay=5).enqueue("delayed")
    assert 4.9 < journal.wait("start", "delayed")[0].at - began < 15
    assert abs((ended(delayed).finished_at - delayed.run_at).total_seconds()) < 15
    journal.open_gate()
    assert_untroubled(held)
    wait_for_count(queue, "completed", 4)
    assert len(journal.entries("start")) == 4
