"""`apply` and `drain`."""

import asyncio
import threading
from datetime import UTC, datetime, timedelta

import pytest

from stoker import App, Backoff, ConfigError, JobFailed, Unsupported, current_job
from stoker.testing import adrain, drain

from .tools import echo_task, failing_task, in_loop, recording_task


def test_apply_retries_here_and_touches_no_store(tmp_path):
    app = App(f"sqlite:///{tmp_path}/jobs.db", backoff=Backoff.fixed(0.01))

    @app.task
    def flaky() -> int:
        if current_job().attempt < 3:
            raise OSError
        return threading.get_ident()

    job = flaky.apply()
    assert (job.refresh().status, job.attempt, len(job.errors)) == ("completed", 3, 2)
    assert job.result() == threading.get_ident()
    assert job.errors[1].at - job.errors[0].at >= timedelta(seconds=0.01)

    failed = failing_task(app).using(attempts=2).apply()
    with pytest.raises(JobFailed, match="no route"):
        failed.result()
    with pytest.raises(Unsupported):
        failed.retry()
    assert failed.attempt == 2
    assert list(tmp_path.iterdir()) == []


@in_loop
async def test_async_callers_lend_their_loop(local):
    loop = asyncio.get_running_loop()

    @local.task
    async def is_at_home() -> bool:
        return asyncio.get_running_loop() is loop

    first = is_at_home.enqueue()
    assert await adrain(local) == 1
    second = is_at_home.enqueue()
    assert drain(local) == 1
    jobs = [first, await is_at_home.aapply(), second, is_at_home.apply()]
    assert [job.result() for job in jobs] == [True, True, False, False]


def test_apply_inside_a_job_shares_its_lifespan(local):
    opened = []

    @local.lifespan
    def resources():
        opened.append(1)
        yield

    inner = echo_task(local)

    @local.task
    async def outer() -> list[str]:
        return [inner.apply("inner").result(), current_job().name]

    assert outer.apply().result() == ["inner", outer.name]
    assert opened == [1]


def test_drain_follows_what_jobs_and_listeners_enqueue(app):
    record, seen = recording_task(app)

    @app.task
    def count_down(n: int):
        if n:
            count_down.using(queue=f"level {n}").enqueue(n - 1)

    app.queue("level 1").on("completed")(lambda job: record.enqueue("done"))
    count_down.enqueue(3)
    assert (drain(app), seen) == (5, ["done"])


def test_drain_stops_its_clock_wherever_a_job_is_due(app):
    @app.task
    def tick():
        tick.using(delay=3600).enqueue()

    began = datetime.now(UTC)
    tick.enqueue()
    assert drain(app, advance=timedelta(hours=3.5)) == 4
    assert drain(app, advance=1700) == 0
    assert drain(app, advance=100) == 1
    starts = [job.started_at for job in app.jobs.query(status="completed", sort="started_at")]
    assert [round((start - began) / timedelta(minutes=1)) for start in starts] == [0, 60, 120, 180, 240]


def test_the_clock_does_not_go_back(local):
    with pytest.raises(ConfigError, match="advance"):
        drain(local, advance=-1)


def test_an_interrupted_drain_gives_its_job_back(local):
    @local.task
    def interrupted():
        raise KeyboardInterrupt

    job = interrupted.enqueue()
    with pytest.raises(KeyboardInterrupt):
        drain(local)
    assert (job.refresh().status, job.attempt, local.workers()) == ("waiting", 0, [])
