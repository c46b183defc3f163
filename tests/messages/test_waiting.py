"""Clients that wait, and those that give up."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import pytest

from stoker import Keep
from stoker.messages import waiting
from tests.api.tools import PATIENCE, eventually, in_loop, nonzero
from tests.support.places import wait_for

from .tools import before_next, calls_of, pop_all, pop_in_two_steps


@pytest.fixture
def no_polling(monkeypatch):
    monkeypatch.setattr(waiting, "_POLL", 3600)


def waiters(app):
    with waiting._room.lock:
        return sum(map(len, waiting._room.lines.get(app.store, {}).values()))


def test_a_wait_ends(q):
    began = time.monotonic()
    assert (q.pop(wait=0.05, default="none"), asyncio.run(q.atake(wait=0.05))) == ("none", None)
    assert time.monotonic() - began >= 0.09


@pytest.mark.usefixtures("no_polling")
def test_hints_wake_the_waiters_of_several_queues(app, make_app):
    other = make_app()
    with ThreadPoolExecutor(3) as pool:
        popped = {}
        for name in "abc":
            popped[name] = pool.submit(app.queue(name).pop, wait=2 * PATIENCE)
            wait_for(lambda: waiters(app) == len(popped))
        for name in "cba":
            other.queue(name).push(name)
            assert popped[name].result(PATIENCE) == name


@pytest.mark.usefixtures("no_polling")
@in_loop
async def test_a_waiter_is_woken_by_a_delay_a_lease_and_a_resume(app, q):
    async with asyncio.timeout(PATIENCE):
        q.push("x", delay=0.2)
        assert (await q.atake(wait=None, lease=0.2)).data == "x"
        assert (await q.apop(wait=None)) == "x"
        q.pause(), q.push("y")
        popping = asyncio.create_task(q.apop(wait=None))
        await eventually(lambda: waiters(app))
        q.resume()
        assert await popping == "y"


@in_loop
async def test_many_waiters_share_one_watch_and_one_poll(app, q, make_app, monkeypatch):
    watches, claims = calls_of(monkeypatch, app.store, "watch"), calls_of(monkeypatch, app.store, "exchange")
    threads = threading.active_count()
    pops = [asyncio.create_task(q.apop(wait=PATIENCE)) for _ in range(300)]
    await eventually(lambda: waiters(app) == 300 and watches)
    assert threading.active_count() < threads + 10
    make_app().queue("messages").push_many(range(300))
    assert sorted(await asyncio.gather(*pops)) == list(range(300))
    assert (len(watches), waiters(app)) == (1, 0)
    assert len(claims) < 100


@in_loop
async def test_a_cancelled_waiter_takes_nothing_and_passes_its_turn_on(app, q):
    first, second = (asyncio.create_task(q.apop(wait=PATIENCE)) for _ in range(2))
    await eventually(lambda: waiters(app) == 2)
    first.cancel()
    await asyncio.wait([first])
    await q.apush(1)
    assert await second == 1


@pytest.mark.parametrize(("call", "moment"), [*product(["apop", "atake"], ["exchange", "change"]), ("apop", "consume")])
@in_loop
async def test_a_call_that_is_cancelled_in_the_store_takes_nothing(app, q, monkeypatch, call, moment):
    loop = asyncio.get_running_loop()

    async def cancel():
        task.cancel()

    first, _ = q.push_many([1, 2])
    if moment != "consume":
        pop_in_two_steps(monkeypatch, app.store)
    before_next(monkeypatch, app.store, moment, lambda: asyncio.run_coroutine_threadsafe(cancel(), loop).result())
    task = asyncio.create_task(getattr(q, call)())
    await asyncio.wait([task])
    assert (task.cancelled(), first.refresh().attempt, nonzero(q.counts())) == (True, 0, {"waiting": 2})
    assert pop_all(q) == [1, 2]


def test_a_pop_that_its_loop_abandons_takes_nothing_even_if_nothing_is_kept(app, monkeypatch):
    q = app.queue("messages", keep_completed=Keep.NOTHING)
    claimed, abandoned = threading.Event(), threading.Event()

    async def abandon():
        task = asyncio.create_task(q.apop())
        await eventually(claimed.is_set)
        return task

    q.push(1)
    before_next(monkeypatch, app.store, "consume", lambda: (claimed.set(), abandoned.wait(PATIENCE)))
    real = q.claims._put_back
    monkeypatch.setattr(q.claims, "_put_back", lambda *args: (abandoned.set(), real(*args)))
    assert asyncio.run(abandon()).cancelled()
    assert pop_all(q) == [1]
