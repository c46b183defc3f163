"""Real workers and the command, in real time."""

import itertools
import signal

import pytest

from stoker import App
from tests.cli.shell import Shell
from tests.schedules.tools import HOUR, gaps, recorder, sleep_through
from tests.support.places import wait_for

SHOP = """\
from pathlib import Path

from stoker import App

app = App({url!r}, namespace={namespace!r})


@app.cron(every=0.1, name="beat", missed="all", overlap=True)
def beat() -> None:
    pass


@app.task(attempts=1)
def explode(why: str) -> None:
    raise RuntimeError(why)


@app.schedules.on("error")
def note(schedule, job):
    with Path("errors").open("a") as errors:
        print(schedule.name, job.errors[-1].message, file=errors)
"""


@pytest.fixture
def shell(place, tmp_path, monkeypatch):
    with Shell(tmp_path, monkeypatch) as shell:
        (tmp_path / "shop.py").write_text(SHOP.format(url=place.url, namespace=place.namespace))
        yield shell


def test_three_replicas_that_keep_restarting_make_one_job_for_each_tick(shell, app):
    def start():
        return shell.start("worker", "shop:app", "--lease", "2")

    replicas = [replica.ready() for replica in [start(), start(), start()]]
    schedule = app.schedules.get("beat")
    for ending in (signal.SIGKILL, signal.SIGTERM, signal.SIGKILL):
        goal = len(schedule.runs(1000)) + 3
        wait_for(lambda goal=goal: len(schedule.runs(1000)) >= goal, 40)
        replicas.pop(0).process.send_signal(ending)
        replicas.append(start().ready())
    schedule.disable()
    wait_for(lambda: not schedule.refresh().stats.pending, 40)
    jobs = app.jobs.query(limit=5000)
    assert set(gaps([schedule.created_at, *sorted(job.scheduled_for for job in jobs)])) == {0.1}
    assert {job.status for job in jobs} == {"completed"}
    assert (schedule.stats.executed, app.schedules.query()) == (len(jobs), [schedule])


def test_a_change_reaches_a_running_worker_and_its_listeners_hear_the_end(shell, app):
    shell.start("worker", "shop:app").ready()
    schedule = app.schedules.create("doomed", "shop.explode", every=HOUR, arguments={"why": "no"}, max_runs=2)
    assert schedule.update(every=0.05).wait(40).stats == {"pending": 0, "executed": 2, "errors": 2}
    errors = shell.folder / "errors"
    wait_for(lambda: errors.exists() and errors.read_text() == "doomed no\n" * 2)


def test_a_burst_runs_what_was_due_at_its_start_and_exits(shell, app):
    sleep_through(app, -3.5 * HOUR)
    schedule = app.schedules.create("behind", "beat", every=HOUR, missed="all")
    assert shell.start("worker", "shop:app", "--burst").wait() == 0
    assert [job.status for job in schedule.runs()] == ["completed"] * 3


def test_an_embedded_worker_fires_what_is_declared_after_its_start():
    app, count = App("memory://"), itertools.count()
    recorder(app)
    with app.worker():
        app.cron(every=0.02, name="late", max_runs=3)(lambda: next(count))
        app.schedules.get("late").wait(40)
    assert next(count) == 3


@pytest.mark.parametrize("place", ["sqlite"], indirect=True)
def test_the_command(shell, app):
    app.schedules.create("[b]news", "shop.explode", cron="0 9 * * 1-5", timezone="Asia/Tokyo", arguments={"why": "x"})
    listing = shell.run("schedules", "shop:app").stdout
    assert "[b]news" in listing
    assert "At 09:00 on Monday through Friday (Asia/Tokyo)" in listing
    assert [(s["name"], len(s["next_runs"])) for s in shell.json("schedules")] == [("[b]news", 5)]

    assert shell.run("schedules", "disable", "shop:app", "beat").stdout == "Disabled beat.\n"
    assert not app.schedules.get("beat").enabled
    assert shell.json("schedules", "enable", "beat")[0]["enabled"]
    (job,) = shell.json("schedules", "trigger", "[b]news")
    assert job["id"] in shell.run("schedules", "show", "[b]news").stdout
    assert "Did you mean 'beat'" in shell.error("schedules", "disable", "[b]news", "beet")
    assert app.schedules.get("[b]news").enabled

    assert "takes no name" in shell.error("schedules", "pause", "beat", status=2)
    assert "Name the schedule" in shell.error("schedules", "trigger", status=2)
    shell.run("schedules", "pause")
    assert "are paused" in shell.run("schedules").stderr
    shell.run("schedules", "resume")
    assert not app.schedules.is_paused()
    shell.run("schedules", "delete", "[b]news", "beat")
    assert shell.run("schedules").stdout.startswith("No schedules")
