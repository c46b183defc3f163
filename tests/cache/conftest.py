"""`app` has its cache on each kind of store in turn, and then in memory. `local` has it in memory only."""

import pytest

from stoker import App
from tests.api.tools import apps_at
from tests.support.places import kinds


@pytest.fixture
def make_app(place):
    """Make another client of the test's store."""
    with apps_at(place) as make_app:
        yield make_app


@pytest.fixture
def app(place, make_app):
    return make_app(cache="memory://" if place.kind == "memory" else None)


@pytest.fixture
def cache(app):
    return app.cache


@pytest.fixture
def local():
    return App("memory://", cache="memory://").cache


everywhere = pytest.mark.parametrize("place", kinds("sqlite", "redis", "postgres", "memory"), indirect=True)
