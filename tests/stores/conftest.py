"""Stores for the conformance suite, which every store must pass."""

from contextlib import ExitStack

import pytest

from tests.support.places import ALL_KINDS, kinds

from .tools import store_at

EVERY_KIND = kinds(*[kind for kind in ALL_KINDS if kind != "sentinel"])


@pytest.hookimpl(tryfirst=True)
def pytest_generate_tests(metafunc):
    """Widen `place` to every kind for the tests of a store, unless they choose their own kinds."""
    marks = metafunc.definition.iter_markers("parametrize")
    if "connect" in metafunc.fixturenames and not any(mark.args[0] == "place" for mark in marks):
        metafunc.definition.add_marker(pytest.mark.parametrize("place", EVERY_KIND, indirect=True))


@pytest.fixture
def connect(place):
    """Make another client of the test's store. Keywords are those of Settings."""
    with ExitStack() as stack:

        def connect(**settings):
            store = store_at(place, **settings)
            stack.callback(store.close)
            return store

        yield connect


@pytest.fixture
def store(connect):
    return connect()
