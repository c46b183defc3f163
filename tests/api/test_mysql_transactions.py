"""Enqueueing inside the caller's transaction on MySQL and MariaDB."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager

import pytest

from stoker import Unsupported
from stoker.stores.rows import Step, Write
from stoker.testing import adrain
from tests.stores.tools import add, apply, claim, drop, ids, new_row, write
from tests.support.places import MYSQL_KINDS, wait_for

from .databases import Database, settled
from .tools import in_loop, recording_task, total

pytestmark = pytest.mark.parametrize("place", MYSQL_KINDS, indirect=True)

NATIVE = ["pymysql", "MySQLdb", "async aiomysql", "async asyncmy"]
ENGINES = ["session pymysql", "connection mysqldb", "session async aiomysql", "connection async asyncmy"]
every_driver = pytest.mark.parametrize("driver", NATIVE + [f"sqlalchemy {engine}" for engine in ENGINES])


@pytest.fixture
def server(place, request):
    return request.getfixturevalue(f"{place.kind}_server")


@pytest.fixture
def store(make_app):
    store = make_app(store_timeout=5).store
    store.open()
    return store


@pytest.fixture
def theirs(server):
    with server.connect(autocommit=False) as connection:
        yield connection


@asynccontextmanager
async def connect_to(server, driver, *, autocommit=False):
    name = driver.split()[-1].replace("mysqldb", "MySQLdb")
    module = pytest.importorskip(name)
    async with AsyncExitStack() as stack:
        if driver.startswith("sqlalchemy"):
            yield await stack.enter_async_context(_sqlalchemy(driver, server.url, autocommit))
            return
        options = {"host": "127.0.0.1", "port": server.port, "user": server.user, "password": server.password}
        cursor_option = "cursor_cls" if name == "asyncmy" else "cursorclass"
        options[cursor_option] = pytest.importorskip(f"{name}.cursors").DictCursor
        connecting = module.connect(**options, autocommit=autocommit)
        connection = await connecting if "async" in driver else connecting
        stack.callback(connection.close)
        yield Database(connection)


@asynccontextmanager
async def _sqlalchemy(driver, url, autocommit):
    import sqlalchemy
    from sqlalchemy import orm
    from sqlalchemy.ext import asyncio as aio

    _, holder, *is_async, name = driver.split()
    create_engine = aio.create_async_engine if is_async else sqlalchemy.create_engine
    engine = create_engine(url.replace(":", f"+{name}:", 1), **{"isolation_level": "AUTOCOMMIT"} if autocommit else {})
    session = aio.AsyncSession if is_async else orm.Session
    connection = session(engine) if holder == "session" else await settled(engine.connect())
    try:
        yield Database(connection)
    finally:
        await settled(connection.close())
        await settled(engine.dispose())


def one(connection, statement):
    with connection.cursor() as cursor:
        cursor.execute(statement)
        return cursor.fetchone()


@every_driver
@in_loop
async def test_jobs_and_records_are_stored_by_the_commit_and_not_by_a_rollback(app, server, driver):
    record, seen = recording_task(app)
    key = "it's 100% 🔥"
    async with connect_to(server, driver) as database:
        within = record.using(connection=database.connection)
        for ending in ("rollback", "commit"):  # the first is on a store that is not set up
            job = await within.aenqueue(f"{ending} %s ' \\ \0 🔥")
            await app.aenqueue_many(map(record.prepare, (1, 2)), connection=database.connection)
            if "async" in driver:
                with pytest.raises(Unsupported, match="aenqueue"):
                    within.enqueue(3)
            assert await app.store.aadd_within(database.connection, [], {key: b"\xff"}) == {}
            assert await app.store.aadd_within(database.connection, [], {key: b"again"}) == {key: b"\xff"}
            assert app.jobs.get(job.id) is None
            await database.end(ending)
            assert (app.jobs.get(job.id) is not None) == bool(app.store.read([key])) == (ending == "commit")
    await adrain(app)
    assert seen == ["commit %s ' \\ \0 🔥", 1, 2]


@every_driver
@in_loop
async def test_a_connection_in_autocommit_is_refused(app, server, driver):
    async with connect_to(server, driver, autocommit=True) as database:
        with pytest.raises(Unsupported, match="autocommit"):
            await app.aenqueue("t", connection=database.connection)
    assert total(app) == 0


def test_autocommit_with_an_open_transaction_will_do(app, server):
    with server.connect() as connection:
        for ending in ("ROLLBACK", "COMMIT"):
            connection.begin()
            job = app.enqueue("t", connection=connection)
            connection.query(ending)
    assert app.jobs.query() == [job]


def test_what_cannot_hold_the_job_is_refused(app, server):
    with server.connect() as connection:
        connection.query("START TRANSACTION READ ONLY")
        with pytest.raises(Unsupported, match="read-only"):
            app.enqueue("t", connection=connection)
    for given, reason in [(connection, "closed"), ("a string", "PyMySQL")]:
        with pytest.raises(Unsupported, match=reason):
            app.enqueue("t", connection=given)


def test_another_server_is_refused(app, place, request):
    other = request.getfixturevalue("mariadb_server" if place.kind == "mysql" else "mysql_server")
    with other.connect(autocommit=False) as connection, pytest.raises(Unsupported, match="cannot hold both"):
        app.enqueue("t", connection=connection)


def test_the_callers_settings_neither_matter_nor_change(store, server):
    modes = "NO_BACKSLASH_ESCAPES,ANSI_QUOTES"
    with server.connect(autocommit=False, charset="latin1", sql_mode=modes, database="mysql") as connection:
        one(connection, "SELECT LAST_INSERT_ID(42)")
        rows = [new_row(queue="\\'日本", name=name, payload=name.encode()) for name in ("a\\", "'🔥")]
        store.add_within(connection, rows)
        assert one(connection, "SELECT LAST_INSERT_ID()") == (42,)
        connection.commit()
    assert [(row.name, row.payload) for row in claim(store, "\\'日本")] == [(row.name, row.payload) for row in rows]


@pytest.mark.parametrize("level", ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"])
def test_an_open_transaction_holds_up_no_one(store, theirs, level):
    write(store, "held", b"first")
    write(store, "expired", b"old", expires_at=1)
    theirs.query(f"SET TRANSACTION ISOLATION LEVEL {level}")
    row = new_row(priority=1)
    assert store.add_within(theirs, [row], dict.fromkeys(["held", "expired", "new"], b"mine")) == {"held": b"first"}

    for key in ("held", "a", "f", "neighbour", "z"):
        write(store, key, None)
    other = add(store)
    assert ids(apply(store, *map(drop, claim(store)))) == [other.id]
    store.heartbeat("w", b"", 60)
    theirs.commit()
    assert store.read(["held", "expired", "new"]) == {"expired": b"mine", "new": b"mine"}
    assert ids(claim(store)) == [row.id]


@pytest.mark.parametrize("is_set_up", [True, False])
def test_reserving_sees_past_an_old_snapshot(app, theirs, is_set_up):
    if is_set_up:
        write(app.store, "gone", b"old")
    theirs.query("START TRANSACTION WITH CONSISTENT SNAPSHOT")
    app.store.change([Step(writes=[Write("gone", None), Write("come", b"new")])])
    assert app.store.add_within(theirs, [new_row()], {"gone": b"mine", "come": b"mine"}) == {"come": b"new"}
    assert app.store.add_within(theirs, [], {"gone": b"again"}) == {"gone": b"mine"}
    theirs.commit()
    assert app.store.scan("") == {"gone": b"mine", "come": b"new"}


@pytest.mark.parametrize("ending", ["commit", "rollback"])
def test_a_second_reserver_waits_for_the_first_and_keeps_no_lock_if_it_loses(store, server, theirs, ending):
    assert store.add_within(theirs, [], {"k": b"first"}) == {}
    with server.connect(autocommit=False) as second, server.connect() as admin, ThreadPoolExecutor(1) as thread:
        outcome = thread.submit(store.add_within, second, [], {"k": b"second"})
        wait_for(lambda: one(admin, "SHOW STATUS LIKE 'Innodb_row_lock_current_waits'")[1] != "0")
        getattr(theirs, ending)()
        if ending == "commit":
            assert outcome.result() == {"k": b"first"}
            write(store, "k", None)
        else:
            assert outcome.result() == {}
        second.commit()
    assert store.read(["k"]) == ({} if ending == "commit" else {"k": b"second"})
