"""A worker outlives its store's troubles, and says what is happening."""

import signal
import time
from collections import Counter

import pytest

from stoker import App, StoreUnavailable
from tests.support.durable import DURABLE_KINDS, durable_server
from tests.support.places import MONGO_KINDS, Place, kinds, start_or_skip, wait_for
from tests.worker import journal
from tests.worker.harness import LEASE, PATIENCE, assert_untroubled, summary, wait_for_count
from tests.worker.tasks import keyed, work

pytest.importorskip("tests.support.servers")

from tests.support.proxy import Proxy, SilentServer


def server_kinds(*further):
    return [kind for kind in kinds("redis", "postgres", *further) if kind in DURABLE_KINDS]


KINDS = server_kinds("mysql", "mongo")
on_servers = pytest.mark.parametrize("place", KINDS, indirect=True)
on_main_servers = pytest.mark.parametrize("place", server_kinds(), indirect=True)


@pytest.fixture
def proxy(place):
    with Proxy(place.port) as proxy:
        yield proxy


def assert_each_ended(queue, count):
    wait_for_count(queue, "completed", count)
    assert sum(queue.counts().values()) == count
    assert len(set(journal.tags("end"))) == count


@on_servers
def test_resets_and_lost_replies_lose_nothing_and_store_nothing_twice(app, place, queue, proxy, start):
    worker = start(url=proxy.url_for(place.url), lease=10).ready()
    producer = App(proxy.url_for(place.url), namespace=place.namespace)
    turns = 6 if place.kind in MONGO_KINDS else 20  # its driver takes a second to get over each fault
    for turn in range(turns):
        sprung = proxy.swallow_reply(f"{turn}-0".encode() if place.kind == "redis" else None)
        names = ["work", "keyed"] * 10
        producer.enqueue_many(producer.prepare(name, {"tag": f"{turn}-{n}"}) for n, name in enumerate(names))
        assert sprung.wait(PATIENCE)
        if turn % 2:
            proxy.reset()
        else:
            assert proxy.swallow_reply().wait(PATIENCE)
    producer.close()
    assert_each_ended(queue, 20 * turns)
    assert max(Counter(journal.tags("start")).values()) == 1
    assert app.jobs.aggregate("attempt") == [{"attempt": 1, "count": 20 * turns}]
    worker.stop()


@on_servers
def test_a_silent_network_is_logged_and_outlived(app, place, queue, proxy, start):
    held = [work.enqueue("plain", "gate"), keyed.enqueue("keyed", "gate")]
    workers = [start("impatient", url=proxy.url_for(place.url)) for _ in range(2)]
    for worker in workers:
        worker.ready()
    journal.wait("start", count=2)
    proxy.blackhole()
    for worker in workers:
        worker.wait_for_log("The store is unavailable")
    wait_for(lambda: not app.workers(), message="both to look dead")
    later = work.enqueue("later")
    proxy.restore()
    assert_untroubled([later])
    time.sleep(1.5 * LEASE)  # long enough for either to take the other's jobs
    journal.open_gate()
    assert_untroubled(held)
    assert len(journal.entries("start")) == 3
    for worker in workers:
        worker.wait_for_log("The store is back")
        assert "s3cret" not in worker.log


@on_main_servers
def test_a_worker_that_is_cut_off_stops_the_job_that_was_taken_from_it(place, proxy, start):
    job = work.enqueue("a", "heed")
    cut_off = start("impatient", url=proxy.url_for(place.url), lease=1)
    journal.wait("start")
    proxy.blackhole()
    start(lease=1)
    journal.wait("start", count=2)
    proxy.restore()
    assert journal.wait("end")[0].worker == cut_off.pid
    cut_off.stop()
    assert summary(job) == ("active", 1, [])


@on_main_servers
@pytest.mark.parametrize("signals", [1, 2])
def test_a_worker_that_cannot_store_an_outcome_exits_and_says_so(place, proxy, start, signals):
    work.enqueue("a", "gate")
    worker = start("impatient" * (signals == 1), url=proxy.url_for(place.url))
    journal.wait("start")
    proxy.blackhole()
    worker.signal(signal.SIGTERM)
    worker.wait_for_log("Stopping")
    journal.open_gate()
    if signals == 2:
        time.sleep(0.2)
        worker.signal(signal.SIGTERM)
    assert worker.exit_status() == 1
    assert "could not be told" in worker.log


@pytest.mark.parametrize("place", server_kinds()[:1], indirect=True)
def test_a_worker_exits_though_its_store_comes_back_as_its_processes_leave(place, proxy, queue, start):
    work.enqueue("a", "gate")
    worker = start("impatient events lingering-lifespan", url=proxy.url_for(place.url), grace=100, lease=30)
    journal.wait("start")
    journal.wait("started")
    proxy.blackhole()
    worker.signal(signal.SIGTERM)
    worker.wait_for_log("Stopping")
    journal.open_gate()
    journal.wait("leaving")
    proxy.restore()
    wait_for_count(queue, "completed", 1)
    worker.wait_for_log("The store is back")
    journal.note("may leave")
    assert worker.exit_status() == 1


@pytest.mark.parametrize("kind", KINDS)
class TestOnAServerOfItsOwn:
    @pytest.fixture
    def server(self, kind):
        with start_or_skip(lambda: durable_server(kind)) as server:
            yield server

    @pytest.fixture
    def place(self, server):
        return Place("own", server.url)

    def test_the_same_worker_carries_on_after_restarts(self, app, queue, server, start):
        app.enqueue_many(work.prepare(str(n), seconds=0.02) for n in range(600))
        worker = start("impatient")
        journal.wait("end", count=50)
        server.restart(kill=True)
        journal.wait("end", count=200)
        server.stop()
        worker.wait_for_log("The store is unavailable")
        server.start()
        assert_each_ended(queue, 600)
        worker.wait_for_log("The store is back")
        worker.stop()


@on_servers
def test_a_store_that_never_answers_is_a_typed_error_in_time(place, proxy, start):
    client = App(proxy.url_for(place.url), namespace=place.namespace, store_timeout=2)
    proxy.blackhole()
    worker = start("impatient", url=client.settings.url)
    began = time.monotonic()
    with pytest.raises(StoreUnavailable, match="no answer"):
        client.enqueue("work", {"tag": "a"})
    assert time.monotonic() - began < 5
    assert worker.exit_status() != 0
    assert "no answer" in worker.log
    proxy.restore()
    assert client.enqueue("work", {"tag": "a"}).refresh().status == "waiting"
    client.close()


@on_main_servers
def test_a_signal_ends_a_worker_that_is_waiting_for_its_store(place, start):
    with SilentServer() as silent:
        worker = start("lifespan", url=silent.url_for(place.url))
        journal.wait("enter")
        worker.stop()


@on_servers
def test_a_wrong_password_is_a_typed_error_that_does_not_show_it(place, start):
    url = place.url.replace("s3cret", "wr0ng")
    worker = start(url=url)
    with pytest.raises(StoreUnavailable, match="password"):
        App(url, namespace=place.namespace).enqueue("work", {"tag": "a"})
    assert worker.exit_status() != 0
    assert "password" in worker.log
    assert "wr0ng" not in worker.log
