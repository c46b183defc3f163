from datetime import timedelta

import pytest

from stoker import Keep, NotFound
from stoker.engine import retention
from stoker.testing import drain
from tests.support.places import wait_for

from .tools import echo_task, failing_task, nonzero, total


def test_by_default_finished_jobs_are_kept_for_thirty_days(app):
    echo = echo_task(app)
    job = echo.enqueue(1)
    failing_task(app, attempts=1).enqueue()
    echo.enqueue(2).cancel()
    unfinished = echo.using(delay=timedelta(days=90)).enqueue(3)
    drain(app, advance=timedelta(days=29))
    assert total(app) == 4
    drain(app, advance=timedelta(days=2))
    assert app.jobs.query() == [unfinished]
    with pytest.raises(NotFound, match="pruned"):
        job.result()


def test_the_count_is_per_queue_and_spares_the_last_five_minutes(app):
    short, echo = app.queue("short", keep_completed=Keep(count=2)), echo_task(app)
    jobs = app.enqueue_many(echo.using(queue=queue).prepare(n) for queue in ("default", "short") for n in range(5))
    app.enqueue_many([failing_task(app, queue="short", attempts=1).prepare()] * 3)
    drain(app, advance=280)
    assert total(app) == 13
    drain(app, advance=30)
    assert nonzero(short.counts()) == {"completed": 2, "failed": 3}
    assert app.jobs.query(status="completed", sort="created_at") == jobs[:5] + jobs[-2:]


def test_only_so_many_recent_jobs_are_spared(local, monkeypatch):
    monkeypatch.setattr(retention, "_MOST_RECENT", 4)
    local.queue("default", keep_completed=Keep(count=2))
    local.enqueue_many([echo_task(local).prepare(1)] * 6)
    drain(local)
    assert total(local) == 4


def test_keep_nothing_drops_a_job_at_once_and_still_tells_listeners(make_app):
    app, heard = make_app(keep_failed=Keep.NOTHING), []
    for event in ("completed", "failed", "cancelled"):
        app.on(event)(lambda job: heard.append((job.status, app.jobs.get(job.id))))
    echo, fail = echo_task(app, keep_completed=Keep.NOTHING), failing_task(app, attempts=1)
    assert echo.enqueue(1).cancel()
    app.enqueue_many([echo.prepare(1), fail.prepare()])
    drain(app)
    app.enqueue_many([echo.prepare(1), fail.prepare()])
    with app.worker():
        wait_for(lambda: len(heard) == 5)
    assert sorted(heard) == [(status, None) for status in ["cancelled", "completed", "completed", "failed", "failed"]]


def test_a_worker_prunes_by_itself(app, make_app):
    echo_task(app).enqueue(1)
    drain(app)
    assert total(app) == 1
    with make_app(keep_completed=Keep(days=1e-9)).worker():
        wait_for(lambda: total(app) == 0)
