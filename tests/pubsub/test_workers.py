"""Under `stoker worker`: crashes, leases and stopping."""

import signal
import time

from stoker.engine.formats import Notes
from stoker.engine.moves import MAX_LOSSES, handed_back
from stoker.stores.rows import Claim, Step, Want
from tests.pubsub.tools import failed
from tests.support.places import wait_for
from tests.support.proxy import Proxy
from tests.worker import journal


def test_jobs_that_crash_or_hang_fail_and_harm_no_other(shop, start):
    shop.crash.enqueue()
    shop.hang.enqueue()
    shop.app.enqueue_many(shop.quick.prepare(str(n)) for n in range(20))
    assert start(burst=True).exit_status() == 0
    crashed, hung = failed(shop.app, 2)
    assert [error.type for error in crashed.errors] == ["ProcessDied"] * 2
    assert [error.type for error in hung.errors] == ["JobTimeout"]
    assert len(journal.entries("crash")) == 3  # the first was in company, and spent no attempt
    assert set(journal.tags("ran")) == set(map(str, range(20)))


def test_a_lease_lasts_as_long_as_the_job_and_no_longer_than_its_worker(shop, start):
    shop.gated.enqueue("long")
    first = start().ready()
    journal.wait("start")
    start().ready()
    time.sleep(11)  # past the subscription's own deadline; nothing is meant to happen
    assert journal.tags("start") == ["long"]
    first.kill()
    assert [run.number for run in journal.wait("attempt", count=2)] == [1, 1]


def test_a_job_that_keeps_taking_workers_down_fails(app, google):
    ran = []
    job = app.task(lambda: ran.append(1), name="deadly").prepare()
    (row,) = app.producer.rows([job], app.store.clock.now())
    row.notes = Notes(losses=MAX_LOSSES - 1).encode()
    app.store.add([row])
    wait_for(lambda: app.store.exchange([], Claim("doomed", 1, [Want("default")], 1)).claimed)
    app.store.leave("doomed")  # with the job in hand
    with app.worker(lease=1):
        (dead,) = failed(app, 1)
    assert f"{MAX_LOSSES} lost workers" in dead.errors[0].message
    assert ran == []


def test_a_job_that_comes_straight_back_is_not_acknowledged_with_its_last_run(app, monkeypatch):
    store, again = app.store, []
    publish = store._carrier.publish

    def claim(token):
        return wait_for(lambda: store.exchange([], Claim("worker", token, [Want("default")], 1)).claimed)

    def publish_and_claim(rows, are_new=False):
        publish(rows, are_new=are_new)
        if rows:
            again.extend(claim(2))

    job = app.enqueue("task")
    (row,) = claim(1)
    monkeypatch.setattr(store._carrier, "publish", publish_and_claim)
    assert store.change([Step(moves=[handed_back(row, store.clock.now())])]) == [True]
    assert [row.id for row in again] == [job.id]
    assert store.held("worker") == {job.id: 2}


def test_stopping_lets_a_job_finish_and_gives_back_the_rest(shop, start, google):
    shop.app.enqueue_many(shop.gated.prepare(str(n)) for n in range(5))
    worker = start(concurrency=2)
    journal.wait("start", count=2)
    worker.signal(signal.SIGTERM)
    worker.wait_for_log("Stopping")
    journal.open_gate()
    assert worker.exit_status() == 0
    assert len(journal.entries("end")) == 2
    assert len(google.pull(f"stoker.{shop.app.namespace}.default")) == 3


def test_a_job_that_outlasts_the_grace_goes_back_at_no_cost(shop, start):
    shop.gated.enqueue("long")
    worker = start(grace=0.1)
    journal.wait("start")
    worker.stop()
    journal.open_gate()
    assert start(burst=True).exit_status() == 0
    assert [run.number for run in journal.entries("attempt")] == [1, 1]


def test_an_outcome_outlasts_an_outage(make_app, emulator, monkeypatch, caplog):
    with Proxy(emulator.port) as proxy:
        monkeypatch.setenv("PUBSUB_EMULATOR_HOST", f"127.0.0.1:{proxy.port}")
        app = make_app(store_timeout=2, attempts=1)

        @app.task
        def cut() -> None:
            journal.note("ran")
            proxy.blackhole()
            raise ValueError

        cut.enqueue()
        with app.worker():
            wait_for(lambda: "The store is unavailable" in caplog.text)
            proxy.restore()
            proxy.reset()
            wait_for(lambda: "The store is back" in caplog.text)
            assert [error.type for error in failed(app, 1)[0].errors] == ["ValueError"]
    assert len(journal.entries("ran")) == 1
