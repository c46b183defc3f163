import os
import re
import signal

import httpx2
import pytest

from tests.cli.shell import is_gone
from tests.support.places import wait_for


@pytest.fixture
def temporary(shell, monkeypatch):
    folder = shell.folder / "temporary"
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    return folder


def test_it_runs_without_a_terminal_and_leaves_nothing(shell, temporary, monkeypatch):
    monkeypatch.setenv("STOKER_URL", "sqlite:///production.db")
    done = shell.finish("demo")
    assert (done.returncode, done.stderr) == (0, "")
    for expected in ("313 completed", "after a retry", "1 failed for good", "Support will phone"):
        assert expected in done.stdout
    assert "\x1b" not in done.stdout
    assert [*temporary.iterdir(), *shell.folder.glob("*.db")] == []


@pytest.mark.parametrize("place", ["redis", "postgres"], indirect=True)
def test_it_runs_on_a_server(shell, place):
    done = shell.finish("demo", "--url", place.url)
    assert "313 completed" in done.stdout, done.stderr
    assert "s3cret" not in done.stdout


@pytest.mark.skipif(os.name == "nt", reason="sends POSIX signals")
def test_ctrl_c_cleans_up(shell, temporary):
    demo = shell.start("demo")
    wait_for(lambda: "Stoker demo" in demo.stdout, 40)
    family = demo.descendants()

    os.killpg(demo.process.pid, signal.SIGINT)

    assert (demo.wait(), demo.stderr) == (130, "")
    assert all(map(is_gone, family))
    assert list(temporary.iterdir()) == []


@pytest.mark.skipif(os.name == "nt", reason="sends POSIX signals")
def test_serve_opens_on_a_lively_shop(shell, temporary):
    demo = shell.start("demo", "--serve", "--port", "0")
    url = wait_for(lambda: re.search(r"Ready: (\S+) ", demo.stdout), 60)[1]
    with httpx2.Client(base_url=url, timeout=30) as http:
        for path, words in {
            "/jobs?q=1021&status=failed": "there is no mailbox",
            "/jobs?q=1061": "place_order</a>",  # a new order
            "/jobs?q=merge_sales": "merge_sales</a>",
            "/schedules": "supplier-prices",
            "/": "3/s",
        }.items():
            wait_for(lambda path=path, words=words: words in http.get(path).text, 60, words)
    family = demo.descendants()

    os.killpg(demo.process.pid, signal.SIGINT)

    assert (demo.wait(), demo.stderr) == (0, "")
    wait_for(lambda: all(map(is_gone, family)))
    assert list(temporary.iterdir()) == []
