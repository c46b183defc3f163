"""Sentinel, clusters, poolers, and servers that are set up badly."""

import pytest

from stoker import StoreUnavailable
from tests.support.places import Place, start_or_skip
from tests.worker import journal
from tests.worker.harness import assert_untroubled, ended, wait_for_count
from tests.worker.tasks import awork, keyed, work

servers = pytest.importorskip("tests.support.servers")


@pytest.mark.parametrize("place", ["sentinel"], indirect=True)
def test_a_worker_follows_a_sentinel_failover(app, queue, sentinel_server, start):
    held = work.enqueue("held", "gate")
    app.enqueue_many(work.prepare(str(n), seconds=0.05) for n in range(300))
    worker = start()
    journal.wait("end", count=20)
    sentinel_server.failover()
    journal.open_gate()
    assert_untroubled([held, work.enqueue("after")])
    wait_for_count(queue, "completed", 302)
    assert len(journal.entries("start")) == 302
    worker.stop()


@pytest.mark.parametrize("place", ["cluster", "pgbouncer"], indirect=True)
def test_everything_works_on_a_cluster_and_behind_a_pooler(app, start):
    def on_queue(task, **options):
        return task.using(queue="x{y}", **options)

    held, doomed = on_queue(work).enqueue("held", "gate"), on_queue(awork).enqueue("doomed", seconds=100)
    first = start(queues="x{y}")
    journal.wait("start", count=2)
    first.kill()
    journal.open_gate()
    second = start(queues="x{y}")
    jobs = app.enqueue_many(on_queue(task).prepare(str(n % 5)) for n in range(50) for task in (work, keyed))
    assert_untroubled([held, on_queue(work, delay=0.2).enqueue("delayed"), *jobs])
    journal.wait("start", "doomed", 2)
    doomed.cancel()
    assert ended(doomed).status == "cancelled"
    second.stop()


class TestRedisSettings:
    @pytest.fixture
    def server(self):
        with start_or_skip(servers.Redis) as server:
            yield server

    @pytest.fixture
    def place(self, server):
        return Place("redis", server.url)

    @pytest.fixture
    def client(self, server):
        with server.client() as client:
            yield client

    def test_a_full_server_refuses_jobs_and_still_drains(self, app, queue, client, start):
        app.enqueue_many(task.prepare(str(n % 5)) for n in range(100) for task in (work, keyed))
        client.config_set("maxmemory", 1)
        with pytest.raises(StoreUnavailable, match="out of memory"):
            app.enqueue_many(work.prepare("refused") for _ in range(10))
        assert start(burst=True).exit_status() == 0
        assert {status: count for status, count in queue.counts().items() if count} == {"completed": 200}

    def test_a_policy_that_evicts_is_refused_at_start(self, client, start):
        client.config_set("maxmemory-policy", "allkeys-lru")
        worker = start()
        assert worker.exit_status() != 0
        assert "maxmemory-policy allkeys-lru" in worker.log

    def test_no_persistence_is_a_warning_at_start(self, start):
        assert "Set appendonly yes" in start().ready().log
