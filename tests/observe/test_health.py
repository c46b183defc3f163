import asyncio
import json
import sys
import threading
import time
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from stoker import App, ConfigError, Unsupported
from stoker.observe import checking
from stoker.worker.dispatcher import Dispatcher
from tests.observe.tools import scrape
from tests.support.places import wait_for

either_way = pytest.mark.parametrize(
    "report", [lambda app: app.health.report(), lambda app: asyncio.run(app.health.areport())], ids=["sync", "async"]
)


def test_the_built_in_checks(place):
    app = App(place.url, namespace=place.namespace)
    app.enqueue("far.away", queue="mail")
    report = app.health.report()
    assert (report["status"], list(report["checks"])) == ("healthy", ["store", "cache", "queues"])
    assert abs(datetime.fromisoformat(report["timestamp"]) - datetime.now(UTC)).total_seconds() < 60
    assert report["checks"]["store"]["latency_ms"] > 0
    (mail,) = report["checks"]["queues"]["queues"]
    assert (mail["name"], mail["depth"], mail["paused"]) == ("mail", 1, False)
    app.close()


@either_way
def test_each_way_to_fail_harms_no_other_check(app, report):
    release = threading.Event()

    async def sleeps():
        await asyncio.sleep(600)

    async def exits():
        sys.exit(2)

    def leaks():
        raise OSError("no answer from redis://:hunter2@cache:6379")

    app.health.check("hangs", timeout=0.1)(lambda: release.wait())
    app.health.check(timeout=0.1)(sleeps)
    app.health.check(exits)
    app.health.check(leaks)
    app.health.check("false")(lambda: False)
    app.health.check("says")(lambda: {"status": "unhealthy", "free": 3})
    app.health.check("fine")(lambda: {"since": datetime(2030, 1, 1, tzinfo=UTC), "odd": object, "token": "abc"})
    app.health.check("awaitable")(lambda: asyncio.sleep(0))
    found = report(app)
    release.set()
    checks = json.loads(json.dumps(found))["checks"]
    assert found["status"] == "unhealthy"
    assert {name: check.get("error") for name, check in checks.items() if check["status"] == "unhealthy"} == {
        "hangs": "It timed out after 0.1 s.",
        "sleeps": "It timed out after 0.1 s.",
        "exits": "SystemExit: 2",
        "leaks": "OSError: no answer from redis://:***@cache:6379",
        "false": "It returned False.",
        "says": None,
    }
    assert (checks["says"]["free"], checks["fine"]["token"]) == (3, "***")
    assert checks["fine"]["since"] == "2030-01-01T00:00:00Z"


@either_way
def test_checks_run_side_by_side(app, report):
    meeting = threading.Barrier(3)
    for name in "abc":
        app.health.check(name, timeout=30)(lambda: meeting.wait(30))
    assert report(app)["status"] == "healthy"


def test_a_check_that_hangs_takes_few_threads_and_can_recover(app):
    release, calls = threading.Event(), []
    app.health.check("hangs", timeout=0.02, live=True)(lambda: (calls.append(1), release.wait()))
    assert {app.health.report("live")["status"] for _ in range(10)} == {"unhealthy"}
    wait_for(lambda: len(calls) >= 3)
    release.set()
    wait_for(lambda: app.health.report("live")["status"] == "healthy")


def test_a_check_whose_runs_hang_for_good_is_tried_again_ever_more_rarely(monkeypatch):
    clock, release = SimpleNamespace(monotonic=lambda: now), threading.Event()
    monkeypatch.setattr(checking, "time", clock)
    check, began = checking.Check(release.wait, 1, ()), set()
    try:
        for now in range(25):  # noqa: B007 - the clock reads it
            began.add(check.start().deadline - 1)
        assert sorted(began) == [0, 1, 2, 5, 10, 19]
        check.function, now = lambda: True, 36
        assert [check.start().future.result(30)["status"] for _ in range(2)] == ["healthy"] * 2
    finally:
        release.set()


def test_a_coroutine_keeps_its_loop(app):
    loops = []

    @app.health.check
    async def note():
        loops.append(asyncio.get_running_loop())

    async def main():
        await app.health.areport()
        return asyncio.get_running_loop()

    app.health.report()
    app.health.report()
    assert loops[0] is loops[1]
    assert asyncio.run(main()) is loops[2]


def test_what_counts_for_each_probe(app):
    app.health.check("usual")(lambda: True)
    app.health.check("optional", ready=False)(lambda: False)
    app.health.check("vital", live=True)(lambda: True)
    with app.worker():
        assert list(app.health.report("live")["checks"]) == ["vital", "loop"]
        assert list(app.health.report("ready")["checks"]) == ["store", "usual", "vital", "worker"]
    assert app.health.report("ready")["status"] == "healthy"
    assert app.health.report()["status"] == "unhealthy"


def test_a_backlog_is_unhealthy_past_its_limit_unless_paused(app):
    mail = app.queue("mail")
    app.enqueue_many(app.prepare("send", queue="mail") for _ in range(3))
    app.store.clock.advanced += 100_000_000

    def error():
        return app.health.report()["checks"]["queues"].get("error")

    app.health.configure(max_depth=3, max_age=1000)
    assert error() is None
    app.health.configure(max_depth=2, max_age=60)
    assert "mail has 3 jobs waiting, and max_depth is 2." in error()
    assert "max_age is 60 s" in error()
    mail.pause()
    wait_for(lambda: error() is None)


def test_what_a_store_cannot_do_is_left_out(app, monkeypatch):
    def refuse(*_):
        raise Unsupported("not here")

    monkeypatch.setattr(app.store, "tally", refuse)
    report = app.health.report()
    assert (report["status"], list(report["checks"])) == ("healthy", ["store", "cache"])
    assert "stoker_queue" not in scrape(app).text
    app.health.check("mine")(refuse)
    assert app.health.report()["status"] == "unhealthy"


def test_a_supervisor_that_is_stuck_is_not_alive(app, monkeypatch):
    release = threading.Event()
    with app.worker(lease=2):
        monkeypatch.setattr(Dispatcher, "dispatch", lambda _: release.wait())
        try:
            wait_for(lambda: app.health.report("live")["status"] == "unhealthy")
            assert "stuck" in app.health.report("ready")["checks"]["worker"]["error"]
        finally:
            release.set()
        wait_for(lambda: app.health.report()["status"] == "healthy")


def test_a_claim_that_never_returns_is_not_consuming(app, monkeypatch):
    release, exchange = threading.Event(), app.store.exchange
    with app.worker(lease=2):
        monkeypatch.setattr(app.store, "exchange", lambda *args: release.wait() and exchange(*args))
        try:
            wait_for(lambda: "has not got to claim" in app.health.report("ready")["checks"]["worker"].get("error", ""))
        finally:
            release.set()


def test_jobs_on_a_queue_that_nobody_serves_are_warned_of_once(app, caplog, monkeypatch):
    monkeypatch.setattr("stoker.worker.lookout._REST", 1)  # or one slow look puts the next off for minutes
    send = app.task(lambda: None, name="send")
    for queue in ("typo", "served"):
        send.using(queue=queue).enqueue()
    app.enqueue("not.ours", queue="theirs")
    app.queue("served").pause()
    with app.worker(queues=["served"], lease=30), app.worker(queues=["default"], lease=0.5):
        wait_for(lambda: "no live worker" in caplog.text)
        send.using(queue="typo2").enqueue()
        wait_for(lambda: "'typo2'" in caplog.text)
    assert [line.split("'")[1] for line in caplog.messages if "no live worker" in line] == ["typo", "typo2"]


@pytest.mark.parametrize(
    ("declare", "cause"),
    [
        (lambda health: health.check("store")(time.time), "already a check named 'store'"),
        (lambda health: [health.check("a")(f) for f in (time.time, time.monotonic)], "already a check named 'a'"),
        (lambda health: health.check("a", timeout=0), "timeout should be from above 0"),
        (lambda health: health.check("a")(lambda needed: 1), "A check should be a function"),
        (lambda health: health.report("redy"), "Did you mean 'ready'"),
    ],
)
def test_mistakes_are_named(app, declare, cause):
    with pytest.raises(ConfigError, match=cause):
        declare(app.health)
