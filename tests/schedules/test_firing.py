"""Which ticks get a job, on a clock that the tests move."""

import asyncio
import logging
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from msgspec.structs import replace

from stoker import Backoff, Fatal, Keep, Plugin, Retry, StoreUnavailable, current_job
from stoker.engine.ticks import SCHEDULES, read_state
from stoker.schedules.firing import Firing
from stoker.stores.rows import Step, Write
from stoker.testing import adrain, drain
from tests.schedules.tools import DAY, HOUR, MINUTE, gaps, now, recorder, set_clock, sleep_through, utc


def test_a_declared_schedule_follows_the_zone_of_its_app_through_daylight_saving(make_app):
    app, ticks = make_app(timezone="America/New_York"), []
    set_clock(app, "2027-03-13 12:00")

    @app.cron("30 2 * * *", name="report")
    def report():
        ticks.append(current_job().scheduled_for)

    assert drain(app, advance=2 * DAY) == 2
    assert ticks == [utc("2027-03-14 07:00"), utc("2027-03-15 06:30")]
    schedule = app.schedules.get("report")
    assert (schedule.last_run, schedule.next_run) == (ticks[-1], utc("2027-03-16 06:30"))
    assert [(job.schedule, job.scheduled_for) for job in schedule.runs()] == [("report", t) for t in reversed(ticks)]


def test_an_interval_does_not_drift_and_its_history_spans_pages(app):
    task, ticks = recorder(app)
    schedule = app.schedules.create("often", task, every=MINUTE, arguments={"number": 7})
    assert drain(app, advance=45 * MINUTE) == 45
    assert set(gaps([schedule.created_at, *ticks])) == {MINUTE}
    assert [job.scheduled_for for job in schedule.runs(43)] == ticks[:1:-1]
    assert schedule.runs(1)[0].result() == 7
    assert schedule.stats == {"pending": 0, "executed": 45, "errors": 0}


@pytest.mark.parametrize("overlap", [False, True])
@pytest.mark.parametrize(("missed", "days"), [("all", [2, 3, 4]), ("latest", [4]), ("skip", [])])
def test_ticks_that_came_while_no_worker_was_there(app, missed, days, overlap):
    task, ticks = recorder(app)
    set_clock(app, "2030-01-01 12:00")
    app.schedules.create("daily", task, cron="0 9 * * *", missed=missed, overlap=overlap)
    set_clock(app, "2030-01-04 09:00:05")
    drain(app)
    assert [tick.day for tick in ticks] == days
    drain(app, advance=DAY)
    assert [tick.day for tick in ticks] == [*days, 5]


def test_a_weekly_interval_that_is_restarted_daily_fires_on_day_seven(make_app):
    runs = []
    for day in range(9):
        app = make_app()
        app.cron(every=7 * DAY, name="weekly")(lambda: None)
        sleep_through(app, day * DAY)
        runs.append(drain(app))
    assert runs == [0, 0, 0, 0, 0, 0, 0, 1, 0]


@pytest.mark.parametrize("timing", [{"every": HOUR}, {"cron": "@hourly", "timezone": "Europe/Paris"}])
def test_catching_up_is_bounded_and_says_so(local, timing, caplog):
    task, ticks = recorder(local)
    schedule = local.schedules.create("busy", task, missed="all", **timing)
    sleep_through(local, 20 * 365 * DAY)
    assert drain(local) == 1000
    assert set(gaps(ticks)) == {HOUR}
    assert (now(local) - ticks[-1]).total_seconds() < HOUR + MINUTE
    assert [r.levelname for r in caplog.records if "missed more than 1,000 ticks" in r.message] == ["WARNING"]
    drain(local, advance=25 * HOUR)
    assert [job.scheduled_for for job in schedule.runs(5000)] == ticks[::-1][:1000]


@pytest.mark.parametrize(
    ("options", "hours"),
    [
        ({}, [1, 1, 4, 5]),
        ({"missed": "all"}, [1, 1, 2, 3, 4, 5]),
        ({"missed": "skip"}, [1, 1, 5]),
        ({"overlap": True}, [1, 2, 3, 4, 1, 5]),
    ],
)
def test_a_tick_that_finds_the_last_job_unfinished(app, options, hours):
    seen = []
    set_clock(app, "2030-01-01 00:30")

    @app.cron("@hourly", **options)
    def slow():
        seen.append(current_job().scheduled_for.hour)
        if len(seen) == 1:
            raise Retry(after=3.5 * HOUR)

    drain(app, advance=5 * HOUR)
    assert seen == hours


@pytest.mark.parametrize("end", ["cancel", "delete"])
def test_any_ending_lets_the_next_tick_in(app, end):
    task, _ = recorder(app, queue="unserved")
    schedule = app.schedules.create("stuck", task, every=HOUR)
    drain(app, advance=3 * HOUR, queues=["default"])
    (first,) = schedule.runs()
    getattr(first, end)()
    assert gaps([schedule.created_at, schedule.runs()[0].scheduled_for]) == [3 * HOUR]
    assert schedule.stats == {"pending": 1, "executed": 0, "errors": 0}


def test_a_tick_is_an_ordinary_job_and_its_end_raises_events(app):
    events, outcomes = [], [OSError("flaky"), None, Fatal("broken"), None]

    @app.cron(every=HOUR, name="sync", backoff=Backoff.fixed(1), priority=4)
    def sync():
        if error := outcomes.pop(0):
            raise error

    app.schedules.on("success")(lambda schedule, job: events.append((schedule.name, job.attempt, job.priority)))
    app.schedules.on("error")(lambda schedule, job: events.append(schedule.last_error.message))

    @app.schedules.on("stats")
    async def totals(schedule, stats):
        events.append((stats.pending, stats.executed, stats.errors))

    recorder(app)[0].enqueue()
    drain(app, advance=2 * HOUR)
    assert events == [("sync", 2, 4), (0, 1, 0), "broken", (0, 2, 1)]
    schedule = app.schedules.get("sync")
    schedule.runs()[0].retry()
    assert schedule.refresh().stats.pending == 1
    drain(app)
    assert events[-1] == (0, 3, 1)


def test_totals_outlive_jobs_that_are_not_kept(app):
    task, _ = recorder(app, keep_completed=Keep.NOTHING)
    schedule = app.schedules.create("quiet", task, every=HOUR)
    drain(app, advance=3 * HOUR)
    assert (schedule.runs(), schedule.stats.executed) == ([], 3)


def test_unique_and_ordered_tasks_keep_their_rules(app):
    unique, uniques = recorder(app, "unique", unique=True)
    ordered, in_order = recorder(app, "ordered", ordered=True, key="{number}")
    unique.using(delay=DAY).enqueue()
    schedule = app.schedules.create("unique", unique, every=HOUR)
    app.schedules.create("ordered", ordered, every=HOUR, missed="all", overlap=True)
    sleep_through(app, 3 * HOUR)
    drain(app)
    assert (uniques, gaps(in_order)) == ([], [HOUR, HOUR])
    assert ([job.status for job in schedule.runs()], schedule.stats.pending) == (["cancelled"], 0)


def test_a_schedule_may_name_a_task_of_another_service(make_app):
    ours, theirs = make_app(), make_app()
    _, ticks = recorder(theirs, queue="theirs")
    drain(theirs)
    schedule = ours.schedules.create("remote", "tick", every=HOUR, arguments={"number": 3}, priority=9)
    assert drain(ours, advance=HOUR, queues=["default"]) == 0
    sleep_through(theirs, HOUR)
    assert drain(theirs) == len(ticks) == 1
    assert [(job.queue, job.priority, job.result()) for job in schedule.runs()] == [("theirs", 9, 3)]


def test_max_runs_and_run_on_start(app):
    task, ticks = recorder(app)
    schedule = app.schedules.create("thrice", task, every=HOUR, max_runs=3, run_on_start=True)
    assert len(schedule.next_runs()) == 2
    with pytest.raises(TimeoutError):
        schedule.wait(0)
    assert (drain(app), drain(app, advance=DAY)) == (1, 2)
    assert (schedule.wait().status, schedule.next_run, gaps(ticks)) == ("finished", None, [HOUR, HOUR])
    schedule.update(max_runs=4)
    assert (drain(app), drain(app, advance=DAY)) == (0, 1)


@pytest.mark.parametrize("how", ["disable", "pause"])
def test_ticks_while_stopped_are_not_made_up_for(app, how):
    task, ticks = recorder(app)
    schedule = app.schedules.create("hourly", task, every=HOUR, missed="all")
    schedule.disable() if how == "disable" else app.schedules.pause()
    assert drain(app, advance=3.5 * HOUR) == 0
    assert (schedule.refresh().status, schedule.next_run) == (f"{how}d", None)
    schedule.enable() if how == "disable" else app.schedules.resume()
    promised = schedule.refresh().next_run
    assert drain(app, advance=HOUR) == 1
    assert (ticks, gaps([schedule.created_at, promised])) == ([promised], [4 * HOUR])


def test_a_pause_holds_back_a_catch_up(app):
    @app.task
    def pausing():
        app.schedules.pause()

    app.schedules.create("owed", pausing, every=HOUR, missed="all")
    sleep_through(app, 2 * HOUR)
    assert drain(app) == 1
    app.schedules.resume()
    assert drain(app) == 1


def test_broken_schedules_hold_up_no_other(app, caplog):
    task, ticks = recorder(app)
    for name in ("damaged", "zoneless", "misfit", "sound"):
        app.schedules.create(name, task, cron="@hourly")
    writes = [Write(SCHEDULES + "damaged", b"\xff{")]
    for name, change in (("zoneless", {"timezone": "Gone/Away"}), ("misfit", {"arguments": b'{"number":"x"}'})):
        state = read_state(app.store.read([SCHEDULES + name])[SCHEDULES + name])
        writes.append(Write(SCHEDULES + name, replace(state, spec=replace(state.spec, **change)).encode()))
    app.store.change([Step(writes=writes)])
    drain(app, advance=HOUR)
    assert len(ticks) == 1
    assert len([r for r in caplog.records if r.levelno == logging.ERROR and "cannot be fired" in r.message]) == 2
    assert [s.as_dict()["name"] for s in app.schedules.query(status="broken")] == ["damaged", "zoneless"]
    assert app.schedules.get("misfit").last_error.type == "InvalidArguments"
    assert app.schedules.get("zoneless").update(timezone="UTC").status == "active"
    assert app.schedules.get("damaged").delete()


def test_workers_that_race_make_one_job_for_each_tick(app):
    task, _ = recorder(app)
    for number in range(40):
        app.schedules.create(f"s{number}", task, every=HOUR, missed="all", overlap=True)
    sleep_through(app, 3 * HOUR)
    firings = [Firing(app, f"worker-{number}") for number in range(4)]
    for firing in firings:
        firing.begin(lasting=0)
    with ThreadPoolExecutor(4) as threads:
        assert sum(threads.map(Firing.fire_all, firings)) == 120
    assert len({(job.schedule, job.scheduled_for) for job in app.jobs.query(limit=500)}) == 120
    assert app.queue("default").counts()["waiting"] == 120


def test_a_worker_that_missed_many_notices_reads_everything_again(local):
    task, _ = recorder(local)
    firing = Firing(local, "worker")
    firing.begin()
    for number in range(1200):
        local.schedules.create(f"s{number}", task, every=HOUR)
    firing.catch_up()
    sleep_through(local, HOUR)
    assert firing.fire() == 1200


@pytest.mark.parametrize("is_stored", [False, True])
def test_a_failed_call_neither_loses_a_tick_nor_repeats_it(local, monkeypatch, is_stored):
    schedule = local.schedules.create("hourly", recorder(local)[0], every=HOUR, overlap=True)
    firing, change = Firing(local, "worker"), local.store.change
    firing.begin()
    sleep_through(local, HOUR)

    def failing(steps):
        change(steps if is_stored else [])
        raise StoreUnavailable("no answer")

    with monkeypatch.context() as patch:
        patch.setattr(local.store, "change", failing)
        with pytest.raises(StoreUnavailable):
            firing.fire()
    firing.fire()
    assert len(schedule.runs()) == 1


def test_drain_ends_although_jobs_outlast_their_interval(local):
    local.cron(every=MINUTE, name="slow")(lambda: sleep_through(local, 2 * MINUTE))
    assert 1 <= drain(local, advance=5 * MINUTE) <= 5


def test_a_job_may_create_a_schedule_during_a_drain(local):
    task, ticks = recorder(local)
    local.task(name="setup")(lambda: local.schedules.create("late", task, every=HOUR) and None).enqueue()
    drain(local, advance=2.5 * HOUR)
    assert len(ticks) == 2


def test_async_twins(local):
    async def main():
        schedule = await local.schedules.acreate("twice", recorder(local)[0], every=HOUR, max_runs=2)
        await adrain(local, advance=DAY)
        await schedule.await_(10)
        return await schedule.aruns(), await local.schedules.aquery(status="finished")

    assert [len(found) for found in asyncio.run(main())] == [2, 1]


def test_the_last_error_is_stored_without_its_secrets(app):
    @app.task(keep_failed=Keep.NOTHING)
    def sign_in(password: str = "") -> None:
        raise Fatal(f"{password} is wrong")

    schedule = app.schedules.create("sign-in", sign_in, every=HOUR, arguments={"password": "open sesame"})
    drain(app, advance=HOUR)
    schedule.update(arguments={})
    assert schedule.last_error.message == "*** is wrong"
    assert b"sesame" not in b"".join(app.store.scan("").values())


class Stamping(Plugin):
    """Numbers the jobs that it sees, and refuses those of the task "refused"."""

    def __init__(self):
        self.seen = []

    @contextmanager
    def around_enqueue(self, jobs):
        if any(job.name == "refused" for job in jobs):
            raise PermissionError("not this one")
        for job in jobs:
            self.seen.append((job.name, job.queue, job.raw_arguments))
            job.metadata["stamp"] = str(len(self.seen))
        yield


def test_plugins_see_each_job_of_a_schedule(app):
    app.use(plugin := Stamping())
    task, _ = recorder(app)
    schedule = app.schedules.create("often", task, every=MINUTE, arguments={"number": 7}, queue="other")
    drain(app, advance=2 * MINUTE, queues=["other"])
    schedule.trigger()
    drain(app, advance=MINUTE, queues=["default"])  # this tick waits, and gets its job as the triggered one ends
    assert drain(app, queues=["other"]) == 2
    assert [job.metadata for job in schedule.runs()] == [{"stamp": stamp} for stamp in "4321"]
    assert all(job.scheduled_for for job in schedule.runs())
    assert plugin.seen == [("tick", "other", b'{"number":7}')] * 4


def test_a_plugin_that_refuses_a_schedules_job_holds_up_no_other(app, caplog):
    app.use(Stamping())
    refused, fine = (app.schedules.create(name, recorder(app, name)[0], cron="@hourly") for name in ("refused", "fine"))
    assert drain(app, advance=HOUR) == 1
    with pytest.raises(PermissionError):
        refused.trigger()
    assert (refused.runs(), len(fine.runs())) == ([], 1)
    assert "Schedule 'refused' cannot be fired: PermissionError: not this one" in caplog.text


def test_a_plugin_that_fails_once_a_tick_is_stored_loses_no_tick(app, caplog):
    class Late(Plugin):
        @contextmanager
        def around_enqueue(self, jobs):
            yield
            raise OSError("too late")

    app.use(Late())
    app.schedules.create("often", recorder(app)[0], every=MINUTE)
    assert drain(app, advance=3 * MINUTE) == 3
    assert caplog.text.count("too late") == 3
