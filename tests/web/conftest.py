import pytest

from tests.web.served import Served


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
