"""Who gets in where."""

import pytest

from stoker.web.access import Access
from stoker.web.addresses import LOOPBACK, networks
from stoker.web.dispatch import Server
from tests.web.shop import BEARER, TOKEN, client_of, refusal

LISTED = networks("--allow", ["192.0.2.0/25", "2001:db8::1", "127.0.0.2"])
AREAS = {"messages": "/queues/a/length", "probes": "/health/live", "metrics": "/metrics", "api": "/api/jobs", "ui": "/"}
OPENED = {"messages", "probes", "metrics"}


def reached(client, refused_with):
    statuses = {area: client.get(path).status_code for area, path in AREAS.items()}
    assert {401, 403} & set(statuses.values()) <= {refused_with}
    return {area for area, status in statuses.items() if status != refused_with}


@pytest.mark.parametrize(
    ("allow", "token", "peers"),
    [
        (LOOPBACK, None, {"127.0.0.1": AREAS, "::1": AREAS, "::ffff:127.0.0.1": AREAS, "192.0.2.1": (), "unix": ()}),
        (LISTED, None, {"127.0.0.1": (), "127.0.0.2": AREAS, "192.0.2.1": OPENED, "192.0.2.128": ()}),
        (LISTED, None, {"::ffff:192.0.2.1": OPENED, "2001:db8::1": OPENED, "2001:db8::2": ()}),
        ([], None, {"127.0.0.1": (), "192.0.2.1": ()}),
        (None, TOKEN, {"127.0.0.1": (), "192.0.2.1": ()}),
        (LISTED, TOKEN, {"127.0.0.1": (), "127.0.0.2": OPENED, "192.0.2.1": OPENED, "192.0.2.128": ()}),
    ],
)
def test_what_an_address_and_a_token_open(shop, allow, token, peers):
    server = Server(shop, Access(allow=allow, token=token))
    for peer, areas in peers.items():
        assert reached(client_of(server, peer), 401 if token else 403) == set(areas), peer
        with_token = reached(client_of(server, peer, headers=BEARER), 401 if token else 403)
        assert with_token == set(AREAS if token else areas), peer


def test_only_the_very_token_counts(shop):
    client = client_of(shop.asgi(token=f"{TOKEN}\n"))
    for wrong in (b"", b"Bearer", b"Bearer t0ps3cre", b"Bearer t0ps3crett", b"Basic t0ps3cret", b"Bearer \xe9"):
        reply = client.get("/api/jobs", headers={"authorization": wrong})
        assert TOKEN not in refusal(reply, 401)
        assert reply.headers["www-authenticate"] == "Bearer"
    assert client.get(f"/api/jobs?token={TOKEN}").status_code == 401
    assert client.get("/api/jobs", headers={"authorization": f"bearer  {TOKEN}"}).status_code == 200


def test_a_refused_request_is_not_carried_out(shop):
    client = client_of(Server(shop, Access(allow=LISTED)), "192.0.2.200")
    reply = client.post("/push", json={"data": 1})
    assert (reply.status_code, reply.json()) == (403, "The address 192.0.2.200 is not allowed.")
    assert client.post("/api/jobs", json={"name": "explode"}).status_code == 403
    assert shop.jobs.query() == []


@pytest.fixture
def local(shop):
    with client_of(Server(shop, Access(allow=LOOPBACK, hosts=["Jobs.Example:80"]))) as client:
        yield client


def test_another_site_can_change_nothing(shop, local):
    for headers in (
        {"sec-fetch-site": "cross-site"},
        {"sec-fetch-site": "same-site", "origin": "http://localhost:3000"},
        {"origin": "https://elsewhere.example"},
        {"origin": "http://localhost:8080.elsewhere.example"},
        {"origin": "http://localhost:3000"},
        {"origin": "null"},
        {"referer": "https://elsewhere.example/localhost:8080"},
        {"accept": "image/avif,image/webp,*/*;q=0.8"},
        {"sec-fetch-site": "none", "sec-purpose": "prefetch;prerender"},
    ):
        for method, path in (("GET", "/clearAll"), ("GET", "/queues/a/pop"), ("POST", "/api/queues/mail/pause")):
            assert local.request(method, path, headers=headers).status_code == 403, (headers, path)
        assert local.get("/api/jobs", headers=headers).status_code == 200  # a link to us still works
    assert not shop.queue("mail").is_paused()


def test_our_own_pages_and_the_address_bar_can(local):
    for headers in (
        {"sec-fetch-site": "same-origin", "origin": "https://behind-a-proxy.example"},
        {"sec-fetch-site": "none"},
        {"sec-fetch-mode": "cors"},  # Node's fetch
        {"origin": "http://localhost:8080"},
        {"referer": "http://localhost:8080/queues"},
    ):
        assert local.post("/api/queues/mail/pause", headers=headers).status_code == 200, headers


def test_a_name_that_was_pointed_at_this_machine_is_refused(local):
    for host in ("elsewhere.example:8080", "localhost.elsewhere.example", "127.0.0.1.elsewhere.example", "[", ""):
        for path in ("/length", "/api/jobs", "/metrics"):
            reply = local.get(path, headers={"host": host})
            assert (reply.status_code, "--allow-host" in reply.text) == (403, True), (host, path)
    for host in ("localhost", "LOCALHOST.:1", "app.localhost", "127.0.0.1:8080", "[::1]:8080", "jobs.example"):
        assert local.get("/api/jobs", headers={"host": host}).status_code == 200, host


def test_on_a_public_address_messages_go_by_any_name(shop):
    client = client_of(Server(shop, Access(allow=LOOPBACK)), headers={"host": "queue.internal"})
    assert reached(client, 403) == OPENED


def test_read_only_refuses_every_change(shop):
    job = shop.enqueue("explode")
    client = client_of(shop.asgi(token=TOKEN, read_only=True), headers=BEARER)
    for path in ("pop", "tpop", "commit/k", "rollback/k", "commitAll", "rollbackAll", "clearAll", "queues/a/pop"):
        assert client.get(f"/{path}").json() == "This server is read-only."
    assert client.post("/push", json={"data": 1}).status_code == 403
    assert "read-only" in refusal(client.delete(f"/api/jobs/{job.id}"), 403)
    assert client.get("/length").status_code != 403
    assert [found["id"] for found in client.get("/api/jobs").json()["data"]] == [job.id]


def test_no_reply_may_be_cached(local):
    for path in ("/length", "/pop", "/pop", "/push", "/api/jobs", "/api/nothing", "/nothing"):
        for headers in ({}, {"host": "elsewhere.example"}):
            assert local.get(path, headers=headers).headers.get_list("cache-control") == ["no-store"], path


def test_markup_of_our_own_site_cannot_use_the_message_routes(shop, local):
    def marks(site, destination):
        return {"sec-fetch-site": site, "sec-fetch-dest": destination}

    local.post("/push", json={"data": 1})
    for destination in ("image", "iframe", "script", "document"):
        assert local.get("/clearAll", headers=marks("same-origin", destination)).status_code == 403
    assert local.get("/clearAll", headers=marks("none", "image")).status_code == 403
    over_plain_http = {"referer": str(local.base_url)}
    for wanted in ("image/avif,*/*;q=0.8", "text/html,application/xhtml+xml"):
        assert local.get("/clearAll", headers=over_plain_http | {"accept": wanted}).status_code == 403
    assert local.get("/length", headers=over_plain_http).json() == 1
    assert local.get("/length", headers=marks("same-origin", "empty")).json() == 1
    assert local.get("/pop", headers=marks("none", "document")).json() == 1
    assert local.post("/api/queues/mail/pause", headers=marks("same-origin", "document")).status_code == 200
