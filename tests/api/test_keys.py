"""Limits per key."""

import asyncio
import threading
from collections import Counter, defaultdict
from dataclasses import dataclass

import pytest

from stoker import Backoff, Fatal, InvalidArguments, Retry
from stoker.testing import drain
from tests.support.places import wait_for

from .tools import PATIENCE, echo_task, leftovers, total


@pytest.fixture
def gates():
    """An event per job's name, for which its run waits."""
    gates = defaultdict(threading.Event)
    yield gates
    for gate in gates.values():
        gate.set()


@pytest.fixture
def hold(app, gates):
    @app.task(key="{key}", backoff=Backoff.fixed(3600))
    async def hold(key: str, name: str = "", error: str = "") -> None:
        while name and not gates[name].is_set():
            await asyncio.sleep(0.002)
        if error:
            raise {"Fatal": Fatal, "OSError": OSError, "Retry": Retry}[error]

    return hold


def reaches(job, status):
    wait_for(lambda: job.refresh().status == status, message=f"{job} is {status}")
    return job


@pytest.mark.parametrize("limit", [1, 3])
def test_two_workers_never_pass_the_limit(make_app, limit):
    lock, running, most = threading.Lock(), Counter(), Counter()

    async def work(key: int):
        with lock:
            running[key] += 1
            most[key] = max(most[key], running[key])
        while most[key] < limit:  # a limit that is too tight would never end
            await asyncio.sleep(0.002)
        await asyncio.sleep(0.002)
        with lock:
            running[key] -= 1

    apps = [make_app(key="{key}", key_concurrency=limit, attempts=1) for _ in range(2)]
    task, _ = (app.task(work) for app in apps)
    jobs = apps[0].enqueue_many(task.prepare(n % 2) for n in range(30))
    with apps[0].worker(grace=0), apps[1].worker(grace=0):
        for job in jobs:
            job.result(PATIENCE)
    assert most == {0: limit, 1: limit}
    assert {job.attempt for job in jobs} == {1}
    assert leftovers(apps[0]) == {}


def test_every_ending_of_the_holder_frees_the_key(app, hold, gates):
    with app.worker(lease=2, grace=0):
        for ending in ("", "Fatal", "OSError", "Retry", "cancel", "delete"):
            by_hand = ending in ("cancel", "delete")
            holder = reaches(hold.enqueue("k", f"until {ending}", "" if by_hand else ending), "active")
            follower = reaches(hold.enqueue("k"), "blocked")
            assert follower.attempt == 0
            getattr(holder, ending)() if by_hand else gates[f"until {ending}"].set()
            follower.result(PATIENCE)
            assert follower.attempt == 1
    assert leftovers(app) == {}


def test_a_busy_key_holds_up_no_other(app, hold, gates):
    app.queue("other")
    with app.worker(concurrency=2, grace=0):
        reaches(hold.enqueue("k", "holder"), "active")
        blocked = app.enqueue_many([hold.prepare("k")] * 20)
        for task, key in [(hold, "j"), (hold.using(queue="other"), "k"), (hold.using(key=None), "k")]:
            task.enqueue(key).result(PATIENCE)
        wait_for(lambda: total(app, status="blocked") == 20)

        assert blocked[0].cancel()
        assert blocked[1].delete()
        assert app.jobs.get(blocked[2].id).status == "blocked"
        gates["holder"].set()
        for job in blocked[2:]:
            job.result(PATIENCE)
    assert sorted(blocked[2:], key=lambda job: job.started_at) == blocked[2:]
    assert leftovers(app) == {}


def test_clearing_a_key_by_hand_leaves_no_record(app, hold):
    with app.worker(lease=2, grace=0):
        app.enqueue_many([hold.prepare("k", "never")] * 4)
        wait_for(lambda: total(app, status="blocked") == 3)
        assert app.jobs.delete(queue="default") == 4
        hold.enqueue("k").result(PATIENCE)
    assert leftovers(app) == {}


def test_a_job_sent_by_name_or_with_a_fixed_key_is_limited_too(app, make_app, hold, gates):
    echo = echo_task(app)
    with app.worker(grace=0):
        reaches(hold.enqueue("a\0b", "holder"), "active")
        jobs = [make_app().enqueue(hold.name, {"key": "a\0b"}), echo.using(key="a\0b").enqueue(None)]
        for job in jobs:
            reaches(job, "blocked")
        gates["holder"].set()
        assert [job.result(PATIENCE) for job in jobs] == [None, None]


def test_a_key_reads_fields_and_defaults(local):
    @dataclass
    class Order:
        shop: int

    @local.task(key="{order.shop}:{region}")
    def ship(order: Order | None, region: str = "eu"): ...

    job = ship.enqueue(Order(7))
    assert ship.key_of(local.policy(ship.name).key, job.raw_arguments) == "7:eu"
    with pytest.raises(InvalidArguments, match=r"no 'order\.shop'"):
        ship.enqueue(None)
    with pytest.raises(InvalidArguments, match="surrogate"):
        ship.enqueue(Order(7), "\ud800")
    assert drain(local) == 1
