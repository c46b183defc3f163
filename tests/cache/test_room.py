"""The size bound and the removal of expired entries, with no worker."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from stoker import App, TooLarge
from stoker.cache import layout
from stoker.stores.clock import SECOND
from tests.api.tools import echo_task, in_loop, only_on

from .conftest import everywhere

BOUND = 1 << 16


def small(app):
    app.cache.configure(max_bytes=BOUND)
    return app.cache


def records(app):
    return [listed.key for page in layout.pages(app.store) for listed in page]


@everywhere
def test_the_oldest_go_and_jobs_stay(app):
    cache, job = small(app), echo_task(app).enqueue(1)
    for number in range(120):
        cache.set(f"k:{number}", "x" * 1500, ttl=None)
        assert cache.stats()["bytes"] <= BOUND
    assert cache.stats()["bytes"] > BOUND / 2
    assert [number for number in (0, 60, 100, 119) if cache.get(f"k:{number}")] == [100, 119]
    assert job.refresh().status == "waiting"


@everywhere
def test_rewriting_a_key_evicts_nothing(app):
    cache = small(app)
    cache.set("old", 1)
    for _ in range(40):
        cache.set("busy", "x" * 5000)
    assert cache.get("old") == 1


@only_on("mongo_standalone")
def test_a_result_that_the_store_cannot_hold_passes_by(cache, caplog):
    large = cache.cached(key="k")(lambda: "x" * (6 << 20))
    assert len(large()) == len(large()) == 6 << 20
    assert caplog.text.count("not cached") == 1
    with pytest.raises(TooLarge, match="set by its store"):
        cache.set("k", large())


def test_processes_that_each_write_once_keep_the_bound(make_app):
    for number in range(25):
        app = make_app()
        small(app).set(f"k:{number}", "x" * 5000)
        assert app.cache.stats()["bytes"] <= BOUND
        app.close()


def test_writers_side_by_side_keep_the_bound(make_app):
    def write(cache):
        for number in range(100):
            cache.set(f"{id(cache)}:{number}", "x" * 500)

    caches = [small(make_app()) for _ in range(4)]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(write, caches))
    assert 0 < caches[0].stats()["bytes"] <= BOUND


@everywhere
@in_loop
async def test_a_burst_of_coroutines_keeps_the_bound(app):
    cache = small(app)
    await asyncio.gather(*(cache.aset(f"k:{number}", "x" * 1000) for number in range(200)))
    assert BOUND / 2 < cache.stats()["bytes"] <= BOUND


@everywhere
def test_a_load_is_not_evicted(app):
    cache = small(app)

    @cache.cached(key="slow", ttl=None)
    def slow():
        for number in range(30):
            cache.set(f"k:{number}", "x" * 5000)
        return 1

    assert slow() == cache.get("slow") == 1


def test_a_later_write_removes_what_has_expired(app, cache):
    for number in range(30):
        cache.set(f"k:{number}", 1, ttl=1000)
    for advance, left in ((100, 31), (1000, 1)):
        app.store.clock.advanced += advance * SECOND
        cache.set("new", 1)
        assert len(records(app)) == left


@only_on("memory")
def test_the_work_of_sweeping_grows_with_the_writes(make_app, monkeypatch):
    app, listed = make_app(), []
    listing = app.store.listing
    monkeypatch.setattr(app.store, "listing", lambda *args: listed.extend(page := listing(*args)) or page)
    cache = small(app)
    for number in range(3000):
        app.store.clock.advanced += SECOND
        cache.set(f"k:{number}", 1, ttl=None)
    assert 0 < len(listed) < 3000 * 16


def test_in_memory_the_least_recently_used_goes():
    cache = App("memory://", cache="memory://?max_items=2").cache
    cache.set("a", 1)
    cache.set("b", 2)
    cache.get("a")
    assert cache.cached(key="c")(lambda: 3)() == 3
    assert [cache.get(key) for key in "abc"] == [1, None, 3]


def test_in_memory_the_expired_go_before_the_living():
    app = App("memory://", cache="memory://?max_items=4")
    app.cache.set("old", 1, ttl=None)
    for key in "abc":
        app.cache.set(key, 1, ttl=100)
    app.store.clock.advanced += 200 * SECOND
    app.cache.set("new", 1)
    assert app.cache.get("old") == 1
