"""What lives in the `state=` store."""

import pytest

from stoker import Fatal, StoreUnavailable, Unsupported, current_job
from stoker.stores.clock import SECOND
from stoker.stores.pubsub.outbox import OUTBOX
from tests.pubsub.tools import failed
from tests.support.places import wait_for


def test_two_workers_fire_each_tick_once(make_app, state):
    ticks = []

    def tick() -> None:
        ticks.append(current_job().scheduled_for)
        if len(ticks) == 2:
            raise Fatal

    apps = [make_app(state=state) for _ in range(2)]
    for app in apps:
        app.cron(every=0.2, name="tick", max_runs=5, missed="all")(tick)
    with apps[0].worker(), apps[1].worker():
        schedule = apps[0].schedules.get("tick").wait(30)
        assert len(apps[0].workers()) == 2
        assert len(set(ticks)) == len(ticks) == 5
        assert schedule.last_error.type == "Fatal"
        assert failed(apps[0], 1)[0].retry()
        wait_for(lambda: len(ticks) == 6 and not schedule.refresh().stats["pending"])
    assert apps[0].workers() == []
    assert apps[0].store.scan(OUTBOX) == {}
    with pytest.raises(Unsupported):
        schedule.runs()


def test_a_tick_that_was_stored_and_never_published_is_not_lost(make_app, state, google, monkeypatch):
    def cut_off(rows, are_new=False):
        raise StoreUnavailable("gone")

    doomed, survivor, ran = make_app(state=state), make_app(state=state), []
    survivor.task(lambda: ran.append(current_job().id), name="report")
    monkeypatch.setattr(doomed.store._carrier, "publish", cut_off)
    job = doomed.schedules.create("report", "report", every=3600).trigger()
    assert len(survivor.store.scan(OUTBOX)) == 1
    survivor.store.clock.advanced = 60 * SECOND
    with survivor.worker():
        wait_for(lambda: ran and not survivor.store.scan(OUTBOX))
    assert ran == [job.id]


def test_pause_and_the_cache_reach_other_processes(make_app, state):
    app, operator, ran = make_app(state=state), make_app(state=state), []
    for name in ("held", "free"):
        app.task(lambda: ran.append(current_job().queue), name=name, queue=name)
    operator.cache.set("k", [1])
    assert app.cache.get("k") == [1]
    operator.queue("held").pause()
    with app.worker():
        operator.enqueue("held")  # its queue is the one that the worker has published
        operator.enqueue("free")
        wait_for(lambda: ran)
        operator.enqueue("free")
        wait_for(lambda: len(ran) == 2)
        operator.queue("held").resume()
        wait_for(lambda: len(ran) == 3)
    assert ran == ["free", "free", "held"]
