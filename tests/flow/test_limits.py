"""Concurrency and rates, on tasks and queues."""

import asyncio

import pytest

from stoker import App, ConfigError, Fatal, Limits, current_job
from stoker.options import Rate
from stoker.testing import drain
from tests.api.tools import PATIENCE, echo_task, leftovers, recording_task, total
from tests.support.places import wait_for


@pytest.fixture
def opened():
    """The names of the jobs that may finish."""
    return set()


def holding_task(app, opened, **options):
    @app.task(**{"name": "hold", **options})
    async def hold(name: str, fails: bool = False) -> None:
        while name not in opened and "all" not in opened:
            await asyncio.sleep(0.002)
        if fails:
            raise Fatal

    return hold


def stands_at(app, **counts):
    wait_for(lambda: {g["status"]: g["count"] for g in app.jobs.aggregate("status")} == counts, message=str(counts))


def timed_task(app, **options):
    starts = []

    @app.task(**{"name": "timed", **options})
    def timed() -> None:
        starts.append(current_job().started_at.timestamp())

    return timed, starts


def most_within(seconds, starts):
    return max(sum(first <= other < first + seconds for other in starts) for first in starts)


def test_a_tasks_and_a_queues_concurrency_both_apply(app, opened):
    app.queue("default", concurrency=3)
    narrow, wide = holding_task(app, opened, concurrency=1), holding_task(app, opened, name="wide")
    elsewhere = echo_task(app, queue="other")
    with app.worker(grace=0):
        jobs = app.enqueue_many([narrow.prepare("n")] * 5 + [wide.prepare("w")] * 5)
        stands_at(app, active=3, blocked=7)
        assert total(app, name="hold", status="active") == 1
        assert elsewhere.enqueue(1).result(PATIENCE) == 1
        opened.add("all")
        for job in jobs:
            job.result(PATIENCE)
    assert {job.attempt for job in jobs} == {1}
    assert leftovers(app) == {}


def test_a_tasks_concurrency_spans_queues(app, opened):
    hold = holding_task(app, opened, concurrency=1)
    app.queue("other")
    with app.worker(grace=0):
        jobs = [hold.enqueue("a"), hold.using(queue="other").enqueue("a")]
        stands_at(app, active=1, blocked=1)
        opened.add("a")
        assert [job.result(PATIENCE) for job in jobs] == [None, None]


def test_every_ending_frees_a_slot_and_the_highest_priority_gets_it(app, opened):
    hold = holding_task(app, opened, concurrency=1)
    with app.worker(lease=2, grace=0):
        for ending in ("succeed", "fail", "cancel", "delete"):
            holder = hold.enqueue(ending, ending == "fail")
            wait_for(lambda holder=holder: holder.refresh().status == "active")
            low, high = hold.enqueue("follower"), hold.using(priority=1).enqueue("follower")
            wait_for(lambda: total(app, status="blocked") == 2)
            opened.add("follower")
            getattr(holder, ending)() if ending in ("cancel", "delete") else opened.add(ending)
            low.result(PATIENCE)
            assert high.refresh().finished_at <= low.started_at
    assert leftovers(app) == {}


def test_a_rate_spends_no_attempt_and_holds_up_nothing_else(app):
    timed, starts = timed_task(app, rate="5/m", attempts=1)
    jobs = app.enqueue_many([timed.prepare()] * 23)
    other = echo_task(app).enqueue(1)
    assert drain(app) == 6
    assert other.result(0) == 1
    assert drain(app, advance=59) == 0
    assert drain(app, advance=4 * 62 - 59) == 18
    assert most_within(60, starts) == 5
    assert {(job.refresh().status, job.attempt) for job in jobs} == {("completed", 1)}
    assert sorted(jobs, key=lambda job: job.started_at) == jobs
    drain(app, advance=70)
    assert leftovers(app) == {}


def test_the_window_slides(app):
    timed, starts = timed_task(app, rate="4/m")
    for _ in range(12):
        app.enqueue_many([timed.prepare()] * 2)
        drain(app, advance=13)
    drain(app, advance=600)
    assert (len(starts), most_within(60, starts)) == (24, 4)


def test_a_tasks_rate_leaves_the_queues_rate_to_others(app):
    app.queue("default", rate="4/m", concurrency=1)
    (slow, slow_starts), (other, other_starts) = timed_task(app, rate="1/m"), timed_task(app, name="other")
    app.enqueue_many([slow.prepare()] * 4 + [other.prepare()] * 10)
    drain(app)
    assert (len(slow_starts), len(other_starts)) == (1, 3)
    drain(app, advance=900)
    assert len(slow_starts + other_starts) == 14
    assert (most_within(60, slow_starts), most_within(60, slow_starts + other_starts)) == (1, 4)


@pytest.mark.parametrize("action", ["cancel", "delete", "retry"])
def test_a_rate_goes_on_without_the_job_that_was_delayed_for_it(app, action):
    timed, starts = timed_task(app, rate="1/m")
    app.enqueue_many([timed.prepare()] * 4)
    drain(app)
    (pilot,) = app.jobs.query(status="delayed")
    getattr(pilot, action)()
    drain(app, advance=300)
    assert (len(starts), most_within(60, starts)) == (3 + (action == "retry"), 1)


def test_an_operator_changes_a_rate_at_run_time(app, make_app):
    queue, operator = app.queue("default", rate="1/h"), make_app().queue("default")
    timed, _ = timed_task(app)
    app.enqueue_many([timed.prepare()] * 30)
    assert drain(app) == 1
    assert queue.limits() == operator.limits() == Limits(rate="1/h")

    operator.set_limits(rate="10/m")
    assert queue.limits() == Limits(rate="10/m", overridden=("rate",))
    assert drain(app) == 9
    assert drain(app, advance=65) == 10

    operator.clear_limits()
    assert drain(app, advance=1800) == 1
    assert queue.limits() == Limits(rate="1/h")
    assert drain(app, advance=3600) == 1


def test_an_operator_limits_a_queue_that_declares_nothing(app, make_app, opened):
    hold, operator = holding_task(app, opened), make_app().queue("default")
    operator.set_limits(concurrency=1)
    with app.worker(grace=0):
        app.enqueue_many([hold.prepare("a")] * 6)
        stands_at(app, active=1, blocked=5)
        operator.set_limits(concurrency=3)
        stands_at(app, active=3, blocked=3)
        operator.clear_limits("concurrency")
        stands_at(app, active=6)
        opened.add("a")
        stands_at(app, completed=6)
    assert (operator.limits(), leftovers(app)) == (Limits(), {})


def test_a_backlog_on_one_key_does_not_use_up_the_queues_slots(app, opened):
    app.queue("default", concurrency=2)
    hold = holding_task(app, opened, key="{name}")
    opened.add("other")
    with app.worker(grace=0):
        app.enqueue_many([hold.prepare("busy")] * 300)
        hold.enqueue("other").result(PATIENCE)


@pytest.mark.parametrize(
    ("text", "rate"),
    [("5/s", "5/s"), (" 100 / M ", "100/m"), ("1,000 per hour", "1000/h"), ("3/90s", "3/90s"), ("2/120 sec", "2/2m"),
     ("1/day", "1/d"), ("1/500ms", "1/0.5s")],
)  # fmt: skip
def test_rates_as_people_write_them(text, rate):
    assert str(Rate.parse("rate", text)) == rate
    assert Rate.parse("rate", rate) == Rate.parse("rate", text)


@pytest.mark.parametrize(
    "rate", ["5", 5, "0/s", "-1/s", "1.5/s", "5/fortnight", "5/0s", "/s", "", "5/s/s", "9" * 99 + "/s"]
)
def test_a_malformed_rate_is_refused(local, rate):
    for declare in (local.task, lambda rate: local.queue("q", rate=rate), local.queue("default").set_limits):
        with pytest.raises(ConfigError, match=r'rate should be .* "5/s"'):
            declare(rate=rate)


def test_limits_belong_to_a_queue_or_a_task(local):
    echo = echo_task(local)
    for option, value in (("concurrency", 1), ("rate", "1/s")):
        for give in (App, echo.using):
            with pytest.raises(ConfigError, match="cannot be set here"):
                give(**{option: value})
    with pytest.raises(ConfigError, match="whole number"):
        local.queue("q", concurrency=0)
    with pytest.raises(ConfigError, match="needs concurrency= or rate="):
        local.queue("q").set_limits()


def test_a_job_that_waits_for_its_tasks_limit_leaves_its_key_to_other_tasks(app):
    slow, quick = echo_task(app, key="{value}", rate="1/h"), echo_task(app, name="quick", key="{value}")
    jobs = [slow.enqueue(1), slow.enqueue(2), slow.enqueue(2), quick.enqueue(2)]
    drain(app)
    assert [job.refresh().status for job in jobs] == ["completed", "delayed", "blocked", "completed"]
    assert drain(app, advance=3 * 3600) == 2


@pytest.mark.parametrize("limit", [{"concurrency": 1}, {"rate": "1/s"}], ids=str)
def test_a_paused_queue_does_not_keep_a_tasks_limit_from_other_queues(app, opened, limit):
    hold, paused = holding_task(app, opened, **limit), app.queue("paused")
    with app.worker(grace=0):
        holder = hold.enqueue("holder")
        wait_for(lambda: holder.refresh().status == "active")
        behind = app.enqueue_many([hold.using(queue="paused").prepare("x")] * 4)
        wait_for(lambda: not paused.counts()["waiting"] and paused.counts()["blocked"] >= 2)
        paused.pause()
        opened.add("all")
        hold.enqueue("other").result(PATIENCE)
        paused.resume()
        for job in behind:
            job.result(PATIENCE)


@pytest.mark.parametrize("rate", [None, "100/s"])
def test_a_deploy_wakes_the_jobs_that_slept_by_the_old_rate(app, make_app, rate):
    record, _ = recording_task(app, rate="1/d")
    app.enqueue_many(record.prepare(n) for n in range(5))
    drain(app)
    _, seen = recording_task(newer := make_app(), rate=rate)
    drain(newer, advance=5)
    assert sorted(seen) == [1, 2, 3, 4]


@pytest.mark.parametrize("options", [{"concurrency": 1}, {"on_crash": "fail"}], ids=str)
def test_a_job_that_comes_to_be_awaited_as_it_is_claimed_is_not_left_active(app, monkeypatch, options):
    echo, exchange = echo_task(app, **options), app.store.exchange

    def then_await_it(*args):
        exchanged = exchange(*args)
        if exchanged.claimed and total(app) == 1:
            echo.using(after=exchanged.claimed[0].id).enqueue(2)
        return exchanged

    monkeypatch.setattr(app.store, "exchange", then_await_it)
    job = echo.enqueue(1)
    assert (drain(app), job.refresh().attempt) == (2, 1)
