"""Enqueueing inside the caller's MongoDB session."""

import pytest

from stoker import StoreUnavailable, Unsupported
from stoker.stores.rows import Step, Write
from stoker.testing import adrain, drain

from .tools import in_loop, only_on, recording_task, total

pymongo = pytest.importorskip("pymongo")

on_replica_set = only_on("mongo")


@pytest.fixture
def client(place):
    with pymongo.MongoClient(place.url) as client:
        yield client


@pytest.fixture
def session(client):
    with client.start_session() as session:
        yield session


def write(store, key, value, expires_at=0):
    assert store.change([Step(writes=[Write(key, value, expires_at)])]) == [True]


@on_replica_set
def test_jobs_are_stored_by_the_commit_and_not_by_an_abort(app, session):
    record, seen = recording_task(app)
    for ending in ("abort", "commit", "abort"):  # the first is on a store that is not set up
        session.start_transaction()
        job = record.using(connection=session).enqueue({"$set": {"a.b": ending}})
        app.enqueue_many(map(record.prepare, (1, 2)), connection=session)
        assert app.jobs.get(job.id) is None
        getattr(session, f"{ending}_transaction")()
        assert (app.jobs.get(job.id) is not None) == (ending == "commit")
    drain(app)
    assert seen == [{"$set": {"a.b": "commit"}}, 1, 2]


@on_replica_set
@in_loop
async def test_the_same_on_an_async_session(app, place):
    record, seen = recording_task(app)
    async with pymongo.AsyncMongoClient(place.url) as client, client.start_session() as session:
        within = record.using(connection=session)
        for ending in ("abort", "commit"):
            await session.start_transaction()
            await within.aenqueue(ending)
            assert await app.store.aadd_within(session, [], {"k": ending.encode()}) == {}
            with pytest.raises(Unsupported, match="aenqueue"):
                within.enqueue("blocking")
            await getattr(session, f"{ending}_transaction")()
    await adrain(app)
    assert seen == ["commit"]
    assert app.store.read(["k"]) == {"k": b"commit"}


@on_replica_set
def test_with_transaction_stores_one_job_beside_the_callers_write_even_on_first_use(app, place, client, session):
    orders = client.shop[place.namespace]

    def order(session):
        orders.insert_one({"_id": 1}, session=session)
        app.enqueue("ship", connection=session)

    session.with_transaction(order)
    assert (orders.count_documents({}), total(app)) == (1, 1)


@on_replica_set
def test_two_open_transactions_do_not_hold_each_other_up(app, client, session):
    app.store.open()
    with client.start_session() as other, session.start_transaction(), other.start_transaction():
        for each in (session, other, None):
            app.enqueue("t", connection=each)
    assert total(app) == 3


@on_replica_set
def test_reserving_makes_the_missing_records_and_holds_no_others(app, session):
    store = app.store
    write(store, "taken", b"theirs")
    write(store, "expired", b"old", expires_at=1)
    with session.start_transaction():
        wanted = {"taken": b"mine", "expired": b"mine", "free": b"mine"}
        assert store.add_within(session, [], wanted) == {"taken": b"theirs"}
        write(store, "taken", None)  # as a worker does when the job that held it ends
        write(store, "later", b"theirs")
        assert store.add_within(session, [], {"free": b"again", "later": b"mine"}) == {
            "free": b"mine",
            "later": b"theirs",
        }
        assert store.scan("") == {"later": b"theirs"}
    assert store.scan("") == {"expired": b"mine", "free": b"mine", "later": b"theirs"}


@on_replica_set
def test_the_loser_of_two_reservations_gets_an_error_that_the_driver_would_retry(app, client, session):
    app.store.open()
    with session.start_transaction(), client.start_session() as other:
        app.store.add_within(session, [], {"k": b"first"})
        other.start_transaction()
        with pytest.raises(StoreUnavailable, match="in your transaction") as caught:
            app.store.add_within(other, [], {"k": b"second"})
        assert caught.value.has_error_label("TransientTransactionError")
    assert app.store.read(["k"]) == {"k": b"first"}


@on_replica_set
def test_what_cannot_hold_a_job_is_refused(app, client, session):
    with pytest.raises(Unsupported, match="no open transaction"):
        app.enqueue("t", connection=session)
    with pytest.raises(Unsupported, match="Pass a pymongo session"):
        app.enqueue("t", connection=client)
    assert total(app) == 0


@on_replica_set
def test_a_session_on_another_server_is_refused(app, mongo_standalone_server):
    with pymongo.MongoClient(mongo_standalone_server.url) as client, client.start_session() as session:
        session.start_transaction()
        with pytest.raises(Unsupported, match="one transaction cannot hold both"):
            app.enqueue("t", connection=session)
    assert total(app) == 0


@only_on("mongo_standalone")
def test_a_standalone_server_says_what_would_do(app, session):
    session.start_transaction()
    with pytest.raises(Unsupported, match="replica set of one member would do"):
        app.enqueue("t", connection=session)
    assert total(app) == 0
