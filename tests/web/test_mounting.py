"""`app.asgi()` inside another application."""

import threading

import pytest
from fastapi import FastAPI, HTTPException
from starlette.applications import Starlette
from starlette.responses import RedirectResponse
from starlette.routing import Mount

from stoker import ConfigError
from tests.web.shop import BEARER, TOKEN, client_of, refusal


def in_starlette(asgi):
    return Starlette(routes=[Mount("/ops", routes=[Mount("/my jobs", asgi)])])


def in_fastapi(asgi):
    outer = FastAPI()
    outer.mount("/ops/my jobs", asgi)
    return outer


@pytest.mark.parametrize("around", [in_starlette, in_fastapi])
def test_everything_works_under_a_prefix(shop, around):
    root = "/ops/my%20jobs"
    with client_of(around(shop.asgi(token=TOKEN)), headers=BEARER) as client:
        reply = client.post(f"{root}/api/jobs", json={"name": "explode", "queue": "eu/mail"})
        assert reply.headers["location"] == f"{root}/api/jobs/{reply.json()['id']}"
        assert client.get(reply.headers["location"]).json()["queue"] == "eu/mail"
        assert client.get(f"{root}/api/queues/eu%2Fmail").json()["counts"]["waiting"] == 1
        assert client.get(client.get(f"{root}/api").headers["location"]).json()["servers"] == [{"url": root}]
        assert client.post(f"{root}/queues/a/push", json={"data": [1]}).status_code == 201
        assert client.get(f"{root}/queues/a/pop").json() == [1]


def test_store_calls_use_neither_the_loop_nor_the_threads_of_the_host(shop, api, monkeypatch):
    monkeypatch.setattr(shop, "workers", lambda: [threading.current_thread().name])
    assert api.get("/api/workers").json()["data"][0].startswith("stoker")


def test_it_is_closed_until_it_is_given_access(shop, monkeypatch):
    monkeypatch.setenv("STOKER_TOKEN", TOKEN)
    client = client_of(shop.asgi(), headers=BEARER)
    for path in ("/", "/length", "/health", "/metrics", "/api/jobs", "/api/openapi.json"):
        reply = client.get(path)
        assert (reply.status_code, "token= or an access=" in reply.text) == (403, True)


def is_staff(request):
    assert threading.current_thread().name.startswith("stoker")  # it may block
    return request.cookies.get("role") == "staff"


async def is_staff_async(request):
    return request.cookies.get("role") == "staff"


class IsStaff:
    async def __call__(self, request):
        return await is_staff_async(request)


@pytest.mark.parametrize("check", [is_staff, is_staff_async, IsStaff()])
def test_a_check_of_ones_own_decides(shop, check):
    asgi = shop.asgi(access=check)
    assert client_of(asgi, cookies={"role": "guest"}).get("/api/jobs").status_code == 403
    staff = client_of(asgi, "192.0.2.1", cookies={"role": "staff"})
    assert staff.post("/api/jobs", json={"name": "explode"}).status_code == 201
    # The cookie goes along with the requests of other sites too.
    assert staff.get("/clearAll", headers={"sec-fetch-site": "cross-site"}).status_code == 403


def test_a_token_and_a_check_each_suffice(shop):
    asgi = shop.asgi(token=TOKEN, access=is_staff)
    clients = [client_of(asgi), client_of(asgi, headers=BEARER), client_of(asgi, cookies={"role": "staff"})]
    assert [client.get("/api/jobs").status_code for client in clients] == [401, 200, 200]


def test_a_check_may_give_its_own_answer(shop):
    def ask_for_more(request):
        raise HTTPException(402, "Pay first.")

    reply = client_of(shop.asgi(access=lambda request: RedirectResponse("/login"))).get("/api/jobs")
    assert reply.headers["location"] == "/login"
    assert refusal(client_of(shop.asgi(access=ask_for_more)).get("/api/jobs"), 402) == "Pay first."


@pytest.mark.parametrize("check", [lambda request: "not staff", lambda request: {}["s3cret"]])
def test_a_broken_check_lets_no_one_in(shop, check, caplog):
    assert refusal(client_of(shop.asgi(access=check)).get("/api/jobs"), 500) == "The server failed. Its log says why."
    assert "Traceback" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tokn": "x"}, "Did you mean 'token'"),
        ({"token": " "}, "not empty"),
        ({"access": True}, r"function of \(request\)"),
        ({"read_only": "no"}, "True or False"),
    ],
)
def test_wrong_options_are_refused(shop, options, message):
    with pytest.raises(ConfigError, match=message):
        shop.asgi(**options)
