import pytest

from stoker import url
from tests.web.served import Served
from tests.web.shop import BEARER, TOKEN, client_of, new_shop


@pytest.fixture(autouse=True)
def _no_ambient_token(monkeypatch):
    monkeypatch.delenv("STOKER_TOKEN", raising=False)


@pytest.fixture
def serve(tmp_path):
    """`serve(*arguments, place=None, env=None)` starts `stoker serve` on a free port, and gives a `Served`.

    It runs in tmp_path, so without a place its store is tmp_path / "stoker.db".
    """
    started = []

    def start(*arguments, place=None, env=None):
        store = () if place is None else ("--url", place.url, "--namespace", place.namespace)
        started.append(Served((*arguments, *store), tmp_path, tmp_path / f"serve-{len(started)}.log", env))
        return started[-1].ready()

    yield start
    for server in started:
        server.close()


@pytest.fixture
def shop(tmp_path):
    """The shop, on SQLite."""
    app = new_shop(url("sqlite", database=tmp_path / "stoker.db"))
    yield app
    app.close()


@pytest.fixture
def api(shop):
    """A client of the shop's server, in this process."""
    with client_of(shop.asgi(token=TOKEN), headers=BEARER) as client:
        yield client
