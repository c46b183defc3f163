"""pause, cancel, retry, delete and clean, and the async twins."""

import asyncio
import inspect
import re
import threading
from datetime import UTC, datetime

import pytest

from stoker import App, ConfigError, Job, NotFound, Queue, Task, current_job
from stoker.jobs import Jobs
from stoker.testing import adrain, drain
from tests.support.places import wait_for

from .tools import PATIENCE, echo_task, failing_task, in_loop, nonzero, recording_task, total


def test_a_pause_reaches_every_worker_and_only_its_queue(app, make_app):
    echo, operator = echo_task(app, queue="mail"), make_app()
    other = echo.using(queue=app.queue("other").name)
    operator.queue("mail").pause()
    held = echo.enqueue(1)
    assert app.queue("mail").is_paused()
    assert drain(app, advance=60) == 0
    with app.worker():
        assert other.enqueue(2).result(PATIENCE) == 2
        assert held.refresh().status == "waiting"
        operator.queue("mail").resume()
        assert held.result(PATIENCE) == 1


def test_an_empty_paused_queue_is_listed(app, make_app):
    make_app().queue("idle").pause()
    assert [(queue.name, queue.is_paused()) for queue in app.queues()] == [("idle", True)]


def test_cancel_says_whether_the_job_will_never_start(app):
    record, seen = recording_task(app)
    done = record.enqueue("done")
    drain(app)
    waiting, delayed = record.enqueue("waiting"), record.using(delay=60).enqueue("delayed")
    assert [job.cancel() for job in (waiting, waiting, delayed, done)] == [True, True, True, False]
    drain(app, advance=60)
    assert seen == ["done"]
    assert [job.refresh().status for job in (waiting, delayed, done)] == ["cancelled", "cancelled", "completed"]


def test_a_running_job_is_told_to_stop(app):
    started, stopped = threading.Semaphore(0), []

    @app.task
    def plain():
        started.release()
        stopped.append(wait_for(lambda: current_job().cancelled))

    @app.task
    async def coroutine():
        started.release()
        try:
            await asyncio.Event().wait()
        finally:
            stopped.append(True)

    jobs = [plain.enqueue(), coroutine.enqueue()]
    with app.worker(lease=2):
        assert all(started.acquire(timeout=PATIENCE) for _ in jobs)
        for job in jobs:
            job.cancel()
        wait_for(lambda: total(app, status="cancelled") == 2)
    assert stopped == [True, True]


def test_a_job_cancelled_during_a_drain_ends_cancelled(app):
    seen = []

    @app.task
    def work():
        seen.extend([current_job().cancelled, app.jobs.get(current_job().id).cancel(), current_job().cancelled])

    job = work.enqueue()
    drain(app)
    assert (seen, job.refresh().status) == ([False, False, True], "cancelled")


def test_retry_starts_a_job_afresh_and_keeps_its_errors(app):
    job = failing_task(app, attempts=2).enqueue()
    assert not job.retry()
    drain(app)
    assert job.retry()  # a delayed job runs now
    assert drain(app) == 1
    assert job.retry()
    assert (job.status, job.attempt, job.finished_at, len(job.errors)) == ("waiting", 0, None, 2)
    assert drain(app, advance=60) == 2


def test_a_deleted_job_is_gone(app):
    job = echo_task(app).enqueue(1)
    assert [job.delete(), job.delete(), app.jobs.get(job.id), drain(app)] == [True, False, None, 0]
    for call in (job.refresh, job.result, job.retry, job.cancel):
        with pytest.raises(NotFound, match=job.id):
            call()


def test_many_jobs_are_changed_by_filter(app):
    fail, queue = failing_task(app, attempts=1), app.queue("default")
    app.enqueue_many(fail.prepare(n % 2) for n in range(6))
    echo_task(app).enqueue(1)
    drain(app)
    assert app.jobs.retry(arguments={"value": 1}) == 3
    assert nonzero(queue.counts()) == {"waiting": 3, "failed": 3, "completed": 1}
    assert app.jobs.cancel(queue="default") == 3
    assert queue.retry_failed() == 3
    assert app.jobs.retry(status="cancelled") == 3
    assert app.jobs.delete(name="fail") == 6
    assert nonzero(queue.counts()) == {"completed": 1}


def test_a_change_reaches_more_jobs_than_one_read_gives(app):
    app.enqueue_many([app.prepare("t")] * 700)
    counts = [app.jobs.cancel(name="t"), app.jobs.retry(status="cancelled"), app.jobs.delete(status="waiting")]
    assert (counts, total(app)) == ([700] * 3, 0)


@pytest.mark.parametrize("filters", [{}, {"queue": None}, {"arguments": {}}])
def test_a_change_needs_a_filter(local, filters):
    for change in (local.jobs.retry, local.jobs.cancel, local.jobs.delete):
        with pytest.raises(ConfigError, match="needs a filter"):
            change(**filters)


def test_clean_goes_by_when_a_job_ended(app):
    echo, queue = echo_task(app), app.queue("default")
    echo.enqueue("old")
    other = echo.using(queue="other").enqueue("old")
    failing_task(app, attempts=1).enqueue()
    recent = echo.using(delay=3600).enqueue("created long ago")
    drain(app, advance=3600)
    assert queue.clean(older_than=1800) == 1
    assert queue.clean(older_than=1800, status=["failed", "cancelled"]) == 1
    assert app.jobs.query() == [recent, other]
    assert queue.clean() == 1


@in_loop
async def test_the_async_twins_do_the_same(app):
    echo, queue, jobs = echo_task(app), app.queue("default"), app.jobs
    failing_task(app, attempts=1)
    first, second = await app.aenqueue_many([echo.prepare(1), echo.prepare(2)])
    failed = await app.aenqueue("fail")
    await queue.apause()
    assert (await queue.ais_paused(), await queue.apeek(), await adrain(app)) == (True, first, 0)
    await queue.aresume()
    assert await second.acancel()
    assert (await adrain(app), await first.aresult(), (await failed.arefresh()).status) == (2, 1, "failed")
    assert nonzero(await queue.acounts()) == {"completed": 1, "failed": 1, "cancelled": 1}
    assert (await jobs.aget(first.id), await jobs.aquery(name="fail")) == (first, [failed])
    assert (await jobs.aaggregate(), await app.aqueues(), await app.aworkers()) == ([{"count": 3}], [queue], [])
    assert (await queue.aretry_failed(), await second.aretry(), await jobs.acancel(name="fail")) == (1, True, 1)
    assert (await jobs.aretry(status="cancelled"), await jobs.adelete(name="fail")) == (1, 1)
    assert (await queue.aclean(), await second.adelete(), total(app)) == (1, True, 0)
    await app.aclose()


@pytest.mark.parametrize("owner", [App, Jobs, Queue, Job, Task])
def test_a_twin_takes_what_its_sync_method_takes(owner):
    twins = inspect.getmembers(owner, inspect.iscoroutinefunction)
    assert twins
    for name, twin in twins:
        # A twin may also take an async iterable.
        taken = re.sub(r" \| [\w.]+AsyncIterable\[\S+\]", "", str(inspect.signature(twin)))
        assert taken == str(inspect.signature(getattr(owner, name.removeprefix("a")))), name


def test_a_retry_by_end_takes_only_failed_jobs_unless_a_status_is_given(app):
    echo, long_ago = echo_task(app), datetime(2020, 1, 1, tzinfo=UTC)
    jobs = [failing_task(app, attempts=1).enqueue(), echo.enqueue(1), echo.enqueue(2)]
    jobs[2].cancel()
    drain(app)
    assert app.jobs.retry(finished_after=long_ago) == 1
    assert [job.refresh().status for job in jobs] == ["waiting", "completed", "cancelled"]
    assert app.jobs.retry(finished_after=long_ago, status="cancelled") == 1
