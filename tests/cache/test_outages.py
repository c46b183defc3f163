"""With the cache's store out of reach."""

import asyncio
import threading

import pytest

from stoker import StoreUnavailable
from tests.api.tools import only_on
from tests.support.places import wait_for
from tests.support.proxy import Proxy

pytestmark = only_on("redis", "postgres")


@pytest.fixture
def proxy(place):
    with Proxy(place.port) as proxy:
        yield proxy


@pytest.fixture
def app(place, proxy, make_app):
    make_app().store.open()
    return make_app(proxy.url_for(place.url), store_timeout=0.5)


def test_functions_run_without_asking_the_store_until_it_is_back(app, cache, proxy, monkeypatch, caplog):
    @cache.cached
    def plain(number):
        return number

    @cache.cached
    async def coroutine(number):
        return number

    reads, read = [], app.store.read
    monkeypatch.setattr(app.store, "read", lambda keys: reads.append(threading.get_ident()) or read(keys))
    proxy.blackhole()
    assert [plain(number) + asyncio.run(coroutine(number)) for number in range(20)] == list(range(0, 40, 2))
    assert len(reads) == caplog.text.count("passed by") == 1
    assert "s3cret" not in caplog.text
    for call in (lambda: plain.invalidate(1), lambda: cache.invalidate("*"), lambda: plain.warm(1), cache.ping):
        with pytest.raises(StoreUnavailable):
            call()
    proxy.restore()
    proxy.reset()
    wait_for(lambda: plain(1) and cache.hits)


def test_coroutines_that_meet_the_outage_together_all_run(cache, proxy):
    @cache.cached
    async def load(number):
        return number

    async def main():
        return await asyncio.gather(*map(load, range(1500)))

    proxy.blackhole()
    assert asyncio.run(main()) == list(range(1500))


def test_a_store_that_goes_during_a_load_loses_no_result(cache, proxy):
    @cache.cached
    async def load():
        proxy.blackhole()
        return 1

    assert asyncio.run(load()) == 1
    with pytest.raises(StoreUnavailable):
        asyncio.run(load.ainvalidate())


def test_an_outage_that_a_function_raises_is_its_own(make_app):
    cache = make_app().cache

    @cache.cached
    def load():
        raise StoreUnavailable("another store")

    with pytest.raises(StoreUnavailable, match="another store"):
        load()
    assert not cache.loads.outage.is_on
