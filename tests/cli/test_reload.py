import os
import signal

import pytest

from stoker.cli.reload import snapshot
from tests.cli.shell import SHOP, is_gone
from tests.support.places import wait_for

posix_only = pytest.mark.skipif(os.name == "nt", reason="sends POSIX signals")


def test_it_follows_edits_and_survives_a_broken_file(shell, app):
    source = shell.folder / "shop.py"
    outer = shell.start("worker", "shop:app", "--reload").ready()
    first = outer.descendants()

    # The same size within the same second, which cached bytecode would not notice.
    before = source.stat().st_mtime_ns
    (shell.folder / "edit").write_text(SHOP.replace("Hello", "Howdy"))
    os.utime(shell.folder / "edit", ns=(before, before + 1000))
    os.replace(shell.folder / "edit", source)
    outer.ready(2)
    assert app.enqueue("shop.welcome", {"to": "ada"}).result(30) == "Howdy ada"
    assert all(map(is_gone, first))

    source.write_text("def broken(:\n")
    wait_for(lambda: "Waiting for a file to change" in outer.stderr, 40)
    assert "SyntaxError" in outer.stderr

    source.write_text(SHOP.replace("Hello", "Welcome"))
    assert app.enqueue("shop.welcome", {"to": "ada"}).result(30) == "Welcome ada"


def test_a_restart_does_not_wait_for_a_long_job(shell, app):
    job = app.enqueue("shop.linger")
    outer = shell.start("worker", "shop:app", "--reload", "--grace", "1h")
    wait_for((shell.folder / "started").exists, 40)

    (shell.folder / "new.py").touch()
    outer.ready(2)
    (shell.folder / "released").touch()

    job.result(30)
    assert job.attempt == 1


@posix_only
def test_ctrl_c_drains_and_leaves_nothing(shell, app):
    job = app.enqueue("shop.linger")
    outer = shell.start("worker", "shop:app", "--reload", "--lease", "3")
    wait_for((shell.folder / "started").exists, 40)
    family = outer.descendants()

    os.killpg(outer.process.pid, signal.SIGINT)
    wait_for(lambda: any(worker.stopping for worker in app.workers()))
    (shell.folder / "released").touch()

    assert outer.wait() == 0
    assert job.refresh().status == "completed"
    assert all(map(is_gone, family))


def test_the_worker_does_not_outlive_a_killed_reloader(shell):
    outer = shell.start("worker", "shop:app", "--reload").ready()
    family = outer.descendants()
    outer.process.kill()
    wait_for(lambda: all(map(is_gone, family)))


def test_only_the_projects_own_sources_are_watched(tmp_path):
    watched = ["shop.py", "pkg/deep/tasks.py"]
    others = [".git/a.py", "env/pyvenv.cfg", "env/lib/a.py", "web/node_modules/a.py", "notes.txt", ".#shop.py"]
    for name in watched + others:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert set(snapshot(str(tmp_path))) == {str(tmp_path / name) for name in watched}
