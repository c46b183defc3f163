"""In real Chromium, against `stoker serve` with no app module."""

import pytest

from stoker.testing import drain
from tests.dashboard.tools import MARKUP
from tests.support.proxy import Proxy
from tests.web.shop import TOKEN


def test_three_clicks_from_an_order_id_to_a_retry(tab, serve, shop):
    shop.enqueue_many(shop.prepare("shop.ship", {"order_id": n, "broken": n % 2 == 1}) for n in range(1015, 1025))
    drain(shop)
    tab.goto(serve("--token", TOKEN).url)
    tab.get_by_label("Token").fill(TOKEN)
    tab.keyboard.press("Enter")
    tab.get_by_role("heading", name="Overview").wait_for()
    tab.wait_for_load_state()

    tab.keyboard.type("/1021\n")
    tab.locator(".jobs").get_by_role("link", name="shop.ship").click()
    tab.get_by_text("Run 2 failed for good").wait_for()
    assert tab.locator(".timeline pre").first.inner_text().strip().endswith("no courier for 1021")
    tab.get_by_role("button", name="Retry").click()
    tab.get_by_text("Queued to run again").wait_for()
    (job,) = shop.jobs.query(status="waiting")
    assert job.arguments["order_id"] == 1021

    drain(shop)
    tab.get_by_text("Run 4 failed for good").wait_for()  # with no reload
    tab.get_by_role("button", name="Delete…").press("Enter")
    tab.keyboard.press("Tab")
    tab.keyboard.press("Enter")
    tab.get_by_text("The job is deleted").wait_for()
    assert shop.jobs.get(job.id) is None

    tab.get_by_role("link", name="Failures").click()
    tab.get_by_role("button", name="Retry…").click()
    tab.get_by_role("button", name="Retry 4 jobs").click()
    tab.get_by_role("heading", name="Retried 4 jobs").wait_for()


@pytest.mark.parametrize("place", ["redis"], indirect=True)
def test_a_live_page_keeps_what_is_typed_and_outlasts_an_outage(place, tab, serve, shop):
    with Proxy(place.port) as proxy:
        server = serve("--url", proxy.url_for(place.url), "--namespace", place.namespace)
        tab.goto(f"{server.url}/queue?name=orders")
        tab.get_by_label("Rate").fill("5/")
        proxy.blackhole()
        banner = tab.locator("#outage")
        banner.wait_for()
        assert "not answering" in banner.inner_text()
        shop.enqueue("shop.ship", {"order_id": 1})
        proxy.restore()
        proxy.reset()
        tab.get_by_role("link", name="Waiting 1").wait_for()
        banner.wait_for(state="hidden")
        tab.keyboard.type("s")
        assert tab.get_by_label("Rate").input_value() == "5/s"


def test_pages_fit_a_phone_and_follow_the_theme(tab, serve, shop):
    name = MARKUP + "x" * 100
    job = shop.enqueue("shop.refuse", {"why": name}, queue=name)
    shop.schedules.create(name, "shop.refuse", every=60, arguments={"why": name})
    drain(shop)
    url = serve().url
    tab.set_viewport_size({"width": 360, "height": 700})
    for path in ("/", "/jobs", f"/job?id={job.id}", "/failures", "/queues", "/schedules"):
        tab.goto(url + path)
        tab.get_by_text("onerror").locator("visible=true").first.wait_for()
        assert tab.evaluate("document.documentElement.scrollWidth") == 360, path

    def background():
        return tab.evaluate("getComputedStyle(document.body).backgroundColor")

    light = background()
    tab.emulate_media(color_scheme="dark")
    assert background() != light
    tab.get_by_role("button", name="Switch between light and dark").click()
    tab.reload()
    assert background() == light
