"""`clean_store`, and the fixture `stoker_app` in other people's test runs."""

import pytest

from stoker import App
from stoker.testing import clean_store, drain

pytest_plugins = ["pytester"]

SHOP = """
from stoker import App

app = App("sqlite:///real.db", cache="sqlite:///cache.db")

@app.task
def ship(order_id: int) -> int:
    return order_id
"""


def test_each_test_starts_clean_and_the_app_is_restored(pytester, monkeypatch):
    pytester.makepyprojecttoml('[tool.pytest.ini_options]\nstoker_app = "shop:app"')
    pytester.makepyfile(shop=SHOP)
    (folder := pytester.mkdir("checks")).joinpath("test_shop.py").write_text("""
import time
import pytest
from stoker.testing import drain

@pytest.mark.parametrize("fails", [False, True, False])
def test_clean(stoker_app, fails):
    from shop import app, ship

    assert stoker_app is app
    assert (app.jobs.query(), app.schedules.query(), app.cache.get("key")) == ([], [], None)
    job = ship.enqueue(1)
    assert abs(job.created_at.timestamp() - time.time()) < 3600
    app.schedules.create("yearly", task=ship, arguments={"order_id": 2}, every=365 * 86_400)
    app.cache.set("key", 1)
    assert drain(app, advance=86_400) == 1
    if fails:
        pytest.xfail("the next test must not notice")

def test_restored():
    from shop import app

    assert app.url.endswith("real.db")
    assert "cache.db" in repr(app.cache)
""")
    monkeypatch.chdir(folder)
    pytester.runpytest_subprocess().assert_outcomes(passed=3, xfailed=1)
    assert list(pytester.path.rglob("*.db")) == []


def test_unused_it_imports_nothing_and_unnamed_it_says_what_to_do(pytester):
    pytester.makepyfile("""
        import sys

        def test_unused():
            assert "pytest_stoker" in sys.modules
            assert not {"stoker", "msgspec"} & set(sys.modules)

        def test_unnamed(stoker_app): ...
    """)
    result = pytester.runpytest_subprocess()
    result.assert_outcomes(passed=1, errors=1)
    result.stdout.fnmatch_lines(['*stoker_app = "shop:app"*'])


@pytest.mark.parametrize("cache", [None, "memory://"])
def test_a_store_in_memory_comes_back_as_it_was(cache):
    app, ticks = App("memory://", cache=cache), []

    @app.cron(every=3600)
    def tick() -> None:
        ticks.append(1)

    before = app.enqueue("elsewhere")
    app.cache.set("key", "outer")
    for _ in range(2):
        with clean_store(app):
            assert (app.jobs.query(), app.cache.get("key")) == ([], None)
            app.cache.set("key", "inner")
            drain(app, advance=7200)
    assert len(ticks) == 4
    assert (app.jobs.query(), app.cache.get("key")) == ([before], "outer")
    assert app.store.clock.advanced == 0
