"""Shared and isolated processes: how many, how busy, and for how long."""

import os
import signal
import time
from collections import Counter

import psutil
import pytest

from tests.support.places import wait_for
from tests.worker import journal
from tests.worker.harness import PATIENCE, assert_untroubled, is_gone, on_sqlite
from tests.worker.tasks import aswap, awork, context, isolated, swap, work

pytestmark = on_sqlite


def test_each_process_has_the_whole_concurrency(app, start):
    jobs = app.enqueue_many(work.prepare(str(n), "gate") for n in range(8))
    worker = start(processes=3, concurrency=2)
    assert Counter(entry.pid for entry in journal.wait("start", count=6)) == dict.fromkeys(worker.children(), 2)
    journal.open_gate()
    assert_untroubled(jobs)
    assert journal.most_at_once() == 6


def test_isolated_processes_run_one_job_at_a_time_and_are_reused(app, start):
    held = app.enqueue_many(isolated.prepare(str(n), "gate") for n in range(3))
    quick = app.enqueue_many(isolated.prepare("quick") for _ in range(60))
    start(queues="apart", concurrency=3)
    pool = {entry.pid for entry in journal.wait("start", count=3)}
    assert len(pool) == 3
    journal.open_gate()
    assert_untroubled(held + quick)
    assert {entry.pid for entry in journal.entries("start")} == pool


@pytest.mark.parametrize("processes", [1, 2])
def test_threads_coroutines_and_isolated_processes_share_the_concurrency(app, start, processes):
    kinds = [work, awork, isolated.using(queue="default")]
    held = app.enqueue_many(kinds[n % 3].prepare(f"held-{n}", "gate") for n in range(3 * processes))
    rest = app.enqueue_many(kinds[n * n // 7 % 3].prepare(str(n), seconds=n % 4 / 100) for n in range(200))
    start(concurrency=3, processes=processes)
    journal.wait("start", count=3 * processes)
    journal.open_gate()
    assert_untroubled(held + rest)
    assert journal.most_at_once() == 3 * processes


def test_processes_are_replaced_after_so_many_jobs_and_nothing_leaks(app, start):
    worker = start("lifespan", max_jobs=5).ready()
    files = psutil.Process(worker.pid).num_fds()
    assert_untroubled(app.enqueue_many(work.prepare(str(n)) for n in range(50)))
    runs = Counter(entry.pid for entry in journal.entries("start"))
    assert max(runs.values()) <= 5
    assert runs.total() == 50
    wait_for(lambda: len(worker.children()) == 1 and len(journal.entries("leave")) >= len(runs) - 1)
    wait_for(lambda: psutil.Process(worker.pid).num_fds() < files + 10, message="the old processes' files to close")


def test_a_long_last_job_does_not_hold_up_the_replacement(start):
    start(max_jobs=1)
    long = work.enqueue("long", "gate")
    journal.wait("start")
    assert_untroubled([work.enqueue("next")])
    journal.open_gate()
    assert_untroubled([long])


@pytest.mark.parametrize("task", [work, isolated.using(queue="default")], ids=["shared", "isolated"])
def test_a_process_that_has_grown_is_replaced_once_its_jobs_end(start, task):
    neighbour = work.enqueue("neighbour", "gate")
    worker = start(max_memory="140MB")
    assert_untroubled([task.enqueue("hoard", "hoard")])
    worker.wait_for_log("Replacing")
    assert_untroubled([task.enqueue("next")])
    (grown,), (fresh,) = journal.entries("start", "hoard"), journal.entries("start", "next")
    assert fresh.pid != grown.pid
    journal.open_gate()
    assert_untroubled([neighbour])
    wait_for(lambda: is_gone(grown.pid))


def test_the_lifespan_runs_once_in_each_process_that_runs_jobs(app, start):
    worker = start("lifespan", processes=2, concurrency=1).ready()
    jobs = [context.enqueue() for _ in range(6)] + [context.using(timeout=100).enqueue()]
    assert all(made_in == ran_in for made_in, ran_in in [job.result(PATIENCE) for job in jobs])
    children = sorted(worker.children())
    worker.stop()
    assert len(children) == 3
    assert [sorted(entry.pid for entry in journal.entries(kind)) for kind in ("enter", "leave")] == [children] * 2


def test_a_lifespan_that_raises_stops_the_start(app, start):
    job = work.enqueue("a")
    worker = start("broken-lifespan")
    assert worker.exit_status() != 0
    assert "RuntimeError: no coal" in worker.log
    assert (job.refresh().status, job.attempt) == ("waiting", 0)


def test_a_lifespan_that_raises_later_is_tried_again_with_pauses(start):
    journal.open_gate()
    worker = start("broken-lifespan").ready()
    journal.close_gate()
    os.kill(worker.children()[0], signal.SIGKILL)
    first, _, third, *_ = journal.wait("refused", count=3)
    assert third.at - first.at > 0.75
    job = work.enqueue("a")
    journal.open_gate()
    assert_untroubled([job])
    assert "no coal" in worker.log


def test_context_variables_do_not_leak_into_the_next_job(app, start):
    jobs = [swap.enqueue(str(n)) for n in range(10)] + [aswap.enqueue(str(n), n % 3 == 0) for n in range(20)]
    start(concurrency=2)
    assert {job.result(PATIENCE) for job in jobs} == {"unset"}


@pytest.mark.parametrize("state", ["idle", "full", "paused", "unknown task"])
def test_a_worker_with_nothing_to_do_does_not_spin(app, queue, start, state):
    if state == "paused":
        queue.pause()
    for _ in range(5 * (state != "idle")):
        app.enqueue("newcomer" if state == "unknown task" else "work", {"tag": "a", "seconds": 100})
    supervisor = psutil.Process(start(concurrency=2).ready().pid)
    family = [supervisor, *supervisor.children()]
    before = sum(sum(process.cpu_times()[:2]) for process in family)
    time.sleep(1.5)
    assert sum(sum(process.cpu_times()[:2]) for process in family) - before < 0.3
