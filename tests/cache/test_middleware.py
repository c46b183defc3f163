"""Cached responses, through FastAPI and httpx2."""

import asyncio
import itertools

import httpx2
import pytest
from fastapi import FastAPI, Request, Response
from fastapi.middleware.gzip import GZipMiddleware
from fastapi.responses import StreamingResponse

from stoker import App, ConfigError
from stoker.cache.asgi import CacheMiddleware
from stoker.testing import drain
from tests.support.proxy import SilentServer

from .conftest import everywhere


class Site:
    """Each page is the number of its run. The query gives its status and headers."""

    def __init__(self, cache, **options):
        self.api, runs = FastAPI(), itertools.count(1)
        self.during_run = lambda request: None

        @self.api.get("/stream")
        def stream(fail: bool = False):
            def chunks():
                yield from (str(next(runs)), "." * 600, "." * 600)
                if fail:
                    raise OSError

            return StreamingResponse(chunks())

        @self.api.api_route("/{path:path}", methods=["GET", "HEAD", "POST"])
        def page(request: Request, status: int = 200):
            self.during_run(request)
            return Response(str(next(runs)), status, dict(request.query_params))

        self.api.add_middleware(GZipMiddleware, minimum_size=500)
        routes = {"/shop/cart": 0, "/shop/*": 100, "/stream": 100}
        self.api.add_middleware(CacheMiddleware, cache=cache, routes=routes, **options)

    def ask(self, url="/shop/1", headers=None, method="GET"):
        async def ask():
            async with httpx2.AsyncClient(transport=httpx2.ASGITransport(self.api), base_url="http://shop") as client:
                return await client.request(method, url, headers=headers)

        return asyncio.run(ask())

    def __call__(self, *args, **kwargs):
        return int(self.ask(*args, **kwargs).text.rstrip("."))


@pytest.fixture
def site(local):
    return Site(local, private_headers=["X-Who"])


@everywhere
def test_a_route_is_cached_until_it_is_invalidated_or_expires(app, cache):
    site = Site(cache)
    assert [site(), site(), site("/shop/12"), site("/shop/1?page=2")] == [1, 1, 2, 3]
    assert cache.invalidate("http:/shop/1?*") == 2
    assert [site(), site("/shop/12"), site("/shop/2?cache-control=max-age=50")] == [4, 2, 5]
    drain(app, advance=51)
    assert [site(), site("/shop/2?cache-control=max-age=50")] == [4, 6]
    drain(app, advance=50)
    assert site() == 7


def test_other_routes_methods_and_hosts_are_apart(site):
    assert [site(url) for url in ("/other", "/other", "/shop/cart", "/shop/cart")] == [1, 2, 3, 4]
    assert [site(), site(method="POST"), site(headers={"host": "b"}), site(headers={"range": "x"})] == [5, 6, 7, 8]
    assert [site("/shop/a?b?"), site("/shop/a%3Fb"), site("/shop/" + "a" * 20_000), site()] == [9, 10, 11, 5]


def test_an_etag_spares_the_body(site):
    assert site.ask(method="HEAD").status_code == 200
    first, second, head = site.ask(), site.ask(), site.ask(method="HEAD")
    assert [reply.headers["x-cache"] for reply in (first, second, head)] == ["miss", "hit", "hit"]
    assert (head.content, head.headers["content-length"]) == (b"", "1")
    etag = first.headers["etag"]
    for given, status in ((etag, 304), (f'"a", W/{etag}', 304), ("*", 304), ('"a"', 200)):
        reply = site.ask(headers={"if-none-match": given})
        assert (reply.status_code, reply.headers["etag"], bool(reply.content)) == (status, etag, status == 200)
    assert site.ask('/shop/2?etag="own"', {"if-none-match": '"own"'}).status_code == 304


@pytest.mark.parametrize("header", ["Authorization", "Cookie", "X-API-Key", "X-Forwarded-User", "X-Who"])
def test_a_request_with_credentials_shares_nothing(site, header):
    ann, bob = {header: "ann"}, {header: "bob"}
    assert [site(headers=who) for who in (ann, bob, None, ann, None)] == [1, 2, 3, 4, 3]
    public = "/shop/1?cache-control=public"
    assert [site(public, who) for who in (ann, None, bob)] == [5, 6, 6]


def test_a_user_whom_the_app_recognises_shares_nothing(site):
    site.during_run = lambda request: request.scope.update(user="ann")
    assert [site(), site()] == [1, 2]


@pytest.mark.parametrize(
    "query",
    [
        *(f"cache-control={said}" for said in ("Private", "public, no-store", "no-cache", "max-age=0", "s-maxage=x")),
        *("set-cookie=a=1", "vary=*", "status=404", "status=206", "content-type=text/event-stream"),
    ],
)
def test_a_response_that_is_not_for_sharing_is_not_stored(site, local, query):
    assert [site(f"/shop/1?{query}") for _ in range(2)] == [1, 2]
    assert local.loads.flights == {}


def test_each_variant_is_kept_apart(site):
    url, languages = "/shop/1?vary=Accept-Language", [{"accept-language": "de"}, {"accept-language": "fr"}, {}]
    assert [site(url, headers) for headers in languages * 2] == [1, 2, 3] * 2


def test_a_client_may_ask_for_a_fresh_response(site):
    asked = ["", "no-store", "", "no-cache", "", "max-age=0", "max-age=1000"]
    assert [site(headers={"cache-control": each}) for each in asked] == [1, 2, 1, 3, 3, 4, 4]


def test_a_stream_is_stored_once_whole_and_by_its_encoding(site, local):
    plain = {"accept-encoding": "identity"}
    assert [site("/stream"), site("/stream", plain), site("/stream"), site("/stream", plain)] == [1, 2, 1, 2]
    with pytest.raises(OSError):  # noqa: PT011
        site("/stream?fail=1")
    assert local.invalidate("*") == 2
    tight = Site(local, max_body=1000)
    assert [tight.ask("/stream", plain).text for _ in range(2)] == ["1" + "." * 1200, "2" + "." * 1200]


def test_a_response_from_before_an_invalidation_is_not_stored(site, local):
    site.during_run = lambda request: local.invalidate("http:/shop/*")
    assert [site(), site()] == [1, 2]


def test_pages_are_served_while_the_store_is_down():
    with SilentServer() as server:
        site = Site(App("memory://", cache=f"redis://127.0.0.1:{server.port}", store_timeout=0.2).cache)
        assert [site(), site()] == [1, 2]


@pytest.mark.parametrize("routes", [["/a"], {"a": 1}, {"/a": -1}, {"/a/{id}": 1}])
def test_wrong_routes_are_refused(local, routes):
    with pytest.raises(ConfigError, match="CacheMiddleware"):
        CacheMiddleware(None, cache=local, routes=routes)
