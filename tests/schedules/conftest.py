"""`app` is on each kind of store in turn. `local` is in memory, for what no store has a part in."""

import pytest

from stoker import App
from tests.api.tools import apps_at


@pytest.fixture
def make_app(place):
    """Make another client of the test's store."""
    with apps_at(place) as make_app:
        yield make_app


@pytest.fixture
def app(make_app):
    return make_app()


@pytest.fixture
def local():
    return App("memory://")
