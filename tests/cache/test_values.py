"""Values by key: types, expiry, odd keys, patterns and where the cache lives."""

import asyncio
import re
import threading
import time
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stoker import App, ConfigError, InvalidArguments, TooLarge
from stoker.cache import layout
from stoker.cache.keys import LONGEST_KEY, Pattern
from stoker.stores.rows import Step, Write
from stoker.testing import drain
from tests.api.tools import echo_task, in_loop, only_on

from .conftest import everywhere

ODD_KEYS = [
    *("", " ", "a", "A", "a ", "a\0b", "a\nb", "a%0;b", "%", "%~", "a?", "a[b]", "a_", "a\\", "é", "e\u0301", "🔥"),
    *("\ud800", "\U0010ffff" * 9, "x" * 400, "x" * 401, "x" * 999 + "1", "x" * 999 + "2", "日" * 200, "\0" * 999),
    "k" * LONGEST_KEY,
]


@dataclass
class Product:
    name: str
    added: datetime


@everywhere
def test_a_value_is_set_replaced_and_deleted(cache):
    assert cache.get("k") is None
    for value in ({"a": [1, 2.5]}, None, "", False):
        cache.set("k", value)
        assert cache.get("k", "absent") == value
    cache.delete("k")
    cache.delete("k")
    assert cache.get("k", "absent") == "absent"
    assert cache.stats() == {"hits": 4, "misses": 2, "entries": 0, "bytes": 0, "max_bytes": 64 << 20}


@everywhere
def test_changing_a_value_leaves_the_cache_as_it_was(cache):
    cache.set("k", value := [[1]])
    value[0].append(2)
    cache.get("k")[0].append(3)
    assert cache.get("k") == [[1]]


def test_more_than_plain_json_needs_a_type(local):
    products = [Product("coal", datetime(2030, 1, 1, tzinfo=UTC))]
    with pytest.raises(InvalidArguments, match="plain JSON"):
        local.set("k", products)
    local.set("k", products, type=list[Product])
    assert local.get("k", type=list[Product]) == products
    assert local.get("k", "other", type=int) == "other"


@everywhere
def test_a_value_expires(app, cache):
    cache.set("usual", 1)
    cache.set("hour", 2, ttl=timedelta(hours=1))
    cache.set("for good", 3, ttl=None)
    for advance, left in ((200, [1, 2, 3]), (101, [None, 2, 3]), (10**8, [None, None, 3])):
        drain(app, advance=advance)
        assert [cache.get(key) for key in ("usual", "hour", "for good")] == left


@everywhere
def test_any_text_is_a_key_of_its_own(cache):
    for number, key in enumerate(ODD_KEYS):
        cache.set(key, number)
    assert [cache.get(key) for key in ODD_KEYS] == list(range(len(ODD_KEYS)))
    assert [cache.invalidate(key) for key in ODD_KEYS] == [1] * len(ODD_KEYS)
    assert cache.stats()["entries"] == 0


def test_every_store_can_hold_the_key_of_a_record():
    for record in map(layout.record_key, ODD_KEYS):
        assert len(record.encode()) < 500
        assert not re.search("[\0-\x1f\x7f-\x9f]", record)


@everywhere
@pytest.mark.parametrize(
    "pattern", ["a*", "a?*", "a[b]*", "*%*", "*\0*", "x*2", "x" * 700 + "*", "日" * 150 + "*"], ids=ascii
)
def test_only_the_star_is_special(cache, pattern):
    for key in ODD_KEYS:
        cache.set(key, 1)
    gone = {key for key in ODD_KEYS if matches(pattern, key)}
    assert cache.invalidate(pattern) == len(gone) > 0
    assert {key for key in ODD_KEYS if cache.get(key) is None} == gone


def matches(pattern, key):
    return bool(re.fullmatch(".*".join(map(re.escape, pattern.split("*"))), key, re.DOTALL))


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(st.text("ab*", max_size=7), st.text("ab*", max_size=7))
def test_a_pattern_matches_as_a_regular_expression_would(pattern, key):
    assert Pattern(pattern).matches(key) == matches(pattern, key)


def test_a_pattern_with_many_stars_is_answered():
    assert not Pattern("a*" * 4000 + "b*").matches("a" * LONGEST_KEY)


@everywhere
@in_loop
async def test_the_twins_serve_many_callers_at_once(cache):
    await asyncio.gather(*(cache.aset(f"k:{number % 2100}", number) for number in range(2110)))
    assert await asyncio.gather(*(cache.aget(f"k:{number}") for number in (0, 0, 10, -1))) == [2100, 2100, 10, None]
    await cache.adelete("k:10")
    await cache.aping()
    assert (await cache.astats())["entries"] == 2099
    assert await cache.ainvalidate("k:*") == 2099


@only_on("sqlite")
@in_loop
async def test_after_a_slow_read_of_a_file_the_loop_is_spared_the_next(app, cache, monkeypatch):
    threads, read = [], app.store.read

    def slowly(keys):
        threads.append(threading.current_thread())
        time.sleep(0.01)
        return read(keys)

    await cache.aget("k")
    await cache.aget("k")
    monkeypatch.setattr(app.store, "read", slowly)
    for _ in range(3):
        await cache.aget("k")
    assert len(threads) == 3
    assert threading.current_thread() not in threads[1:]


def test_nothing_but_the_cache_is_invalidated(make_app):
    app, other = make_app(), make_app()
    job = echo_task(app).enqueue(1)
    app.queue("default").pause()
    records = app.store.scan("")
    for key in records:
        app.cache.set(key, 1)
    assert other.cache.invalidate("*") == len(records) > 0
    assert app.store.read(list(records)) == records
    assert job.refresh().status == "waiting"


def test_a_damaged_record_is_a_miss(app, cache):
    app.store.change([Step(writes=[Write(layout.record_key("k"), b"\xc1"), Write(layout.ROOM, b"\xc1")])])
    assert cache.cached(key="k")(lambda: 1)() == cache.get("k") == 1


def test_the_cache_may_be_in_another_store(place, make_app):
    app = make_app("memory://", cache=place.url)
    app.cache.set("k", 1)
    assert make_app().cache.get("k") == 1
    assert make_app(namespace=place.namespace + "2").cache.get("k") is None
    assert app.store.scan("cache:") == {}
    assert "s3cret" not in repr(app.cache)
    drain(app, advance=301)
    assert app.cache.get("k") is None


def test_the_cache_connects_late_and_follows_the_app(tmp_path):
    app = App(f"sqlite:///{tmp_path}/a.db")
    answer = app.cache.cached(key="k")(lambda: app.url[-4:])
    assert list(tmp_path.iterdir()) == []
    assert answer() == "a.db"
    app.reconfigure(url=f"sqlite:///{tmp_path}/b.db")
    assert answer() == "b.db"
    app.close()


@pytest.mark.parametrize(
    "url", [1, "", "ftp://u:s3cret@h", "memory://?max_items=0", "memory://?max_item=1", "pubsub://p"]
)
def test_a_wrong_url_is_refused_at_once(url):
    with pytest.raises(ConfigError) as refusal:
        App("memory://", cache=url)
    assert "s3cret" not in str(refusal.value)


def test_bad_input_is_refused(local):
    for call in (local.get, local.delete, local.invalidate, lambda key: local.set(key, 1)):
        with pytest.raises(InvalidArguments, match="should be a str"):
            call(7)
        with pytest.raises(TooLarge, match="16,384"):
            call("k" * (LONGEST_KEY + 1))
    for ttl in (0, -1, "5", float("nan")):
        with pytest.raises(ConfigError, match="ttl"):
            local.set("k", 1, ttl)
    with pytest.raises(TooLarge, match="8,388,608"):
        local.set("k", "x" * (8 << 20))
    assert local.stats()["entries"] == 0
