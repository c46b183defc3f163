"""What a real browser can be made to ask."""

import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import sync_playwright

from tests.support.places import do_without, wait_for

PAGE = """<img src="{url}/clearAll" referrerpolicy="no-referrer"><iframe src="{url}/pop"></iframe>
<script>fetch("{url}/api/queues/mail/pause", {{method: "POST", mode: "no-cors"}})</script>"""


@pytest.fixture
def other_port(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as site:
        threading.Thread(target=site.serve_forever, args=(0.02,), daemon=True).start()
        yield site.server_port
        site.shutdown()


def test_a_page_of_another_site_changes_nothing(serve, other_port, tmp_path):
    chromium = shutil.which("chromium") or do_without("chromium is not installed.")
    server = serve("--access-log")
    server.http.post("/push", json={"data": "kept"})
    (tmp_path / "index.html").write_text(PAGE.format(url=server.url))
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        page = browser.new_page()
        for visits, host in enumerate(("localhost", "127.0.0.1"), 1):
            page.goto(f"http://{host}:{other_port}/")
            wait_for(lambda visits=visits: server.output.count('" 403') == 3 * visits, message="three refusals")
        assert server.http.get("/api/queues/mail").json()["paused"] is False
        assert page.goto(f"{server.url}/pop").json() == "kept"  # as if typed into the address bar
