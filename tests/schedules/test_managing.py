import asyncio
import json
from datetime import date, timedelta

import pytest

from stoker import App, ConfigError, Cron, InvalidArguments, NotFound, TooLarge
from stoker.testing import drain
from tests.schedules.tools import DAY, HOUR, gaps, now, recorder, set_clock, utc


def test_create_read_and_update(make_app):
    app, stranger = make_app(), make_app()
    set_clock(app, "2030-01-01 00:00")

    @app.task(name="send")
    def send(day: date, list_id: int = 0):
        pass

    arguments = {"day": date(2030, 1, 1)}
    schedule = app.schedules.create("news 📰/1", send, cron="0 10 * * 1", arguments=arguments, metadata={"team": "a"})
    assert (schedule.arguments, schedule.next_run) == (arguments, utc("2030-01-07 10:00"))
    shown = json.loads(json.dumps(stranger.schedules.get(schedule.name).as_dict()))
    assert (shown["arguments"], shown["metadata"]) == ({"day": "2030-01-01"}, {"team": "a"})
    assert (shown["description"], shown["next_runs"][1]) == ("At 10:00 on Monday", "2030-01-14T10:00:00Z")

    stranger.schedules.get(schedule.name).update(metadata={"team": "b"}, attempts=7)
    schedule.update(cron=Cron("0 10 * * 2", "Asia/Tokyo"))
    assert (schedule.next_run, schedule.metadata) == (utc("2030-01-01 01:00"), {"team": "b"})
    assert schedule.trigger().attempts == 7
    schedule.update(every=timedelta(hours=2), arguments={**arguments, "list_id": 2})
    assert (schedule.cron, schedule.description, schedule.trigger().arguments["list_id"]) == (None, "Every 2 hours", 2)


def test_creating_again_is_harmless_and_a_difference_is_refused(app):
    task, _ = recorder(app)
    first = app.schedules.create("one", task, every=HOUR).disable()
    again = app.schedules.create("one", task, every=HOUR)
    assert (again.created_at, again.enabled) == (first.created_at, False)
    with pytest.raises(ConfigError, match="replace=True"):
        app.schedules.create("one", task, every=DAY)
    assert app.schedules.create("one", task, every=DAY, replace=True).every == DAY


def test_a_trigger_runs_whatever_the_state(app):
    task, ticks = recorder(app)
    schedule = app.schedules.create("manual", task, every=HOUR, enabled=False, max_runs=1)
    app.schedules.pause()
    job = schedule.trigger()
    assert (drain(app, advance=DAY), schedule.runs(), ticks) == (1, [job], [schedule.last_run])
    app.schedules.resume()
    schedule.enable()
    assert drain(app, advance=DAY) == 1


def test_deleting_leaves_nothing_to_a_schedule_of_the_same_name(app):
    task, ticks = recorder(app)
    old = app.schedules.create("one", task, every=HOUR)
    for _ in range(21):
        old.trigger()
    assert (old.delete(), old.delete(), app.schedules.get("one")) == (True, False, None)
    assert app.store.scan("schedules:runs:") == {}
    for call in (old.refresh, old.trigger, old.disable, old.wait):
        with pytest.raises(NotFound):
            call()
    new = app.schedules.create("one", task, every=HOUR)
    new.trigger()
    drain(app)
    assert (len(ticks), len(new.runs()), new.stats.executed) == (22, 1, 1)


def test_a_new_timing_counts_from_the_change(app):
    task, ticks = recorder(app)
    schedule = app.schedules.create("one", task, every=DAY, missed="all")
    drain(app, advance=10 * HOUR)
    schedule.update(every=HOUR)
    drain(app, advance=2 * HOUR)
    assert gaps(ticks) == [HOUR]


def test_query_filters_sorts_and_pages(local):
    task, _ = recorder(local)
    for name, hours in {"a": 5, "b": 3, "c": 4, "d": 50, "e": 60}.items():
        local.schedules.create(name, task, every=hours * HOUR, metadata={"tags": [hours % 2]}, enabled=name != "e")
    began = now(local)
    drain(local, advance=5 * HOUR)

    def names(cursor=None, **options):
        page = local.schedules.query(limit=2, cursor=cursor, **options)
        return "".join(s.name for s in page) + (names(page.next_cursor, **options) if page.next_cursor else "")

    assert (names(), names(sort="-name")) == ("abcde", "edcba")
    assert (names(sort="-last_run"), names(sort="last_run"), names(sort="next_run")) == ("acbde", "bcade", "bcade")
    assert (names(enabled=False), names(metadata={"tags": [1]}), names(task="other")) == ("e", "ab", "")
    assert names(enabled=True, last_run_after=began + timedelta(hours=3.5)) == "ac"
    assert names(next_run_before=began + timedelta(hours=7)) == "b"
    cursor = local.schedules.query(limit=1).next_cursor
    for bad in ({"cursor": cursor, "sort": "-name"}, {"cursor": "é"}, {"sort": "size"}, {"enabld": 1}, {"status": "x"}):
        with pytest.raises(ConfigError):
            local.schedules.query(**bad)


@pytest.mark.parametrize(
    ("options", "error", "complaint"),
    [
        ({"every": None}, ConfigError, "needs a cron expression or every="),
        ({"cron": "@daily"}, ConfigError, "not both"),
        ({"every": 0}, ConfigError, "every should be"),
        ({"every": 1e-9}, ConfigError, "at least 0.01"),
        ({"every": None, "cron": "0 0 31 4 *"}, ConfigError, "day-of-month"),
        ({"timezone": "Nowhere"}, ConfigError, "timezone 'Nowhere'"),
        ({"missed": "last"}, ConfigError, "Did you mean 'latest'"),
        ({"max_run": 1}, ConfigError, "Did you mean 'max_runs'"),
        ({"max_runs": 0}, ConfigError, "max_runs"),
        ({"overlap": "no"}, ConfigError, "overlap"),
        ({"attempts": 0}, ConfigError, "attempts"),
        ({"arguments": {"number": "x"}}, InvalidArguments, "'number' should be an int"),
        ({"metadata": {"at": object()}}, InvalidArguments, "metadata"),
        ({"metadata": {"big": "x" * 2**20}}, TooLarge, "metadata"),
    ],
)
def test_bad_options_are_refused_and_change_nothing(local, options, error, complaint):
    task, _ = recorder(local)
    before = local.schedules.create("kept", task, every=HOUR).as_dict()
    options = {"every": DAY} | options
    with pytest.raises(error, match=complaint):
        local.schedules.create("new", task, **options)
    with pytest.raises(error, match=complaint):
        local.schedules.get("kept").update(**options)
    with pytest.raises(error, match=complaint):
        local.cron(options.pop("cron", None), name="declared", **options)(task.function)
    assert [schedule.as_dict() for schedule in local.schedules.query()] == [before]


def test_what_stands_for_the_task(local):
    task, _ = recorder(local)
    assert local.schedules.create("using", task.using(queue="slow"), every=HOUR).trigger().queue == "slow"
    for bad in (task.function, task.using(delay=5), recorder(App("memory://"))[0]):
        with pytest.raises(ConfigError):
            local.schedules.create("bad", bad, every=HOUR)
    with pytest.raises(ConfigError, match="never return"):
        local.schedules.get("using").wait()


@pytest.mark.parametrize("astray", [{"task": "tcik"}, {"task": "tick", "queue": "unserved"}])
def test_a_job_that_nobody_can_run_holds_up_no_corrected_schedule(app, astray):
    tick, ticks = recorder(app)
    schedule = app.schedules.create("n", every=60, **astray)
    app.queue("unserved").pause()
    stranded = schedule.trigger()
    assert schedule.update(metadata={"a": 1}).stats.pending == 1
    schedule.update(task=tick, **({"queue": "default"} if "queue" in astray else {}))
    drain(app, advance=130)
    stranded.cancel()
    assert (len(ticks), schedule.stats) == (2, {"pending": 0, "executed": 2, "errors": 0})


def test_create_and_get_stay_current_and_the_rest_are_snapshots(app, monkeypatch):
    tick, ticks = recorder(app)
    created = app.schedules.create("n", tick, every=100)
    live = [created, app.schedules.get("n")]
    twins = [app.schedules.aget("n"), app.schedules.acreate("n", tick, every=100)]
    snapshots = [*app.schedules.query(), *map(asyncio.run, twins)]
    drain(app, advance=350)
    assert [each.stats.executed for each in live + snapshots] == [3, 3, 0, 0, 0]
    drain(app, advance=100)
    assert created.last_run == ticks[3]
    snapshots[0].disable()
    assert (live[0].status, live[1].next_run) == ("disabled", None)

    reads, read = [], app.store.read
    monkeypatch.setattr(app.store, "read", lambda keys: reads.append(keys) or read(keys))
    created.as_dict()
    assert len(reads) == 1
    created.delete()
    assert created.stats.executed == 4


@pytest.mark.parametrize("sort", ["name", "-name"])
def test_a_page_by_name_reads_little_more_than_itself(app, monkeypatch, sort):
    app.cron(every=60, name="n070 declared")(lambda: None)
    names = [app.schedules.create(f"n{number:03}", "far.away", every=60).name for number in range(150)]
    keys, read = [], app.store.read
    monkeypatch.setattr(app.store, "read", lambda asked: keys.extend(asked) or read(asked))
    found = page = app.schedules.query(sort=sort, limit=40)
    assert 40 < len(keys) < 100
    while page.next_cursor:
        found = found + (page := app.schedules.query(sort=sort, limit=40, cursor=page.next_cursor))
    assert [each.name for each in found] == sorted([*names, "n070 declared"], reverse=sort == "-name")
    assert [each.name for each in app.schedules.query(sort=sort, limit=1, declared=True)] == ["n070 declared"]
