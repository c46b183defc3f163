"""Events, progress and `app.workers()`."""

import signal

import pytest

from tests.support.places import wait_for
from tests.worker import journal
from tests.worker.harness import PATIENCE, ended, on_sqlite
from tests.worker.tasks import awork, once, work

ENDINGS = ("completed", "failed", "cancelled")


def endings():
    return sorted((entry.tag, entry.kind, entry.stored) for entry in journal.entries() if entry.kind in ENDINGS)


def test_each_event_is_raised_once_and_only_when_it_is_stored(start):
    work.enqueue("good")
    work.using(attempts=2).enqueue("bad", "ValueError")
    work.using(timeout=100, attempts=1).enqueue("crash", "exit")
    doomed = awork.enqueue("doomed", seconds=100)
    worker = start("events")
    journal.wait("start", "doomed")
    doomed.cancel()
    wait_for(lambda: len(endings()) >= 4, PATIENCE)
    worker.stop()
    expected = {"bad": "failed", "crash": "failed", "doomed": "cancelled", "good": "completed"}
    assert endings() == [(tag, ending, ending) for tag, ending in expected.items()]
    assert journal.tags("retrying") == ["bad"]
    assert sorted(journal.tags("started")) == ["bad", "bad", "crash", "doomed", "good"]


@on_sqlite
@pytest.mark.parametrize("max_jobs", [None, 1], ids=["plain", "recycled"])
def test_a_job_that_ends_during_the_grace_raises_its_event(start, max_jobs):
    work.enqueue("a", "gate")
    worker = start("events", max_jobs=max_jobs)
    journal.wait("start")
    worker.signal(signal.SIGTERM)
    worker.wait_for_log("Stopping")
    journal.open_gate()
    assert worker.exit_status() == 0
    assert endings() == [("a", "completed", "completed")]


@on_sqlite
def test_a_job_that_fails_as_the_grace_ends_raises_its_event(start):
    once.enqueue("once", "gate")
    work.enqueue("other", "gate")
    worker = start("events", queues=None, grace=0.1)
    journal.wait("start", count=2)
    worker.stop()
    assert endings() == [("once", "failed", "failed")]
    assert not journal.entries("retrying")


def test_progress_is_stored_while_the_job_runs(start):
    job = work.enqueue("a", "progress")
    start("events")
    wait_for(lambda: job.refresh().progress == 40, PATIENCE)
    journal.wait("progress")
    journal.open_gate()
    assert ended(job).status == "completed"


def test_workers_shows_who_is_alive_and_what_each_runs(app, start):
    job = work.enqueue("a", "gate")
    busy, idle = start(concurrency=3), start(queues="other")

    def running():
        return {info.pid: [(each.id, each.name) for each in info.running] for info in app.workers()}

    wait_for(lambda: running() == {busy.pid: [(job.id, "work")], idle.pid: []}, PATIENCE)
    idle.kill()
    wait_for(lambda: list(running()) == [busy.pid], PATIENCE)
    busy.signal(signal.SIGTERM)
    (info,) = wait_for(lambda: [info for info in app.workers() if info.stopping])
    assert (info.queues, info.processes, info.concurrency) == (["default"], 1, 3)
    journal.open_gate()
    assert busy.exit_status() == 0
    assert app.workers() == []
