"""Enqueueing inside the caller's transaction."""

import sqlite3
from contextlib import closing

import pytest

from stoker import App, Backoff, StoreUnavailable, Unsupported, current_job
from stoker.testing import adrain, drain

from .databases import connect, every_driver
from .tools import PATIENCE, echo_task, in_loop, only_on, recording_task, total

native_drivers = pytest.mark.parametrize(
    ("place", "driver"), [("sqlite", "sqlite3"), ("postgres", "psycopg")], indirect=["place"]
)


def path_of(place):
    return place.url.removeprefix("sqlite:///")


@pytest.fixture
def elsewhere(place, tmp_path):
    """The URL of another database of the same kind."""
    if place.kind == "sqlite":
        return f"sqlite:///{tmp_path}/other.db"
    return place.url.removesuffix("postgres") + "template1"


@every_driver
@in_loop
async def test_jobs_are_stored_by_the_commit_and_not_by_a_rollback(app, place, driver):
    record, seen = recording_task(app)
    async with connect(driver, place.url) as database:
        within = record.using(connection=database.connection)
        for ending in ("rollback", "commit", "rollback"):  # the first is on a store that is not set up
            await database.begin()
            job = await within.aenqueue(f"{ending} %s $1 ? \0")
            await app.aenqueue_many(map(record.prepare, (1, 2)), connection=database.connection)
            if "async" in driver or "aio" in driver:
                with pytest.raises(Unsupported, match="aenqueue"):
                    within.enqueue(3)
                await app.aenqueue("record", {"value": 3}, connection=database.connection, delay=60)
            else:
                app.enqueue_many([within.using(delay=60).prepare(3)])
            await database.end(ending)
            assert (app.jobs.get(job.id) is not None) == (ending == "commit")
    await adrain(app, advance=60)
    assert seen == ["commit %s $1 ? \0", 1, 2, 3]


@every_driver
@in_loop
async def test_a_connection_in_autocommit_is_refused(app, place, driver):
    async with connect(driver, place.url, autocommit=True) as database:
        with pytest.raises(Unsupported, match="autocommit"):
            await app.aenqueue("t", connection=database.connection)
    assert total(app) == 0


@every_driver
@in_loop
async def test_another_database_is_refused_and_its_transaction_goes_on(app, driver, elsewhere):
    async with connect(driver, elsewhere) as database:
        await database.begin()
        await database.execute("CREATE TEMP TABLE orders (id integer)")
        await database.execute("INSERT INTO orders VALUES (1)")
        with pytest.raises(Unsupported, match="one transaction cannot hold both"):
            await app.aenqueue("t", connection=database.connection)
        await database.execute("INSERT INTO orders VALUES (2)")
        await database.end("commit")
    assert total(app) == 0


@native_drivers
@in_loop
async def test_a_running_worker_starts_nothing_before_the_commit(app, place, driver):
    echo = echo_task(app, key="{value}")
    async with app.worker(), connect(driver, place.url) as database:
        job = echo.using(connection=database.connection, priority=1).enqueue(1)
        if place.kind == "postgres":  # on SQLite no one else can write meanwhile
            assert await (await echo.aenqueue(1)).aresult(PATIENCE) == 1
        assert await app.jobs.aget(job.id) is None
        await database.end("commit")
        assert await job.aresult(PATIENCE) == 1


@native_drivers
def test_a_job_enqueues_with_its_own_writes(app, place, driver):
    record, seen = recording_task(app)

    @app.task(backoff=Backoff.fixed(0))
    async def place_order():
        async with connect(driver, place.url) as database:
            record.using(connection=database.connection).enqueue(current_job().attempt)
            if current_job().attempt == 1:
                await database.end("rollback")
                raise OSError
            await database.end("commit")

    job = place_order.enqueue()
    with app.worker():
        job.result(PATIENCE)
        app.jobs.query(name="record")[0].result(PATIENCE)
    assert seen == [2]


@native_drivers
@in_loop
async def test_a_connection_that_cannot_write_is_refused(app, place, driver):
    app.store.open()
    async with connect(driver, place.url) as database:
        await database.execute("PRAGMA query_only = ON" if place.kind == "sqlite" else "SET TRANSACTION READ ONLY")
        with pytest.raises(Unsupported, match=r"read-?only"):
            app.enqueue("t", connection=database.connection)
        await database.execute("SELECT 1")
    with pytest.raises(Unsupported, match="closed"):
        app.enqueue("t", connection=database.connection)


@native_drivers
@in_loop
async def test_autocommit_with_an_open_transaction_will_do(app, place, driver):
    async with connect(driver, place.url, autocommit=True) as database:
        for ending in ("ROLLBACK", "COMMIT"):
            await database.execute("BEGIN")
            job = app.enqueue("t", connection=database.connection)
            await database.execute(ending)
    assert app.jobs.query() == [job]


def test_what_is_no_connection_to_the_store_is_refused(app):
    import sqlalchemy.orm

    engine = sqlalchemy.create_engine("sqlite://")
    with closing(sqlite3.connect(":memory:")) as unrelated, sqlalchemy.orm.Session(engine) as session:
        for connection in ("a string", unrelated, unrelated.cursor(), engine, session, sqlalchemy.orm.Session()):
            with pytest.raises(Unsupported):
                app.enqueue("t", connection=connection)
    engine.dispose()
    assert total(app) == 0


def test_a_store_in_memory_shares_no_transaction():
    with closing(sqlite3.connect(":memory:")) as connection, pytest.raises(Unsupported):
        App("memory://").enqueue("t", connection=connection)


@only_on("sqlite")
def test_one_batch_takes_one_connection(app, place):
    echo = echo_task(app)
    with closing(sqlite3.connect(path_of(place))) as one, closing(sqlite3.connect(path_of(place))) as other:
        on_one = echo.using(connection=one).prepare(1)
        for jobs, connection in [([on_one, echo.prepare(2)], None), ([on_one], other)]:
            with pytest.raises(Unsupported, match="same connection"):
                app.enqueue_many(jobs, connection=connection)


@only_on("sqlite")
@pytest.mark.parametrize("ending", ["commit", "rollback"])
def test_a_new_file_is_set_up_under_the_callers_write_lock(make_app, place, ending):
    app = make_app(store_timeout=1)
    echo = echo_task(app)
    with closing(sqlite3.connect(path_of(place))) as connection:
        connection.execute("CREATE TABLE orders (id)")
        connection.execute("INSERT INTO orders VALUES (1)")
        echo.using(connection=connection).enqueue(1)
        getattr(connection, ending)()
        (orders,) = connection.execute("SELECT count(*) FROM orders").fetchone()
    assert drain(app) == orders == (ending == "commit")


@only_on("sqlite")
def test_a_locked_file_is_a_typed_error(app, place):
    app.store.open()
    with (
        closing(sqlite3.connect(path_of(place))) as holder,
        closing(sqlite3.connect(path_of(place), timeout=0)) as connection,
    ):
        holder.execute("BEGIN IMMEDIATE")
        with pytest.raises(StoreUnavailable, match="write lock"):
            app.enqueue("t", connection=connection)
