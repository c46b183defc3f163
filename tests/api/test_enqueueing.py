"""One job at a time: from sync and async code, by name, and in what order."""

import asyncio
import os
import subprocess
import sys
from datetime import UTC, date, datetime, timedelta, timezone

import pytest

from stoker import ConfigError, InvalidArguments, StoreUnavailable, TooLarge
from stoker.testing import adrain, drain

from .tools import PATIENCE, echo_task, in_loop, nonzero, recording_task, total


def test_a_job_is_stored_and_then_run(app, make_app):
    @app.queue("mail").task(name="greet")
    def greet(to: str, times: int = 1) -> str:
        return f"hello {to}" * times

    began = datetime.now(UTC) - timedelta(seconds=1)
    job = greet.enqueue("Ann")
    elsewhere = make_app().jobs.get(job.id)
    for seen in (job, elsewhere):
        assert (seen.queue, seen.name, seen.arguments, seen.status) == ("mail", "greet", {"to": "Ann"}, "waiting")
        assert (seen.priority, seen.attempt, seen.attempts, seen.progress, seen.errors) == (0, 0, 3, 0, [])
        assert seen.started_at is seen.finished_at is None

    assert drain(app) == 1
    assert job.result() == elsewhere.result() == "hello Ann"
    assert (job.status, job.attempt) == ("completed", 1)
    assert began < job.created_at <= job.started_at <= job.finished_at < datetime.now(UTC) + timedelta(seconds=1)


def test_a_worker_runs_both_kinds_of_task(app):
    @app.task
    async def add(a: int, b: int) -> int:
        await asyncio.sleep(0)
        return a + b

    echo = echo_task(app)
    with app.worker():
        assert (add.enqueue(1, b=2).result(PATIENCE), echo.enqueue("x").result(PATIENCE)) == (3, "x")
    assert app.workers() == []


@in_loop
async def test_an_async_worker_runs_coroutines_on_the_callers_loop(app):
    loop, echo = asyncio.get_running_loop(), echo_task(app)

    @app.task
    async def is_at_home() -> bool:
        return asyncio.get_running_loop() is loop

    async with app.worker():
        assert await (await is_at_home.aenqueue()).aresult(PATIENCE) is True
        assert await (await echo.aenqueue(1)).aresult(PATIENCE) == 1


@in_loop
async def test_concurrent_enqueues_share_a_commit_and_keep_their_order(app, monkeypatch):
    (record, seen), sizes, add = recording_task(app), [], app.store.add
    monkeypatch.setattr(app.store, "add", lambda rows: (sizes.append(len(rows)), add(rows)))

    calls = [record.aenqueue(n) for n in range(30)]
    *jobs, refusal = await asyncio.gather(*calls, record.aenqueue(object()), return_exceptions=True)

    assert sizes == [30]
    assert isinstance(refusal, InvalidArguments)
    assert [job.arguments["value"] for job in jobs] == list(range(30))
    await adrain(app)
    assert seen == list(range(30))


@in_loop
async def test_a_cancelled_enqueue_leaves_its_batch_mates_alone(local):
    echo = echo_task(local)
    first, second = asyncio.create_task(echo.aenqueue(1)), asyncio.create_task(echo.aenqueue(2))
    await asyncio.sleep(0)
    first.cancel()
    assert [await second] == local.jobs.query()


@in_loop
async def test_an_outage_reaches_every_merged_caller_and_then_passes(local, monkeypatch):
    def refuse(rows):
        raise StoreUnavailable("down")

    echo = echo_task(local)
    with monkeypatch.context() as patch:
        patch.setattr(local.store, "add", refuse)
        errors = await asyncio.gather(*map(echo.aenqueue, range(3)), return_exceptions=True)
    assert [type(error) for error in errors] == [StoreUnavailable] * 3
    assert [await echo.aenqueue(4)] == local.jobs.query()


def test_one_app_serves_one_loop_after_another(local):
    echo = echo_task(local)
    assert len({asyncio.run(echo.aenqueue(n)) for n in range(3)}) == total(local) == 3


def test_a_job_sent_by_name_obeys_the_declaration(app, make_app):
    @app.task(name="ship", queue="depot", attempts=1)
    def ship(day: date) -> date:
        return day + timedelta(days=1)

    sender = make_app()
    good = sender.enqueue("ship", {"day": "2027-01-31"}, queue="depot")
    bad = sender.enqueue("ship", {"day": "soon"}, queue="depot", attempts=5)
    assert drain(app) == 2
    assert good.result() == "2027-02-01"
    assert app.jobs.get(good.id).result() == date(2027, 2, 1)
    assert (bad.refresh().status, bad.attempt, bad.errors[0].type) == ("failed", 1, "InvalidArguments")


def test_by_name_a_declared_task_is_checked_at_once(local):
    @local.task(name="ship", queue="depot")
    def ship(day: date): ...

    for day in (date(2027, 1, 31), "2027-01-31"):
        job = local.enqueue("ship", {"day": day})
        assert (job.queue, job.arguments) == ("depot", {"day": date(2027, 1, 31)})
    for arguments, words in [({"dya": 1}, "Did you mean 'day'"), ({}, "day"), ({"day": 3}, "a date"), ([1], "dict")]:
        with pytest.raises(InvalidArguments, match=words):
            local.enqueue("ship", arguments)
    assert total(local) == 2


def test_by_name_an_unknown_task_takes_plain_json_only(local):
    with pytest.raises(InvalidArguments, match="other: argument 'day' should be plain JSON"):
        local.enqueue("other", {"n": 1, "day": date.today()})
    with pytest.raises(TooLarge):
        local.enqueue("other", {"text": "x" * (1 << 20)})
    for name in ("", "a\nb", None, echo_task(local)):
        with pytest.raises(ConfigError, match="name"):
            local.enqueue(name)
    assert total(local) == 0


def test_a_job_waits_for_an_app_that_knows_its_task(app, make_app):
    job = app.enqueue("echo", {"value": 1}, attempts=1)
    assert drain(app) == 0
    assert (job.refresh().status, job.attempt) == ("waiting", 0)
    knowing = make_app()
    echo_task(knowing)
    assert drain(knowing) == job.result() == 1


def test_only_the_chosen_queues_are_served(app):
    record, seen = recording_task(app, queue="a")
    record.enqueue("a")
    record.using(queue="undeclared").enqueue("b")
    assert (drain(app, queues=["a"]), seen) == (1, ["a"])
    assert [queue.name for queue in app.queues()] == ["a", "undeclared"]
    assert (drain(app), seen) == (1, ["a", "b"])


def test_higher_priority_goes_first_and_equals_in_turn(app):
    record, seen = recording_task(app)
    priorities = [0, -(2**31), 5, 0, 2**31 - 1, 5, -1]
    for turn, priority in enumerate(priorities):
        record.using(priority=priority).enqueue(turn)
    drain(app)
    assert seen == [4, 2, 5, 0, 3, 6, 1]


def test_a_job_does_not_start_before_it_is_due(app):
    record, seen = recording_task(app)
    at = datetime.now(timezone(timedelta(hours=5))) + timedelta(hours=2)
    timed = record.using(run_at=at).enqueue("run_at")
    record.using(delay=timedelta(hours=1)).enqueue("delay")
    record.using(run_at=datetime(1950, 1, 1, tzinfo=UTC)).enqueue("past")
    never = record.using(run_at=datetime.max.replace(tzinfo=UTC)).enqueue("never")
    assert nonzero(app.queue("default").counts()) == {"waiting": 1, "delayed": 3}
    assert (timed.refresh().run_at, never.refresh().run_at.year) == (at, 9999)

    for advance, expected in [(3500, ["past"]), (100, ["past", "delay"]), (3600, ["past", "delay", "run_at"])]:
        drain(app, advance=advance)
        assert seen == expected


def test_a_worker_waits_out_a_delay(app):
    with app.worker(queues=["default"]):
        job = echo_task(app).using(delay=0.2).enqueue(1)
        job.result(PATIENCE)
    assert job.started_at - job.created_at >= timedelta(seconds=0.19)


FORKING = """
import asyncio, os, sys, stoker

app = stoker.App(sys.argv[1], namespace=sys.argv[2])

def enqueue_some():
    for _ in range(10):
        app.enqueue("t", {"pid": os.getpid()})
    asyncio.run(app.aenqueue("t", {"pid": os.getpid()}))

enqueue_some()
children = []
for _ in range(4):
    if (pid := os.fork()) == 0:
        enqueue_some()
        sys.exit()
    children.append(pid)
enqueue_some()
assert [os.waitpid(pid, 0)[1] for pid in children] == [0] * 4
enqueue_some()
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
def test_forked_children_enqueue_beside_their_parent(app, place):
    subprocess.run([sys.executable, "-c", FORKING, place.url, place.namespace], check=True, timeout=60)
    jobs = app.jobs.query(limit=1000)
    assert len({job.id for job in jobs}) == 7 * 11
    assert len({job.arguments["pid"] for job in jobs}) == 5
