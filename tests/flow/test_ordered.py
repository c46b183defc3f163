"""Keys whose jobs run in the order enqueued."""

from random import Random

import pytest

from stoker import Backoff, ConfigError, Fatal, current_job
from stoker.engine import moves
from stoker.testing import drain
from stoker.worker import intake
from tests.api.tools import leftovers, recording_task


@pytest.fixture
def runs():
    return []


@pytest.fixture
def step(app, runs):
    @app.task(name="step", key="{who}", ordered=True, backoff=Backoff.fixed(60))
    def step(who: str, number: int, failures: int = 0) -> None:
        runs.append(f"{who}{number}")
        if failures < 0:
            raise Fatal
        if current_job().attempt <= failures:
            raise OSError

    return step


def test_a_retry_holds_its_key_and_no_other(app, step, runs):
    app.enqueue_many([step.prepare("a", 1, 2), step.prepare("a", 2), step.prepare("b", 1), step.prepare("b", 2)])
    drain(app)
    assert runs == ["a1", "b1", "b2"]
    drain(app, advance=125)
    assert runs[3:] == ["a1", "a1", "a2"]
    assert leftovers(app) == {}


def test_order_beats_priority_and_delay(app, step, runs):
    step.using(delay=30).enqueue("a", 1)
    step.using(priority=9).enqueue("a", 2)
    step.using(priority=-9).enqueue("a", 3)
    step.using(priority=5).enqueue("a", 4)
    assert drain(app) == 0
    drain(app, advance=31)
    assert runs == ["a1", "a2", "a3", "a4"]


@pytest.mark.parametrize(("limit", "value", "lowest"), [("BATCH", 5, -1), ("_BATCH_BYTES", 100, 1 - 2**31)])
def test_order_holds_over_a_long_intake_of_mixed_priorities(app, step, runs, monkeypatch, limit, value, lowest):
    monkeypatch.setattr(intake, limit, value)
    app.enqueue_many(step.using(priority=lowest + n * 7 % 3 if n % 5 else n).prepare("a", n) for n in range(40))
    assert len(intake.first_in(app.store, ["default"], "intake")) == 5
    drain(app)
    assert runs == [f"a{n}" for n in range(40)]


def test_jobs_that_end_out_of_turn_leave_no_hole(app, step, runs):
    jobs = app.enqueue_many([step.prepare("a", 0, 1), *(step.prepare("a", n) for n in range(1, 9))])
    drain(app)
    for number in (5, 3, 8, 4):
        assert jobs[number].cancel()
    assert jobs[1].delete()
    assert jobs[0].cancel()
    drain(app)
    assert runs == ["a0", "a2", "a6", "a7"]
    assert leftovers(app) == {}


@pytest.mark.parametrize("seed", range(3))
def test_gaps_take_little_room_and_go_with_their_line(app, step, runs, seed):
    jobs = app.enqueue_many([step.prepare("a", 0, 1), *(step.prepare("a", n) for n in range(1, 120))])
    drain(app)
    gone = Random(seed).sample(range(1, 120), 70)
    for number in gone[:40]:
        jobs[number].cancel()
    app.jobs.settle(list(app.store.get([jobs[n].id for n in [0, *gone[40:]]]).values()), moves.cancelled)
    records = leftovers(app)
    assert (len(records) < 2 * 49, max(map(len, records.values())) < 60) == (True, True)
    drain(app)
    assert runs == [f"a{n}" for n in range(120) if n not in gone]
    assert leftovers(app) == {}


def test_a_job_that_failed_for_good_lets_the_rest_go_and_rejoins_at_the_back(app, step, runs):
    failed = step.enqueue("a", 1, -1)
    step.enqueue("a", 2, 1)
    drain(app)
    assert failed.retry()
    assert drain(app) == 0
    drain(app, advance=61)
    assert runs == ["a1", "a2", "a2", "a1"]


@pytest.mark.parametrize("is_published", [False, True])
def test_jobs_sent_by_name_keep_their_place(app, make_app, step, runs, is_published):
    if is_published:
        drain(app)
    sender = make_app()
    sender.enqueue("step", {"who": "a", "number": 1, "failures": 1})
    step.enqueue("a", 2)
    sender.enqueue("step", {"who": "a", "number": 3})
    malformed = sender.enqueue("step", {"number": 4})
    drain(app, advance=61)
    assert runs == ["a1", "a1", "a2", "a3"]
    assert (malformed.refresh().status, "no 'who'" in malformed.errors[0].message) == ("failed", True)


def test_a_worker_that_lacks_the_task_leaves_the_order_alone(app, make_app, step, runs):
    stranger = make_app()
    stranger.enqueue_many(stranger.prepare("step", {"who": "a", "number": n, "failures": n % 2}) for n in range(3))
    assert drain(stranger) == 0
    assert stranger.queue("default").counts()["waiting"] == 3
    drain(app, advance=61)
    assert runs == ["a0", "a1", "a1", "a2"]


def test_a_job_with_parents_joins_the_line_when_they_are_done(app, step, runs):
    parent = step.using(delay=30).enqueue("b", 1)
    step.using(after=parent).enqueue("a", 1)
    step.enqueue("a", 2)
    drain(app, advance=31)
    assert runs == ["a2", "b1", "a1"]
    assert leftovers(app) == {}


def test_without_a_key_the_queue_is_one_line(local):
    record, seen = recording_task(local, ordered=True)
    local.enqueue_many(record.using(priority=n).prepare(n) for n in range(4))
    drain(local)
    assert seen == [0, 1, 2, 3]
    with pytest.raises(ConfigError, match="one at a time"):
        recording_task(local, name="other", ordered=True, key="{value}", key_concurrency=2)


def test_a_job_that_comes_to_be_awaited_as_it_is_admitted_keeps_its_place(app, step, runs, monkeypatch):
    jobs, first_in = app.enqueue_many(step.prepare("a", n) for n in range(3)), intake.first_in

    def then_await_the_first(*args):
        rows = first_in(*args)
        monkeypatch.undo()
        step.using(after=jobs[0]).enqueue("b", 0)
        return rows

    monkeypatch.setattr(intake, "first_in", then_await_the_first)
    drain(app)
    assert [run for run in runs if run != "b0"] == ["a0", "a1", "a2"]


def test_a_job_that_was_set_aside_goes_before_later_ones(app, make_app, step, runs):
    stranger = make_app()
    first = stranger.enqueue("step", {"who": "a", "number": 1})
    drain(stranger)
    assert stranger.queue("default").peek() == first
    step.enqueue("a", 2)
    drain(app)
    assert runs == ["a1", "a2"]
    assert leftovers(app).keys() <= {'aside:["default","step"]'}
