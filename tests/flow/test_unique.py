"""Unique jobs."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest

from stoker import Backoff, ConfigError, InvalidArguments, JobFailed, KeyTaken
from stoker.testing import drain
from tests.api.tools import echo_task, failing_task, in_loop, leftovers, total


def test_a_key_is_held_from_insert_to_ending(app):
    fail = failing_task(app, unique=True, attempts=2, backoff=Backoff.fixed(60))
    first = fail.using(delay=10).enqueue(1)
    for advance in (0, 11):
        drain(app, advance=advance)
        again = fail.enqueue(1)
        assert (again, again.duplicate, again.status, first.duplicate) == (first, True, "delayed", False)
    drain(app, advance=61)
    assert leftovers(app) == {}
    assert not fail.enqueue(1).duplicate


def test_a_running_job_still_holds_its_key(app):
    @app.task(unique=True)
    def again() -> bool:
        return again.enqueue().duplicate

    job = again.enqueue()
    assert (drain(app), job.result(0)) == (1, True)


@pytest.mark.parametrize("ending", ["cancel", "delete"])
def test_ending_a_job_by_hand_frees_its_key(app, ending):
    echo = echo_task(app, unique=True)
    getattr(echo.enqueue(1), ending)()
    assert leftovers(app) == {}
    assert not echo.enqueue(1).duplicate


def test_bulk_finds_duplicates_in_the_store_and_in_the_call(app):
    echo, plain = echo_task(app, unique="{value}"), echo_task(app, name="plain")
    first = echo.enqueue(0)
    jobs = app.enqueue_many([*(echo.prepare(n % 3) for n in range(6)), plain.prepare(0), plain.prepare(0)])
    assert [job.duplicate for job in jobs] == [True, False, False, True, True, True, False, False]
    assert jobs[:6] == [first, *jobs[1:3]] * 2
    assert [job.arguments["value"] for job in jobs[:6]] == [0, 1, 2] * 2
    assert total(app) == 5


def test_racing_clients_store_one_job_per_key(make_app):
    tasks = [echo_task(make_app(), unique=True) for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda task: [task.enqueue(n) for n in range(25)], tasks))
    assert all(jobs == answers[0] for jobs in answers)
    assert sum(not job.duplicate for jobs in answers for job in jobs) == total(tasks[0].app) == 25


@in_loop
async def test_merged_async_calls_store_one_job_per_key(app):
    echo = echo_task(app, unique=True)
    jobs = await asyncio.gather(*(echo.aenqueue(n % 5) for n in range(50)))
    assert (len(set(jobs)), sum(job.duplicate for job in jobs), total(app)) == (5, 45, 5)


def test_a_retry_needs_the_key(app):
    fail = failing_task(app, unique=True, attempts=1)
    old, other = fail.enqueue(1), fail.enqueue(2)
    drain(app)
    new = fail.enqueue(1)
    with pytest.raises(KeyTaken, match=f"job {new.id} has its unique key"):
        old.retry()
    assert app.jobs.retry(queue="default") == 1
    assert (old.refresh().status, other.refresh().status) == ("failed", "waiting")
    assert fail.enqueue(2) == other
    drain(app)
    assert app.jobs.retry(queue="default") == 2  # one of the two with the key 1


def test_equal_calls_are_one_key(local):
    @local.task(unique=True)
    def f(a: int | bool | str, b: int = 0, tags: frozenset[str] = frozenset(), more: dict[str, int] | None = None): ...

    first = f.enqueue(1)
    assert f.enqueue(1, 0) == f.enqueue(a=1) == local.enqueue(f.name, {"b": 0, "a": 1}) == first
    assert len({first, f.enqueue("1"), f.enqueue(True), f.enqueue(1, 1)}) == 4
    assert f.enqueue(2, more={"x": 1, "y": 2}) == f.enqueue(2, more={"y": 2, "x": 1})
    words = [str(n) for n in range(200)]
    assert f.enqueue(3, tags=frozenset(words)) == f.enqueue(3, tags=frozenset(reversed(words)))


def test_using_sets_or_lifts_uniqueness_and_keys_are_per_task(local):
    echo, other = echo_task(local, unique=True), echo_task(local, name="other")
    echo.enqueue(1)
    assert not echo.using(unique=False).enqueue(1).duplicate
    assert not other.using(unique=True).enqueue(1).duplicate
    assert [other.using(unique="nightly").enqueue(n).duplicate for n in range(2)] == [False, True]


def test_a_sender_without_the_task_obeys_what_workers_publish(app, make_app):
    echo = echo_task(app, unique="{value}", queue="mail")
    drain(app)
    first = echo.enqueue("a")
    sender = make_app()
    assert sender.enqueue("echo", {"value": "a"}) == first
    assert sender.enqueue("echo", {"value": "b"}).queue == "mail"
    assert echo.enqueue("b").duplicate


def test_before_any_worker_has_run_a_duplicate_by_name_is_cancelled(app, make_app):
    first, second = (make_app().enqueue("echo", {"value": 1}) for _ in range(2))
    echo_task(app, unique=True)
    assert drain(app) == 1
    with pytest.raises(JobFailed, match=f"duplicate of job {first.id}"):
        second.result(0)
    assert leftovers(app) == {}


def test_cancelling_an_unadmitted_duplicate_does_not_free_the_key(app, make_app):
    echo = echo_task(app, unique=True)
    holder = echo.using(delay=60).enqueue(1)
    assert make_app().enqueue("echo", {"value": 1}).cancel()
    assert echo.enqueue(1) == holder


def test_a_template_must_name_parameters(local):
    for template, complaint in (
        ("{valeu}", "Did you mean 'value'"),
        ("fixed", "names no parameter"),
        ("{", "not a templ"),
    ):
        with pytest.raises(ConfigError, match=complaint):
            echo_task(local, unique=template)
    with pytest.raises(ConfigError, match="not a parameter"):
        echo_task(local).using(unique="{nothing}")
    with pytest.raises(InvalidArguments, match="no 'nothing'"):
        local.enqueue("elsewhere", {"value": 1}, unique="{nothing}")
    assert total(local) == 0


def test_a_sender_by_name_need_not_write_the_arguments_as_we_would(app, make_app):
    @app.task(name="f", unique=True)
    def f(a: float, b: int = 0, **more: int): ...

    drain(app)
    first, sender = f.enqueue(2.0, c=1), make_app()
    assert sender.enqueue("f", {"c": 1, "b": 0, "a": 2}) == first
    assert sender.enqueue("f", {"c": 1, "b": False, "a": 2}) != first


def test_a_sender_by_name_can_lift_uniqueness_before_any_worker_has_run(app, make_app):
    for _ in range(2):
        make_app().enqueue("echo", {"value": 1}, unique=False)
    echo_task(app, unique=True)
    assert drain(app) == 2


def test_admitting_a_job_runs_none_of_its_validators(app, make_app):
    @dataclass
    class Order:
        id: int

        def __post_init__(self):
            raise KeyError(self.id)

    job = make_app().enqueue("ship", {"order": {"id": 1}})

    @app.task(name="ship", unique=True, attempts=1)
    def ship(order: Order): ...

    assert (drain(app), job.refresh().errors[0].type) == (1, "KeyError")
