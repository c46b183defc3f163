import time

import pytest
from starlette.applications import Starlette
from starlette.responses import RedirectResponse
from starlette.routing import Mount

from stoker.stores.rows import Row
from stoker.testing import drain
from stoker.web.dashboard.routes import ACTIONS, PAGES
from tests.dashboard.tools import MARKUP, Visitor, let_in, new_shop
from tests.support.proxy import Proxy
from tests.web.shop import BEARER, TOKEN


def crawl(visitor, start="/"):
    """One page of each kind that links lead to, and every job."""
    pages, unseen = {}, [start]
    while unseen:
        link = unseen.pop(0)
        kind = link if "/job?" in link or "name=" in link else link.partition("?")[0]
        if kind not in pages and link != "#main":
            pages[kind] = visitor.open(link)
            assert pages[kind].status == 200, link
            unseen += pages[kind].links
    return list(pages.values())


def test_markup_is_text_on_every_page(shop, visitor):
    def fail(value):
        raise type(MARKUP, (Exception,), {})(MARKUP)

    parent = shop.enqueue("shop.echo", {"value": {MARKUP: MARKUP}}, queue=MARKUP)
    task = shop.task(fail, name=MARKUP, queue=MARKUP, attempts=1)
    task.using(after=parent).enqueue(MARKUP)
    shop.schedules.create(MARKUP, task, every=60, arguments={"value": MARKUP}, metadata={MARKUP: MARKUP}).trigger()
    drain(shop)
    shop.queue(MARKUP).push(MARKUP)
    with shop.worker(queues=[MARKUP]):
        pages = crawl(visitor)
    found = visitor.open("/jobs", q="onerror", task=MARKUP, error=MARKUP, queue=MARKUP)
    pages += [found, visitor.press(found, "Delete all…")]
    for page in [*pages, visitor.open("/job", id=MARKUP), visitor.open("/jobs", status=MARKUP, q=MARKUP)]:
        assert not [values for _, values in page.tags if "onerror" in values or "style" in values]
        assert "default-src 'none'" in page.headers["content-security-policy"]
    titles = {page.text.partition(" · Stoker")[0] for page in pages if MARKUP in page.text}
    assert titles >= {
        "Overview",
        "Jobs",
        "Failures",
        "Queues",
        "Schedules",
        "Workers",
        "Delete jobs",
        "Message",
        MARKUP,
    }


def test_no_page_has_a_secret_or_the_stores_password(place, shop, visitor):
    shop.enqueue("shop.ship", {"order_id": 1, "password": "hunter22"})
    shop.enqueue("shop.echo", {"value": {"api_key": "hunter22", "db": "postgresql://me:hunter22@db/x"}})
    arguments = {"order_id": 2, "broken": True, "password": "hunter22"}
    shop.schedules.create("s", "shop.ship", every=60, arguments=arguments, metadata={"token": "hunter22"}).trigger()
    drain(shop)
    shop.queue("inbox").push({"secret": "hunter22"})
    shop.store.add([Row(f"{time.time_ns() // 1000:014x}{0:012}", "damaged", "", b'{"password": "hunter22"')])
    html = "".join(page.html for page in crawl(visitor))
    assert "no courier for 2 ***" in html
    assert "shipped ***" in html
    assert "hunter22" not in html
    assert "s3cret" not in html


@pytest.mark.parametrize("place", ["redis"], indirect=True)
def test_an_outage_is_named_on_every_page(place):
    with Proxy(place.port) as proxy:
        app = new_shop(proxy.url_for(place.url), namespace=place.namespace, store_timeout=0.3)
        visitor = Visitor(app.asgi(access=let_in))
        proxy.blackhole()
        for path in ("/", "/jobs", "/failures", "/schedules", "/workers"):
            page = visitor.open(path)
            assert page.status == 503
            assert "The store is not answering" in page.text
            assert "s3cret" not in page.html
        proxy.restore()
        visitor.sees("Nothing has failed", "/failures")
        app.close()


def test_signing_in_under_a_prefix(shop):
    visitor = Visitor(Starlette(routes=[Mount("/ops/my jobs", shop.asgi(token=TOKEN))]))
    root, job = "/ops/my%20jobs", shop.enqueue("shop.ship", {"order_id": 1021})
    gate = visitor.open(f"{root}/jobs?q=1021")
    assert (gate.status, gate.links, "stoker.db" in gate.html) == (401, [], False)
    assert "That is not the token" in visitor.press(gate, "Sign in", token="guëss").text
    page = visitor.press(gate, "Sign in", token=f" {TOKEN}\n")
    assert page.job_ids == [job.id]
    assert all(link.startswith((f"{root}/", "#")) for page in crawl(visitor, f"{root}/") for link in page.links)
    assert all(TOKEN not in cookie.value and cookie.path == root for cookie in visitor.http.cookies.jar)
    # A session opens the pages, and nothing that a mere link could set off.
    assert [visitor.http.get(root + path).status_code for path in ("/clearAll", "/api/jobs")] == [401, 401]
    assert visitor.press(page, "Sign out").status == 401


def test_a_session_ends_with_its_token_or_its_time(shop, monkeypatch):
    visitor, other = Visitor(shop.asgi(token=TOKEN)), Visitor(shop.asgi(token="another"))
    page = visitor.press(visitor.open("/"), "Sign in", token=TOKEN, back="//elsewhere.invalid/")
    assert "Overview" in page.text
    other.http.cookies = visitor.http.cookies
    assert other.open("/").status == 401
    cookie = "; ".join(f"{name}={value}" for name, value in visitor.http.cookies.items())
    later = time.time() + 8 * 86_400
    monkeypatch.setattr(time, "time", lambda: later)
    assert visitor.http.get("/", headers={"cookie": cookie}).status_code == 401


@pytest.mark.parametrize(
    ("options", "status"),
    [
        ({}, 403),
        ({"token": TOKEN}, 401),
        ({"access": lambda request: False}, 403),
        ({"access": lambda request: RedirectResponse("/login")}, 307),
    ],
)
def test_a_stranger_gets_no_page_and_no_action(shop, options, status):
    http = Visitor(shop.asgi(**options)).http
    http.follow_redirects = False
    replies = [*map(http.get, PAGES), *map(http.post, ACTIONS)]
    assert {reply.status_code for reply in replies} == {status}
    assert not any("stoker.db" in reply.text for reply in replies)
    assert http.get("/", headers=BEARER).status_code == (200 if "token" in options else status)


def test_a_forged_form_changes_nothing(shop, visitor):
    page = visitor.open("/queue", name="mail")
    action, fields = page.forms["Pause"]
    assert visitor.press(page, "Pause", form_token="").status == 403
    assert Visitor(shop.asgi(access=let_in)).press(page, "Pause").status == 403
    assert visitor.http.post(action, data=fields, headers={"sec-fetch-site": "same-site"}).status_code == 403
    assert visitor.press(page, "Pause", padding="x" * 5_000_000).status == 413
    visitor.open(action, **fields)
    assert not shop.queue("mail").is_paused()


def test_read_only_has_no_buttons_and_takes_no_form(shop):
    shop.schedules.create("s", "shop.refuse", every=60, arguments={"why": "no"}).trigger()
    drain(shop)
    visitor = Visitor(shop.asgi(token=TOKEN, read_only=True))
    page = visitor.press(visitor.open("/"), "Sign in", token=TOKEN)
    assert {label for page in crawl(visitor) for label in page.forms} == {"Search", "Sign out"}
    for action in ACTIONS:
        reply = visitor.http.post(action, data=page.forms["Sign out"][1])
        assert (reply.status_code, "This server is read-only" in reply.text) == (403, True)
