"""Unique keys, order and flows on the caller's connection."""

import asyncio
import threading

import pytest

from stoker import Keep, NotFound, Unsupported, current_job
from stoker.testing import drain
from tests.api.databases import connect, every_driver
from tests.api.tools import PATIENCE, echo_task, in_loop, leftovers, only_on, recording_task, total

NATIVE = {"sqlite": "sqlite3", "postgres": "psycopg"}


@every_driver
@in_loop
async def test_a_unique_key_follows_the_transaction(app, place, driver):
    echo = echo_task(app, unique=True)
    committed = echo.enqueue(0)
    async with connect(driver, place.url) as database:
        for ending, stored in (("rollback", 1), ("commit", 3)):
            await database.begin()
            jobs = await app.aenqueue_many(map(echo.prepare, [0, 1, 2, 1]), connection=database.connection)
            again = await echo.using(connection=database.connection).aenqueue(2)
            assert [job.duplicate for job in (*jobs, again)] == [True, False, False, True, True]
            assert (jobs[0], jobs[3], again) == (committed, jobs[1], jobs[2])
            await database.end(ending)
            assert total(app) == stored
    assert echo.enqueue(1) == jobs[1]
    assert (await asyncio.to_thread(drain, app), leftovers(app)) == (3, {})


@only_on(*NATIVE)
@pytest.mark.parametrize("ending", ["rollback", "commit"])
@in_loop
async def test_two_transactions_with_one_key_leave_one_job(app, place, ending):
    echo, answers, has_begun = echo_task(app, unique=True), [], threading.Event()
    app.store.open()

    async def second():
        async with connect(NATIVE[place.kind], place.url) as database:
            has_begun.set()
            answers.append(echo.using(connection=database.connection).enqueue("k"))
            await database.end("commit")

    async with connect(NATIVE[place.kind], place.url) as database:
        first = echo.using(connection=database.connection).enqueue("k")
        rival = threading.Thread(target=asyncio.run, args=[second()])
        rival.start()
        has_begun.wait(PATIENCE)
        rival.join(0.2)
        assert not answers
        await database.end(ending)
        rival.join(PATIENCE)
    assert app.jobs.query() == answers
    assert (answers[0] == first) == answers[0].duplicate == (ending == "commit")


@only_on("postgres")
@in_loop
async def test_finding_a_duplicate_locks_nothing(app, place):
    echo = echo_task(app, unique=True)
    job = echo.enqueue(1)
    async with connect("psycopg", place.url) as database:
        assert echo.using(connection=database.connection).enqueue(1).duplicate
        assert (await asyncio.to_thread(drain, app), job.result(0)) == (1, 1)


@only_on(*NATIVE)
@in_loop
async def test_a_flow_is_admitted_after_the_commit(app, place):
    echo, brief = echo_task(app), echo_task(app, name="brief", keep_completed=Keep.NOTHING)

    @app.task
    def merge() -> list[int]:
        return current_job().inputs

    earlier = echo.enqueue(1)
    async with connect(NATIVE[place.kind], place.url) as database:
        with pytest.raises(NotFound):
            merge.using(after="0" * 26, connection=database.connection).enqueue()
        for ending in ("rollback", "commit"):
            beside = echo.using(connection=database.connection).enqueue(2)
            job = merge.using(after=[earlier, beside, brief.prepare(3)], connection=database.connection).enqueue()
            assert total(app) == 1
            await database.end(ending)
    await asyncio.to_thread(drain, app)
    assert (job.result(0), leftovers(app)) == ([1, 2, 3], {})


@only_on(*NATIVE)
@in_loop
async def test_order_holds_between_transactions_and_plain_calls(app, place):
    record, seen = recording_task(app, ordered=True)
    async with connect(NATIVE[place.kind], place.url) as database:
        for number in range(0, 6, 2):
            record.using(connection=database.connection).enqueue(number)
            await database.end("commit")
            record.using(priority=1).enqueue(number + 1)
    await asyncio.to_thread(drain, app)
    assert seen == list(range(6))


@only_on(*NATIVE)
@in_loop
async def test_retention_spares_a_parent_whose_dependant_no_worker_has_seen(app, place):
    app.queue("default", keep_completed=Keep(days=1))
    echo, brief = echo_task(app), echo_task(app, name="brief", keep_completed=Keep.NOTHING)

    @app.task(queue="other")
    def merge() -> list[int]:
        return current_job().inputs

    async with connect(NATIVE[place.kind], place.url) as database:
        parent = echo.using(connection=database.connection).enqueue(1)
        job = merge.using(after=parent, connection=database.connection).enqueue()
        dropped = brief.using(connection=database.connection).enqueue(2)
        with pytest.raises(Unsupported, match="same call"):
            merge.using(after=dropped, connection=database.connection).enqueue()
        await database.end("commit")
    await asyncio.to_thread(drain, app, queues=["default"], advance=2 * 86_400)
    assert app.jobs.get(parent.id) is None
    await asyncio.to_thread(drain, app)
    assert (job.result(0), leftovers(app)) == ([1], {})
