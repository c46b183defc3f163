"""The fixture `stoker_app`.

pytest imports this in every project that has Stoker installed. So it lies outside the package, and imports none of it
until a test asks for the fixture.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from stoker import App


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("stoker_app", "The app that the fixture stoker_app gives, such as shop:app.")


@pytest.fixture
def stoker_app(request: pytest.FixtureRequest) -> Iterator[App]:
    """Your app, on an empty store in memory for the length of one test."""
    from stoker.loading import load_app
    from stoker.testing import clean_store

    if not (address := request.config.getini("stoker_app").strip()):
        pytest.fail('Name your app in pytest\'s settings, as in stoker_app = "shop:app".', pytrace=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(request.config.rootpath)  # the address is relative to the settings, wherever pytest was started
        app = load_app(address)
    with clean_store(app):
        yield app
