import shutil

import pytest

from stoker import url
from tests.dashboard.tools import Visitor, let_in, new_shop
from tests.support.places import do_without
from tests.web.conftest import _no_ambient_token, serve  # noqa: F401


@pytest.fixture
def shop(request, tmp_path):
    """On the test's `place` if it has one, and otherwise on the file that `serve()` uses."""
    if "place" in request.fixturenames:
        place = request.getfixturevalue("place")
        app = new_shop(place.url, namespace=place.namespace)
    else:
        app = new_shop(url("sqlite", database=tmp_path / "stoker.db"))
    yield app
    app.close()


@pytest.fixture
def visitor(shop):
    return Visitor(shop.asgi(access=let_in))


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or do_without("chromium is not installed.")
    from playwright.sync_api import sync_playwright

    quiet = ["--disable-background-networking"]
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium, args=quiet) as browser:
        yield browser


@pytest.fixture
def tab(browser):
    """Fails its test if a script fails, a dialog opens or the content security policy is broken."""
    complaints = []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", complaints.append)
        page.on("dialog", lambda dialog: (complaints.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda line: "Security Policy" in line.text and complaints.append(line.text))
        yield page
    assert complaints == []
