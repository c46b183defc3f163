import asyncio

import httpx2
import pytest
from fastapi import APIRouter, FastAPI
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Mount, Route

from stoker.observe.asgi import HealthApp, MetricsMiddleware
from tests.observe.tools import Scrape, scrape


def ask(site, *paths, method="GET"):
    async def main():
        transport = httpx2.ASGITransport(site, raise_app_exceptions=False)
        async with httpx2.AsyncClient(transport=transport, base_url="http://shop") as client:
            return [await client.request(method, path) for path in paths]

    return asyncio.run(main())


def routes(app):
    found = scrape(app).matching("stoker_http_request_seconds_count")
    return {(sample.labels["route"], sample.labels["status"]): sample.value for sample in found}


@pytest.mark.parametrize("prefix", ["", "/ops"])
def test_the_four_paths(app, prefix):
    site = HealthApp(stoker=app)
    site = Starlette(routes=[Mount(prefix, site)]) if prefix else site
    app.health.check("external", ready=False)(lambda: False)
    paths = [prefix + path for path in ("/health", "/health/live", "/health/ready", "/metrics", "/else")]
    health, _, _, metrics, _ = answers = ask(site, *paths)
    assert [answer.status_code for answer in answers] == [503, 200, 200, 200, 404]
    assert list(health.json()) == ["status", "checks", "timestamp"]
    assert Scrape(metrics.text).total("stoker_store_up") == 1
    assert metrics.headers["content-type"].startswith("text/plain; version=0.0.4")
    assert ask(site, paths[0], method="DELETE")[0].status_code == 405


def test_fastapi_requests_are_timed_by_template(app):
    site, users, inner = FastAPI(), APIRouter(), FastAPI()

    @users.get("/{id}")
    @users.get("")
    @inner.get("/files/{rest:path}")
    def one(id: int = 1):
        return 1 / id

    site.include_router(users, prefix="/shops/{shop}/users")
    site.mount("/v2", inner)
    site.add_middleware(HealthApp, stoker=app)
    site.add_middleware(MetricsMiddleware, metrics=app.metrics)
    ask(site, "/shops/a/users/1", "/shops/b/users/2", "/shops/c/users/0", "/shops/d/users", "/v2/files/a/b", "/x", "/y")
    ask(site, "/health/live")
    assert routes(app) == {
        ("/shops/{shop}/users/{id}", "200"): 2,
        ("/shops/{shop}/users/{id}", "500"): 1,
        ("/shops/{shop}/users", "200"): 1,
        ("/v2/files/{rest}", "200"): 1,
        ("(unmatched)", "404"): 2,
        ("/health/live", "200"): 1,
    }


@pytest.mark.parametrize("is_mounted", [False, True])
def test_our_server_answers_the_paths_and_times_each_request_once(app, is_mounted):
    site = app.asgi(access=lambda request: True)
    if is_mounted:
        site = MetricsMiddleware(Starlette(routes=[Mount("", site)]), metrics=app.metrics)
    health, *_, metrics = ask(
        site, "/health", "/queues/a/length", "/queues/b/length", "/length", "/api/jobs/7", "/metrics"
    )
    assert health.json()["checks"]["store"]["status"] == "healthy"
    assert Scrape(metrics.text).total("stoker_store_call_seconds_count", call="change") > 0
    assert ask(site, "/metrics", method="POST")[0].status_code == 405
    assert routes(app) == {
        ("/health", "200"): 1,
        ("/queues/{queue}/length", "200"): 2,
        ("/length", "200"): 1,
        ("/api/jobs/{id}", "404"): 1,
        ("/metrics", "200"): 1,
        ("/metrics", "405"): 1,
    }


def test_nothing_that_a_client_chose_reaches_a_starlette_label(app):
    page = Route("/pages/{n:int}", lambda request: PlainTextResponse("hello"))
    site = Starlette(routes=[page, Mount("/t/{tenant}", routes=[page]), Mount("/v{version}", routes=[page])])
    ask(MetricsMiddleware(site, metrics=app.metrics), "/pages/007", "/t/acme/pages/1", "/v9/pages/1", "/t/acme/no/such")
    assert routes(app) == {
        ("/pages/{n}", "200"): 1,
        ("/t/{tenant}/pages/{n}", "200"): 1,
        ("/*/pages/{n}", "200"): 1,
        ("/t/{tenant}/{path}", "404"): 1,
    }
