"""Schedules in code, through deploys."""

import pytest

from stoker import ConfigError
from stoker.schedules.firing import Firing
from stoker.testing import drain
from stoker.worker.config import WorkerConfig
from stoker.worker.desk import Desk
from stoker.worker.upkeep import Presence
from tests.schedules.tools import DAY, HOUR, recorder, sleep_through


class Replica:
    """A worker's part in schedules, moved step by step."""

    def __init__(self, app):
        self.app, desk = app, Desk(app, ["default"])
        self._presence = Presence(desk, WorkerConfig.of(app, lease=30 * DAY))
        self._presence.beat([], stopping=False)
        self._firing = Firing(app, desk.worker)
        self._firing.begin()

    def look(self, later=0):
        """Says how many jobs it made."""
        sleep_through(self.app, later)
        self._firing.catch_up()
        return self._firing.fire()

    def stop(self):
        self._presence.leave()


@pytest.fixture
def release(make_app):
    """The app as one deploy has it."""

    def release(name="report", **options):
        app = make_app()
        app.cron(name=name, overlap=True, **options)(lambda: None)
        return app

    return release


def test_a_deploy_and_its_rollback_beside_old_workers(release, app):
    old = Replica(release(every=HOUR))
    new = Replica(release(every=DAY))
    restarted = Replica(release(every=HOUR))
    assert [(old.look(), restarted.look()), app.schedules.get("report").every] == [(0, 0), DAY]
    assert [old.look(DAY), restarted.look(DAY), new.look(DAY)] == [0, 0, 1]
    new.stop()
    old.look()
    assert [(s.name, s.every, s.stats.pending) for s in app.schedules.query()] == [("report", HOUR, 1)]
    assert [restarted.look(2 * HOUR), old.look(2 * HOUR)] == [1, 0]


def test_two_services_leave_each_other_alone_and_a_dropped_schedule_stops(release, app):
    shop, billing = Replica(release("shop", every=HOUR)), Replica(release("billing", every=HOUR))
    assert [shop.look(HOUR), billing.look(HOUR)] == [1, 1]
    with pytest.raises(ConfigError, match="declared in code"):
        app.schedules.get("shop").delete()
    shop.stop()
    assert [Replica(app).look(5 * HOUR), billing.look(HOUR)] == [0, 1]
    assert [(s.name, s.status) for s in app.schedules.query()] == [("billing", "active"), ("shop", "undeclared")]
    assert app.schedules.get("shop").delete()


def test_an_operator_outranks_every_deploy(release):
    release(every=HOUR).schedules.get("report").disable()  # before any worker has stored it
    changed = release(every=2 * HOUR)
    assert drain(changed, advance=DAY) == 0
    changed.schedules.get("report").enable()
    assert drain(changed, advance=2 * HOUR) == 1


def test_a_deploy_may_enable_what_was_declared_as_disabled(release):
    assert drain(release(every=HOUR, enabled=False), advance=HOUR) == 0
    assert drain(release(every=HOUR), advance=HOUR) == 1


def test_run_on_start_is_once_for_all_replicas(release):
    replicas = [Replica(release(every=DAY, run_on_start=True)) for _ in range(3)]
    assert sum(replica.look() for replica in replicas) == 1
    replicas.pop(0).stop()
    replicas.append(Replica(release(every=DAY, run_on_start=True)))
    assert replicas[-1].look() == 0
    for replica in replicas:
        replica.stop()
    assert Replica(release(every=DAY, run_on_start=True)).look() == 1


def test_drains_of_one_app_are_one_start(release):
    app = release(every=DAY, run_on_start=True)
    assert [drain(app), drain(app)] == [1, 0]


def test_only_code_changes_a_declared_schedule(release):
    app = release(every=HOUR)
    schedule = app.schedules.get("report")
    for change in (lambda: schedule.update(every=DAY), lambda: app.schedules.create("report", "report", every=DAY)):
        with pytest.raises(ConfigError, match="declared in code"):
            change()
    assert (schedule.refresh().every, app.store.scan("schedule")) == (HOUR, {})


def test_one_task_may_have_several_schedules(local):
    task, _ = recorder(local)
    assert local.cron(every=HOUR, arguments={"number": 1})(task) is task
    local.cron(every=2 * HOUR, name="other", arguments={"number": 2})(task)
    with pytest.raises(ConfigError, match="already a schedule named 'tick'"):
        local.cron(every=DAY)(task)
    with pytest.raises(ConfigError, match="Set attempts where it is declared"):
        local.cron(every=DAY, name="third", attempts=2)(task)
    with pytest.raises(ConfigError, match="needs an expression"):
        local.cron(task.function)
    drain(local, advance=2 * HOUR)
    assert sorted(job.result() for job in local.jobs.query()) == [1, 1, 2]


def test_running_a_definition_again_replaces_it(local):
    for every in (HOUR, DAY):

        @local.cron(every=every)
        def report():
            pass

    assert [schedule.every for schedule in local.schedules.query()] == [DAY]
