import asyncio
import itertools

import pytest

from stoker import App, ConfigError, InvalidArguments, PartlyStored, StoreUnavailable, TooLarge
from stoker.testing import drain

from .tools import echo_task, in_loop, recording_task, total


def test_a_batch_mixes_tasks_and_options_and_keeps_its_order(app):
    record, seen = recording_task(app)
    prepared = [record.prepare(n) for n in range(3)]
    prepared += [record.using(priority=1).prepare("first"), record.using(delay=60).prepare("last")]
    jobs = app.enqueue_many(iter([*prepared, app.prepare("record", {"value": "named"}), prepared[0]]))
    assert [job.arguments["value"] for job in jobs] == [0, 1, 2, "first", "last", "named", 0]
    drain(app, advance=60)
    assert seen == ["first", 0, 1, 2, "named", 0, "last"]
    assert app.enqueue_many([]) == []


def test_one_bad_job_stores_none(app):
    echo = echo_task(app)
    with pytest.raises(InvalidArguments):
        app.enqueue_many(echo.prepare(value) for value in [*range(1500), float("nan")])
    assert total(app) == 0


def test_the_largest_batch_is_stored_and_one_more_is_refused(make_app):
    app = make_app(store_timeout=120)  # for a busy machine
    job = echo_task(app).prepare(1)
    with pytest.raises(TooLarge, match=r"50,000 jobs.*atomic=False"):
        app.enqueue_many(itertools.repeat(job))
    assert total(app) == 0
    assert len(app.enqueue_many([job] * 50_000)) == total(app) == 50_000


def test_a_batch_is_limited_in_bytes(local):
    with pytest.raises(TooLarge, match="64 MiB"):
        local.enqueue_many([echo_task(local).prepare("x" * 1_000_000)] * 68)
    assert total(local) == 0


def test_a_stream_has_no_limit(local):
    jobs = local.enqueue_many(itertools.repeat(echo_task(local).prepare(1), 50_001), atomic=False)
    assert len(set(jobs)) == total(local) == 50_001
    assert jobs[-1].arguments == {"value": 1}


def test_a_stream_that_breaks_says_what_was_stored(app):
    echo = echo_task(app)
    with pytest.raises(PartlyStored, match="NaN") as caught:
        app.enqueue_many((echo.prepare(value) for value in [*range(1500), float("nan")]), atomic=False)
    stored = caught.value.stored
    assert 0 < len(stored) == total(app)
    assert stored[-1].arguments == {"value": len(stored) - 1}
    assert isinstance(caught.value.__cause__, InvalidArguments)


@in_loop
async def test_an_async_stream_reports_an_outage_midway(local, monkeypatch):
    add = local.store.add

    def add_once(rows):
        if total(local):
            raise StoreUnavailable("down")
        add(rows)

    monkeypatch.setattr(local.store, "add", add_once)
    jobs = [echo_task(local).prepare(1)] * 2500
    with pytest.raises(PartlyStored, match="down") as caught:
        await local.aenqueue_many(jobs, atomic=False)
    assert len(caught.value.stored) == total(local)
    with pytest.raises(StoreUnavailable):
        await local.aenqueue_many(jobs, atomic=False)


async def trickle(jobs):
    for job in jobs:
        await asyncio.sleep(0)
        yield job


@in_loop
async def test_an_async_iterable_is_stored_all_or_none(local):
    echo = echo_task(local)
    with pytest.raises(InvalidArguments, match="NaN"):
        await local.aenqueue_many(trickle(map(echo.prepare, [*range(1500), float("nan")])))
    with pytest.raises(TooLarge, match="64 MiB"):
        await local.aenqueue_many(trickle(itertools.repeat(echo.prepare("x" * 1_000_000))))
    with pytest.raises(InvalidArguments, match="Give an async one to aenqueue_many"):
        local.enqueue_many(trickle([]))
    assert await local.aenqueue_many(trickle([])) == local.jobs.query() == []
    jobs = await local.aenqueue_many(trickle(map(echo.prepare, range(3))))
    assert [job.refresh().arguments["value"] for job in jobs] == [0, 1, 2]


@in_loop
async def test_an_async_iterable_is_streamed_as_it_comes(local):
    echo = echo_task(local)
    with pytest.raises(PartlyStored, match="NaN") as caught:
        await local.aenqueue_many(trickle(map(echo.prepare, [*range(2500), float("nan")])), atomic=False)
    assert len(caught.value.stored) == total(local) == 2000
    assert len(await local.aenqueue_many(trickle(map(echo.prepare, range(1001))), atomic=False)) == 1001


def test_what_is_not_a_batch_is_refused(local):
    echo = echo_task(local)
    for jobs in (None, echo.prepare(1), [echo], [echo.prepare(1), 2], [echo_task(App("memory://")).prepare(1)]):
        with pytest.raises(InvalidArguments, match="enqueue_many"):
            local.enqueue_many(jobs)
    with pytest.raises(ConfigError, match="atomic"):
        local.enqueue_many([echo.prepare(1)], atomic="no")
    assert total(local) == 0
