"""Workers that settle jobs of the same keys at once."""

from random import Random

import pytest

from stoker import App, Backoff, Fatal
from stoker.engine.gates import gate_of
from stoker.limits import read_gates
from stoker.stores.rows import ACTIVE, BLOCKED
from stoker.testing import drain
from stoker.worker.desk import Desk
from tests.api.tools import PATIENCE, echo_task, leftovers, total
from tests.support.places import wait_for

LIVE = ["waiting", "delayed", "blocked", "active"]


def test_a_conflict_over_one_key_costs_only_its_own_job(make_app, monkeypatch):
    app, other = make_app(), make_app()
    task, _ = echo_task(app, key="{value}"), echo_task(other, key="{value}")
    ours, rival = Desk(app, ["default"]), Desk(other, ["default"])
    jobs = app.enqueue_many(task.prepare(key) for key in range(100))
    change, sent = app.store.change, []

    def change_after_a_rival(steps):
        if len(sent) < 2:  # between our reading and our writing, it takes one of the keys
            task.enqueue(len(sent))
            assert len(rival.exchange([], 1).tickets) == 1
        sent.append(sum(len(step.moves) for step in steps))
        return change(steps)

    monkeypatch.setattr(app.store, "change", change_after_a_rival)
    turnover = ours.exchange([], 100)
    assert sent == [100, 100, 1]
    assert [ticket.row.id for ticket in turnover.tickets] == [job.id for job in jobs[2:]]
    rows = app.store.get([job.id for job in jobs])
    assert [rows[job.id].status for job in jobs] == [BLOCKED] * 2 + [ACTIVE] * 98


@pytest.mark.parametrize("seed", range(4))
def test_any_strands_may_be_refused_without_the_others(seed, monkeypatch):
    dice, app = Random(seed), App("memory://", backoff=Backoff.fixed(0))
    order, change, refusals = {}, app.store.change, Random(seed)

    def refuse_some(steps):
        kept = [not (step.moves and step.expect) or refusals.random() < 0.7 for step in steps]
        done = iter(change([step for step, is_kept in zip(steps, kept, strict=True) if is_kept]))
        return [is_kept and next(done) for is_kept in kept]

    def work(limit: str, key: int, number: int, fails: bool) -> None:
        order.setdefault((limit, key), []).append(number)
        if fails:
            raise Fatal

    kinds = {
        "key": {"key": "{key}"},
        "line": {"key": "line {key}", "ordered": True},
        "narrow": {"key": "{key}", "concurrency": 3},
        "rate": {"key": "rate {key}", "rate": "500/h"},
        "unique": {"key": "{key}", "unique": "{number}"},
    }
    tasks = {name: app.task(work, name=name, **options) for name, options in kinds.items()}
    jobs = []
    for number in range(400):
        name = dice.choice(list(tasks))
        after = dice.sample(jobs, 1) if jobs and name != "line" and dice.random() < 0.1 else []
        jobs.append(tasks[name].using(after=after).enqueue(name, dice.randrange(12), number, dice.random() < 0.1))
    monkeypatch.setattr(app.store, "change", refuse_some)
    with app.worker(concurrency=50):
        for job in dice.sample(jobs, 30):
            job.cancel()
        wait_for(lambda: total(app, status=LIVE) == 0, 3 * PATIENCE)
    assert all(numbers == sorted(set(numbers)) for (name, _), numbers in order.items() if name == "line")
    (rate,) = read_gates(app.store, [gate_of("task", "rate", "rate")]).values()
    assert rate.started >= sum(len(numbers) for (name, _), numbers in order.items() if name == "rate") > 0
    app.jobs.delete(name=list(tasks))
    drain(app, advance=7200)
    assert leftovers(app) == {}
