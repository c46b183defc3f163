import pytest

from stoker import App
from tests.observe import shop as shop_module
from tests.observe.tools import Statsd, Worker


@pytest.fixture
def app():
    app = App("memory://")
    yield app
    app.close()


@pytest.fixture
def statsd():
    server = Statsd()
    with server.socket:
        yield server


@pytest.fixture
def shop(place):
    shop_module.app.reconfigure(url=place.url, namespace=place.namespace)
    yield shop_module
    shop_module.app.close()


@pytest.fixture
def start(shop, place, tmp_path, monkeypatch):
    """Start a worker of the shop. Its log is shown if the test fails."""
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    workers = []

    def start(*arguments, url=place.url, **variables):
        arguments = ("--url", url, "--namespace", place.namespace, *arguments)
        log = tmp_path / f"worker-{len(workers)}.log"
        workers.append(Worker(log, arguments, {"SHOP_FOLDER": str(tmp_path), **variables}))
        return workers[-1]

    yield start
    for worker in workers:
        worker.kill()
        print(worker.log[-5000:])
