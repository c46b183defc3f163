"""Events, lifespans and plugins, under each way of running jobs."""

import asyncio
from contextlib import contextmanager, suppress
from contextvars import ContextVar

import pytest

from stoker import Backoff, ConfigError, InvalidArguments, Plugin, current_job
from stoker.testing import adrain, drain
from tests.support.places import wait_for

from .tools import echo_task, eventually, failing_task, in_loop, total

EVENTS = ("started", "progress", "retrying", "completed", "failed", "cancelled")


def _is_idle(app):
    return not total(app, status=["waiting", "delayed", "active"])


def _worker(app):
    with app.worker():
        wait_for(lambda: _is_idle(app))


@in_loop
async def _async_worker(app):
    async with app.worker():
        await eventually(lambda: _is_idle(app))


@pytest.fixture(
    params=[drain, lambda app: asyncio.run(adrain(app)), _worker, _async_worker],
    ids=["drain", "adrain", "with", "async with"],
)
def run_all(request):
    return request.param


@pytest.mark.parametrize("is_async", [False, True])
def test_listeners_hear_a_jobs_whole_life(local, run_all, is_async):
    heard = []

    def listener_for(event):
        async def hear_later(job):
            await asyncio.sleep(0)
            hear(job)

        def hear(job):
            heard.append((job.name, event, job.attempt, job.status))

        return hear_later if is_async else hear

    for event in EVENTS:
        local.on(event)(listener_for(event))

    @local.task(name="flaky", backoff=Backoff.fixed(0))
    def flaky():
        if current_job().attempt == 1:
            raise OSError
        current_job().report_progress(50)

    flaky.enqueue()
    failing_task(local, attempts=1).enqueue()
    echo_task(local).enqueue(1).cancel()
    run_all(local)
    assert sorted(heard) == [
        ("echo", "cancelled", 0, "cancelled"),
        ("fail", "failed", 1, "failed"),
        ("fail", "started", 1, "active"),
        ("flaky", "completed", 2, "completed"),
        ("flaky", "progress", 2, "active"),
        ("flaky", "retrying", 1, "waiting"),
        ("flaky", "started", 1, "active"),
        ("flaky", "started", 2, "active"),
    ]


def test_a_queues_listener_hears_its_own_jobs_once_they_are_stored(app, caplog):
    heard, echo = [], echo_task(app)
    app.on("completed")(lambda job: 1 / 0)
    app.queue("mail").on("completed")(lambda job: heard.append((job.result(0), app.jobs.get(job.id).status)))
    jobs = [echo.enqueue("other"), echo.using(queue="mail").enqueue("mine")]
    _worker(app)
    assert heard == [("mine", "completed")]
    assert [job.result(0) for job in jobs] == ["other", "mine"]
    assert caplog.text.count("ZeroDivisionError") == 2


def test_lifespans_of_both_kinds_surround_all_jobs(local, run_all):
    steps = []

    @local.lifespan
    def blocking():
        steps.append("open blocking")
        yield {"http": "client"}
        steps.append("close blocking")

    @local.lifespan
    async def awaiting():
        async with asyncio.TaskGroup():  # which must be left by the task that entered it
            steps.append("open awaiting")
            yield {"loop": asyncio.get_running_loop()}
        steps.append("close awaiting")

    @local.task
    def plain():
        steps.append(current_job().context["http"] == "client")

    @local.task
    async def coroutine():
        steps.append(current_job().context["loop"] is asyncio.get_running_loop())

    local.enqueue_many([plain.prepare(), coroutine.prepare(), coroutine.prepare()])
    run_all(local)
    assert steps == ["open blocking", "open awaiting", True, True, True, "close awaiting", "close blocking"]


def test_a_lifespan_that_fails_starts_no_job(local, run_all):
    @local.lifespan
    async def broken():
        raise OSError("no database")
        yield

    job = echo_task(local).enqueue(1)
    with pytest.raises(OSError, match="no database"):
        run_all(local)
    assert (job.refresh().status, job.attempt) == ("waiting", 0)


def test_only_dicts_of_several_lifespans_can_be_merged(local):
    def resource():
        yield "client"

    @local.task
    def look() -> str:
        return current_job().context

    local.lifespan(resource)
    assert look.apply().result() == "client"
    local.lifespan(resource)
    with pytest.raises(ConfigError, match="dict"):
        look.apply()


def test_a_plugin_carries_context_from_the_enqueue_to_the_run(app, run_all):
    trace = ContextVar("trace", default="none")

    class Tracing(Plugin):
        @contextmanager
        def around_enqueue(self, jobs):
            for job in jobs:
                job.metadata["trace"] = trace.get()
            yield

        @contextmanager
        def around_run(self, job):
            if "trace" in job.metadata:
                trace.set(job.metadata["trace"])  # never reset: it must not reach the next job
            yield

    @app.task
    def plain() -> str:
        return trace.get()

    @app.task
    async def coroutine() -> str:
        return trace.get()

    async def enqueue(name, task):
        trace.set(name)
        return await task.using(priority=1).aenqueue()

    async def enqueue_both():
        return await asyncio.gather(enqueue("a", plain), enqueue("b", coroutine))

    untraced = [plain.enqueue(), coroutine.enqueue()]
    app.use(Tracing())
    jobs = asyncio.run(enqueue_both()) + untraced
    run_all(app)
    assert [job.result(0) for job in jobs] == ["a", "b", "none", "none"]


def test_plugins_nest_and_cannot_swallow_a_failure(local):
    steps = []

    class Swallowing:
        def __init__(self, name):
            self.name = name

        @contextmanager
        def around_run(self, job):
            steps.append(self.name)
            with suppress(OSError):
                yield
            steps.append(self.name)

    local.use(Swallowing("outer"))
    local.use(Swallowing("inner"))
    assert failing_task(local, attempts=1).apply().status == "failed"
    assert steps == ["outer", "inner", "inner", "outer"]


def test_a_plugin_can_stop_an_enqueue(local):
    class Guard(Plugin):
        @contextmanager
        def around_enqueue(self, jobs):
            if len(jobs) > 1:
                raise PermissionError
            jobs[0].metadata["n"] = 1
            yield

    local.use(Guard())
    echo = echo_task(local)
    with pytest.raises(PermissionError):
        local.enqueue_many([echo.prepare(1)] * 2)
    with pytest.raises(InvalidArguments, match="metadata"):
        echo.enqueue(1)
    assert total(local) == 0
