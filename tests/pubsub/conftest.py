"""These tests skip where Google's emulator is missing, even in CI, since no open registry serves it."""

import pytest

from stoker import App
from tests.pubsub.tools import PROJECT_URL, Google, PubSubWorker
from tests.support.places import new_namespace
from tests.worker import journal


@pytest.fixture(scope="session")
def emulator():
    pytest.importorskip("google.pubsub_v1")
    from tests.support.servers import MissingServer
    from tests.support.servers.pubsub import PubSub

    try:
        server = PubSub()
    except MissingServer as error:
        pytest.skip(str(error))
    with server:
        yield server


@pytest.fixture(autouse=True)
def _on_loopback(monkeypatch, tmp_path):
    """Without this variable a client goes looking for Google. The port is one that we hold, and nothing answers on."""
    from tests.support.servers.ports import Port

    port = Port()
    monkeypatch.setenv("PUBSUB_EMULATOR_HOST", f"127.0.0.1:{port.number}")
    (tmp_path / "journal").mkdir()
    monkeypatch.setenv(journal.FOLDER, str(tmp_path / "journal"))
    yield
    port.release()


@pytest.fixture
def namespace():
    return new_namespace()


@pytest.fixture
def google(emulator, _on_loopback, monkeypatch):
    monkeypatch.setenv("PUBSUB_EMULATOR_HOST", emulator.host)
    google = Google()
    yield google
    google.close()


@pytest.fixture
def make_app(google, namespace):
    apps = []

    def make_app(**options):
        apps.append(App(PROJECT_URL, **{"namespace": namespace} | options))
        return apps[-1]

    yield make_app
    for app in apps:
        app.close()


@pytest.fixture
def app(make_app):
    return make_app()


@pytest.fixture
def state(tmp_path):
    return f"sqlite:///{tmp_path}/state.db"


@pytest.fixture
def shop(google, namespace):
    """The tasks that `start` runs."""
    from tests.pubsub import tasks

    tasks.app.reconfigure(namespace=namespace)
    yield tasks
    tasks.app.close()


@pytest.fixture
def start(shop, tmp_path):
    workers = []

    def start(**options):
        log = tmp_path / f"worker-{len(workers)}.log"
        workers.append(PubSubWorker(log, **{"namespace": shop.app.namespace, "lease": 2} | options))
        return workers[-1]

    yield start
    for worker in workers:
        worker.kill()
        print(f"--- worker {worker.pid}\n{worker.log[-5000:]}")
