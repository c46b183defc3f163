import pytest

from tests.worker import journal, tasks
from tests.worker.harness import LEASE, Worker


@pytest.fixture(autouse=True)
def _journal(tmp_path, monkeypatch):
    (tmp_path / "journal").mkdir()
    monkeypatch.setenv(journal.FOLDER, str(tmp_path / "journal"))


@pytest.fixture
def app(place):
    """The workers' app, on this test's store."""
    tasks.app.reconfigure(url=place.url, namespace=place.namespace)
    yield tasks.app
    tasks.app.close()


@pytest.fixture
def queue(app):
    return app.queue("default")


@pytest.fixture
def start(app, tmp_path):
    """Start a worker, without waiting for it. Its log is shown if the test fails."""
    workers = []

    def start(traits="", **options):
        defaults = {"url": app.settings.url, "namespace": app.namespace, "queues": "default", "lease": LEASE}
        workers.append(Worker(tmp_path / f"worker-{len(workers)}.log", traits, **defaults | options))
        return workers[-1]

    yield start
    for worker in workers:
        worker.kill()
    for worker in workers:
        print(f"--- worker {worker.pid}\n{worker.log[-5000:]}")
    assert not [worker.pid for worker in workers if "Exception in thread" in worker.log]
