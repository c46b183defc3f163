import pytest

from tests.api.conftest import app, local, make_app

__all__ = ["app", "local", "make_app"]


@pytest.fixture
def q(app):
    return app.queue("messages")
