"""Random mixes of every rule, with cancels, deletes and retries between runs, must all come to rest."""

from random import Random

import pytest

from stoker import App, Backoff, DependencyFailed, Fatal, KeyTaken, NotFound, current_job
from stoker.testing import drain
from tests.api.tools import leftovers, total

LIVE = ["waiting", "delayed", "blocked", "active"]


@pytest.mark.parametrize("seed", range(25))
def test_nothing_is_stuck_or_left_behind(seed, monkeypatch):
    if seed % 2:  # every cascade is cut short
        monkeypatch.setattr("stoker.engine.cascades.ALLOWANCE", 1)
        monkeypatch.setattr("stoker.engine.cascades.WIDEST", 1)
    dice, app, jobs, outcomes = Random(seed), App("memory://", backoff=Backoff.fixed(20)), [], {}
    app.queue("narrow", rate="3/m", concurrency=1)

    def meddle():
        job = dice.choice(jobs)
        try:
            getattr(job, dice.choice(["cancel", "delete", "retry", "retry", "retry"]))()
        except NotFound, KeyTaken, DependencyFailed:
            return

    def work(key: int, must_succeed: bool) -> int:
        job = current_job()
        if must_succeed:
            assert all(value is not None for value in job.inputs)
        if (luck := dice.random()) < 0.1:
            meddle()
        elif luck < 0.4:
            raise dice.choice([Fatal, OSError])
        outcomes[job.id] = key
        return key

    kinds = [{}, {"key": "{key}"}, {"key": "{key}", "ordered": True}, {"unique": "{key}"}, {"rate": "2/m"}]
    kinds += [
        {"queue": "narrow"},
        {"queue": "narrow", "key": "{key}", "ordered": True, "unique": "{key}", "rate": "1/m"},
    ]
    tasks = [app.task(work, name=str(number), **options) for number, options in enumerate(kinds)]
    for _ in range(120):
        if (action := dice.random()) < 0.55 or not jobs:
            after, if_failed = dice.sample(jobs, min(dice.choice([0, 1, 3]), len(jobs))), dice.choice(["fail", "run"])
            task = dice.choice(tasks).using(after=after, if_failed=if_failed, delay=dice.choice([0, 0, 30]))
            try:
                jobs.append(task.enqueue(dice.randrange(4), if_failed == "fail"))
            except NotFound:
                continue
        elif action < 0.8:
            meddle()
        elif action < 0.85:
            getattr(app.jobs, dice.choice(["cancel", "retry"]))(name=dice.choice(tasks).name)
        else:
            drain(app, advance=dice.choice([0, 25]))

    drain(app, advance=86_400)
    assert outcomes
    assert total(app, status=LIVE) == 0
    assert not [e for job in app.jobs.query(limit=200) for e in job.errors if e.type == "AssertionError"]
    app.jobs.delete(name=list(app.tasks))
    drain(app)
    assert leftovers(app) == {}
