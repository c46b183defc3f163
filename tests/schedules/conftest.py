from tests.api.conftest import app, local, make_app

__all__ = ["app", "local", "make_app"]
