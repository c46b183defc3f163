"""The app's own arguments, URLs, and the secrets in them."""

import logging
import subprocess
import sys
import traceback
from pathlib import Path

import pytest

import stoker
from stoker import App, ConfigError, StokerError
from tests.support.places import wait_for

from .tools import echo_task, only_on


def test_the_store_comes_from_the_argument_the_environment_or_the_default(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    default = App()
    monkeypatch.setenv("STOKER_URL", "memory://")
    assert (App().url, App("sqlite:///a.db").url) == ("memory://", f"sqlite:///{tmp_path}/a.db")
    assert list(tmp_path.iterdir()) == []

    monkeypatch.chdir(tmp_path.parent)
    default.enqueue("t")
    default.close()
    assert (tmp_path / "stoker.db").exists()


def test_namespaces_are_kept_apart(app, make_app, place):
    job = app.enqueue("t")
    assert make_app(namespace=f"{place.namespace}-2").jobs.get(job.id) is None
    assert make_app().jobs.get(job.id) == job


@pytest.mark.parametrize(
    "arguments",
    [
        *({"url": url} for url in ("", "jobs.db", "amqp://h", "sqlite://a.db", "sqlite:///", "memory://x", Path("a"))),
        {"url": "sqlite:///a.db?mode=ro"},
        {"url": "sqlite:///a%00.db"},
        {"namespace": 'a"b'},
        {"store_timeout": 0},
        {"pool_size": 0},
        {"max_payload": "1 MiB"},
        {"driver_options": [1]},
        {"logger": "stoker"},
        {"name_space": "a"},
    ],
    ids=ascii,
)
def test_bad_arguments_are_refused_at_once(arguments):
    with pytest.raises(ConfigError):
        App(**arguments)


@pytest.mark.parametrize(
    ("scheme", "driver", "extra"), [("redis", "redis", "redis"), ("postgres", "psycopg", "postgres")]
)
def test_a_missing_driver_names_its_extra(monkeypatch, scheme, driver, extra):
    monkeypatch.setitem(sys.modules, driver, None)
    with pytest.raises(ConfigError, match=rf"stoker\[{extra}\]"):
        App(f"{scheme}://").enqueue("t")


def test_importing_stoker_loads_no_driver_or_tool():
    loaded = subprocess.check_output([sys.executable, "-c", "import stoker, sys; print(*sys.modules)"], text=True)
    assert not {"click", "rich", "redis", "psycopg", "sqlite3", "pydantic", "uvloop", "psutil"} & set(loaded.split())


@pytest.mark.parametrize(
    ("scheme", "parts", "expected"),
    [
        ("redis", {}, "redis://localhost"),
        ("redis", {"host": "::1", "port": 1, "database": 0, "password": "p@/:?"}, "redis://:p%40%2F%3A%3F@[::1]:1/0"),
        ("postgres", {"host": "db", "port": "5", "username": "a@b", "database": "x y"}, "postgres://a%40b@db:5/x%20y"),
        ("sqlite", {"database": Path("/data/jobs.db")}, "sqlite:////data/jobs.db"),
        ("memory", {}, "memory://"),
    ],
)
def test_url_escapes_each_part(scheme, parts, expected):
    assert stoker.url(scheme, **parts) == expected


@pytest.mark.parametrize(
    ("scheme", "parts"),
    [("sqlite", {"host": "db"}), ("memory", {"database": "a"}), ("redis", {"port": "x"}), ("redis", {"password": 1})],
)
def test_url_refuses_parts_that_it_cannot_use(scheme, parts):
    with pytest.raises(ConfigError):
        stoker.url(scheme, **parts)


def test_url_reaches_a_file_with_an_odd_name(tmp_path):
    path = tmp_path / "a b?c%41#é.db"
    app = App(stoker.url("sqlite", database=path))
    app.enqueue("t")
    app.close()
    assert path.exists()


@pytest.mark.parametrize(
    "url",
    [
        "redis://:s3cret@cache:6379/0",
        "postgresql://user@corp:s3cret@db/shop",
        "postgresql://user:a/b@s3cret?@db/shop",
        "postgresql://db/shop?user=a&password=s3cret",
        "postgresql+psycopg://user:s3cret@db/shop",
        "host=db password=s3cret",
        "user:s3cret@db",
        "sqlite://user:s3cret@db",
    ],
)
def test_a_password_is_hidden_in_any_url(url):
    try:
        app = App(url)  # which does not connect
        text = f"{app!r} {app.url} {app.settings!r} {vars(app)}"
    except ConfigError as error:
        text = str(error)
    assert "***" in text
    assert "s3cret" not in text


@only_on("redis", "postgres")
def test_a_password_is_in_no_repr_log_or_error(app, make_app, place, caplog):
    caplog.set_level(logging.DEBUG, "stoker")
    echo = echo_task(app)
    with app.worker() as worker:
        job = echo.enqueue(1)
        wait_for(lambda: job.refresh().status == "completed")
        things = [app, app.store, app.settings, echo, echo.prepare(1), job, worker, app.queues(), app.workers()]
    wrong = make_app(place.url.replace("s3cret", "s3cret-wrong"), store_timeout=1)
    with pytest.raises(StokerError, match=r"\*\*\*") as caught:
        wrong.enqueue("t")
    lines = traceback.format_exception(caught.value)
    assert "s3cret" in place.url
    assert "s3cret" not in f"{things} {caplog.text} {lines}"
