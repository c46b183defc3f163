"""One load per key, and no load stored after an invalidation."""

import asyncio
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest

from stoker.cache import layout
from stoker.stores.clock import SECOND
from tests.api.tools import PATIENCE, eventually, in_loop, only_on
from tests.support.places import wait_for

from .conftest import everywhere

CALLERS = """
import asyncio, pathlib, sys, time
from concurrent.futures import ThreadPoolExecutor
from stoker import App

url, namespace, style, lease = sys.argv[1:]
cache = App(url, namespace=namespace).cache
cache.configure(lease=float(lease))

def load() -> None:
    with open("loads", "a") as loads:
        loads.write("x")
    while not pathlib.Path("go").exists():
        time.sleep(0.01)

async def aload() -> None:
    await asyncio.to_thread(load)

async def main():
    if style == "async":
        cached = cache.cached(aload, key="k")
        calls = [asyncio.create_task(cached()) for _ in range(50)]
    else:
        cached, threads = cache.cached(load, key="k"), ThreadPoolExecutor(50)
        calls = [asyncio.wrap_future(threads.submit(cached)) for _ in range(50)]
    await cache.aget("other")
    print(flush=True)
    print((await asyncio.gather(*calls)).count(None))

asyncio.run(main())
"""


@contextmanager
def callers(place, folder, style, lease):
    command = [sys.executable, "-c", CALLERS, place.url, place.namespace, style, str(lease)]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def test_four_processes_of_fifty_callers_load_once(place, tmp_path):
    with ExitStack() as stack:
        processes = [stack.enter_context(callers(place, tmp_path, style, 60)) for style in ("sync", "async") * 2]
        assert [process.stdout.readline() for process in processes] == ["\n"] * 4
        (tmp_path / "go").touch()
        assert [process.stdout.read() for process in processes] == ["50\n"] * 4
    assert (tmp_path / "loads").read_text() == "x"


def test_another_takes_over_from_a_loader_that_is_killed(place, tmp_path, cache):
    with ThreadPoolExecutor(1) as thread, callers(place, tmp_path, "sync", 1) as process:
        wait_for((tmp_path / "loads").exists)
        answer = thread.submit(cache.cached(key="k")(lambda: "mine"))
        process.kill()
        assert answer.result(PATIENCE) == cache.get("k") == "mine"


class Source:
    """Its first load reads, then waits to be let go."""

    def __init__(self):
        self.value, self.loads = "old", 0
        self.has_read, self.go = threading.Event(), threading.Event()

    def __call__(self):
        value, self.loads = self.value, self.loads + 1
        if not self.has_read.is_set():
            self.has_read.set()
            assert self.go.wait(PATIENCE)
        return value

    @contextmanager
    def loading(self, call):
        with ThreadPoolExecutor(1) as thread:
            answer = thread.submit(call)
            assert self.has_read.wait(PATIENCE)
            yield answer
            self.go.set()


def test_a_slow_load_keeps_its_lease(app, cache):
    cache.configure(lease=2)
    source = Source()

    def lease_end():
        return app.store.listing(layout.ENTRIES)[0].expires_at

    with source.loading(cache.cached(source, key="k")):
        first = lease_end()
        wait_for(lambda: lease_end() > first)
    assert cache.get("k") == "old"


@everywhere
@pytest.mark.parametrize("key", ["user:7", "user:" + "7" * 999], ids=["short", "long"])
@pytest.mark.parametrize("how", ["delete", "pattern", "set"])
@pytest.mark.parametrize("start", ["__call__", "warm"])
def test_a_load_from_before_an_invalidation_is_not_stored(place, cache, make_app, key, how, start):
    other = cache if place.kind == "memory" else make_app().cache
    source = Source()
    read = cache.cached(source, key=key)
    with source.loading(getattr(read, start)) as early:
        source.value = "new"
        if how == "set":
            other.set(key, "new")
        else:
            other.delete(key) if how == "delete" else other.invalidate("u*7")
    assert early.result() == "old"
    assert read() == other.get(key) == "new"


@everywhere
def test_a_call_after_an_invalidation_does_not_join_the_load_before_it(cache):
    source = Source()
    read = cache.cached(source, key="k")
    with source.loading(read):
        source.value = "new"
        read.invalidate()
        assert read() == "new"
    assert read() == "new"
    assert source.loads == 2


@everywhere
def test_while_a_key_is_warmed_the_earlier_value_is_served_until_it_expires(app, cache):
    cache.configure(lease=1000)
    cache.set("k", "earlier", ttl=100)
    source = Source()
    read = cache.cached(source, key="k")
    with source.loading(read.warm):
        assert read() == "earlier"
        app.store.clock.advanced += 101 * SECOND
        assert cache.get("k") is None
    assert read() == "old"


@everywhere
def test_a_warming_that_fails_leaves_the_earlier_value(app, cache):
    cache.set("k", "earlier", ttl=100)
    with pytest.raises(ZeroDivisionError):
        cache.cached(key="k")(lambda: 1 / 0).warm()
    assert cache.get("k") == "earlier"
    app.store.clock.advanced += 101 * SECOND
    assert cache.get("k") is None


@everywhere
@in_loop
async def test_an_error_reaches_those_who_wait_and_is_not_cached(cache):
    cache.configure(lease=1000)
    fails = True

    @cache.cached
    async def load():
        await asyncio.sleep(0.01)
        return 1 / 0 if fails else 1

    errors = await asyncio.gather(*(load() for _ in range(20)), return_exceptions=True)
    assert {type(error) for error in errors} == {ZeroDivisionError}
    fails = False
    assert await load() == 1
    assert cache.loads.flights == {}


@everywhere
@in_loop
async def test_cancelling_one_caller_harms_no_other(cache):
    cache.configure(lease=1000)
    runs = []

    @cache.cached
    async def load():
        runs.append(None)
        await asyncio.sleep(1000 if len(runs) == 1 else 0)
        return len(runs)

    loader = asyncio.create_task(load())
    await eventually(lambda: runs)
    impatient, *patient = [asyncio.create_task(load()) for _ in range(5)]
    await cache.aget("other")
    impatient.cancel()
    loader.cancel()
    assert await asyncio.wait_for(asyncio.gather(*patient), PATIENCE) == [2] * 4


@everywhere
@in_loop
async def test_a_caller_cancelled_at_any_step_leaves_no_lease(cache):
    cache.configure(lease=1000)

    @cache.cached
    async def load(turns):
        await asyncio.sleep(0)
        return turns

    for turns in range(25):
        call = asyncio.create_task(load(turns))
        for _ in range(turns):
            await asyncio.sleep(0.0001 * (turns % 2))
        call.cancel()
        assert await asyncio.wait_for(load(turns), PATIENCE) == turns


@in_loop
async def test_a_loader_may_ask_for_its_own_key(local):
    @local.cached(key="sync")
    def plain(depth):
        return depth and plain(depth - 1) + 1

    @local.cached(key="async")
    async def coroutine(depth):
        return depth and await asyncio.create_task(coroutine(depth - 1)) + 1

    assert plain(3) == await coroutine(3) == local.get("sync") == local.get("async") == 3


@only_on("sqlite", "redis")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_gets_the_value_that_its_parent_was_loading(cache):
    source = Source()
    read = cache.cached(source, key="k")
    with source.loading(read):
        if not (child := os.fork()):
            try:
                os._exit(0 if cache.misses == 0 and read() == "old" else 1)
            finally:
                os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
