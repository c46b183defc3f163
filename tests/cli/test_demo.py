import os
import signal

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
