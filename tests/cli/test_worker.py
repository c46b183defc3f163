import os
import signal

import pytest

from stoker import App
from stoker.cli import values
from tests.support.places import wait_for


def test_a_burst_on_any_store_prints_its_banner_and_runs_the_jobs(shell, place):
    where = ("--url", place.url, "--namespace", place.namespace)
    job = shell.json("enqueue", "shop:app", "shop.welcome", '{"to": "ada"}', *where)
    other = shell.json("enqueue", "shop:app", "shop.charge", '{"amount": 1}', *where)

    done = shell.finish("worker", "shop:app", "--burst", "--queues", "mail", "--log-level", "ERROR", *where)

    assert (done.returncode, done.stderr) == (0, "")
    for expected in (App(place.url).url, place.namespace, "mail", "shop.welcome"):
        assert expected in done.stdout
    assert done.stdout.splitlines()[-1].startswith("Ready")
    assert "s3cret" not in done.stdout
    assert shell.json("jobs", job["id"], *where)["result"] == "Hello ada"
    assert shell.json("jobs", other["id"], *where)["status"] == "waiting"
    assert shell.json("stats", *where)["counts"]["completed"] == 1


@pytest.mark.skipif(os.name == "nt", reason="sends POSIX signals")
def test_a_busy_worker_is_listed_and_drains_at_a_signal(shell, app):
    job = app.enqueue("shop.linger")
    worker = shell.start("worker", "shop.py", "--lease", "3").ready()
    wait_for(lambda: any(listed["running"] for listed in shell.json("workers")))
    table = shell.run("workers").stdout
    assert str(worker.process.pid) in table
    assert job.id in table

    worker.process.send_signal(signal.SIGTERM)
    (shell.folder / "released").touch()

    assert worker.wait() == 0
    assert job.refresh().status == "completed"
    assert "No worker" in shell.run("workers").stdout


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["nowhere:app"], "ConfigError: There is no module 'nowhere'"),
        (["shop:app", "--concurrency", "0"], "ConfigError: concurrency should be"),
        (["shop:app", "--max-memory", "512"], "UsageError: Invalid value for '--max-memory'"),
        (["shop:app", "--url", "memory://"], "Unsupported: "),
    ],
)
def test_a_worker_that_cannot_start_says_why_in_one_line(shell, arguments, expected):
    done = shell.finish("worker", *arguments)
    assert done.returncode != 0
    (line,) = done.stderr.splitlines()
    assert line.startswith(expected)


def test_a_lifespan_that_fails_is_shown(shell):
    with (shell.folder / "shop.py").open("a") as source:
        source.write("@app.lifespan\ndef resources():\n    yield 1 / 0\n")
    done = shell.finish("worker", "shop:app")
    assert (done.returncode, done.stdout) == (1, "")
    assert "ZeroDivisionError" in done.stderr
    assert "\\n" not in done.stderr


@pytest.mark.parametrize(("text", "size"), [("512MB", 512 << 20), ("1.5g", 3 << 29), ("64 KiB", 65536), ("9B", 9)])
def test_sizes(text, size):
    assert values.size(text) == size
