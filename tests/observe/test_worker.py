"""`stoker worker`: its port, its totals across processes, and its log."""

import json
import signal
import socket
import time
from contextlib import ExitStack, suppress

import pytest

from stoker.observe.listener import default_host
from tests.observe.tools import PATIENCE
from tests.support.places import wait_for
from tests.support.proxy import Proxy

on_sqlite = pytest.mark.parametrize("place", ["sqlite"], indirect=True)


@on_sqlite
def test_totals_and_series_outlast_the_processes(shop, start):
    worker = start("--port", 0, "--processes", 4, "--max-jobs", 150, "--log-level", "info")
    series = []
    for done in (400, 800):
        shop.app.enqueue_many([*(shop.sell.prepare() for _ in range(398)), *(shop.sell_alone.prepare() for _ in "ab")])
        wait_for(lambda done=done: worker.scrape().total("stoker_jobs_total", outcome="completed") == done, PATIENCE)
        found = worker.scrape()
        for name in ("orders_created_total", "order_size_count", "stoker_cache_misses_total"):
            assert found.total(name) == done
        assert found.total("stoker_job_run_seconds_count") == found.total("stoker_job_wait_seconds_count") == done
        assert found.total("order_size_bucket", le="1.0") == 0
        assert found.total("cart_size") == 3
        series.append({each for each in found.series if each[0] != "lifespans_ended_total"})
    assert series[0] == series[1]
    wait_for(lambda: worker.scrape().total("lifespans_ended_total"), PATIENCE, "a process to be replaced")
    assert worker.scrape().total("orders_created_total") == 800
    assert found.total("stoker_store_call_seconds_count", call="exchange") > 0
    assert found.total("stoker_process_deaths_total") == 0


@on_sqlite
def test_statsd_gets_all_of_a_burst(shop, start, statsd):
    shop.app.enqueue_many(shop.sell.prepare() for _ in range(30))
    assert start("--burst", SHOP_STATSD=statsd.address).process.wait(PATIENCE) == 0
    wait_for(lambda: statsd.total("lifespans.ended"))
    assert statsd.total("stoker.jobs") == statsd.total("orders.created") == statsd.total("stoker.cache.misses") == 30
    assert len(statsd.lines("stoker.job.run:")) == 30
    assert statsd.lines("stoker.queue.jobs:")


@on_sqlite
def test_a_worker_is_healthy_while_idle_paused_or_full_and_not_ready_once_stopping(shop, start, tmp_path):
    full = start("--port", 0, "--concurrency", 1, "--lease", 2)
    paused = start("--port", 0, "--queues", "held", "--lease", 2)
    shop.app.queue("held").pause()
    shop.sell.using(queue="held").enqueue()
    shop.app.enqueue_many(shop.linger.prepare() for _ in range(3))
    wait_for(lambda: full.scrape().total("lingerers_total"), PATIENCE, "the metrics of a job that is still running")
    assert paused.port
    time.sleep(2.5)  # past their patience
    for worker in (full, paused):
        worker.wait_for_check("worker", "healthy")
    full.process.send_signal(signal.SIGTERM)
    assert "stopping" in full.wait_for_check("worker", "unhealthy", "/health/ready")["error"]
    full.wait_for_check("loop", "healthy", "/health/live")
    (tmp_path / "gate").touch()
    assert full.process.wait(PATIENCE) == 0


@on_sqlite
def test_a_blocked_event_loop_is_unhealthy_but_no_reason_to_restart(shop, start, tmp_path):
    shop.block.enqueue()
    worker = start("--port", 0, "--lease", 2)
    wait_for(lambda: "has been blocked" in worker.ask("/health")[1], PATIENCE)
    assert worker.scrape().total("stoker_worker_consuming") == 0
    worker.wait_for_check("loop", "healthy", "/health/live")
    (tmp_path / "gate").touch()
    worker.wait_for_check("worker", "healthy")


@pytest.mark.parametrize("place", ["redis"], indirect=True)
def test_a_lost_store_shows_and_its_password_does_not(place, start):
    with Proxy(place.port) as proxy:
        worker = start("--port", 0, "--lease", 2, url=proxy.url_for(place.url))
        worker.wait_for_check("worker", "healthy")
        proxy.blackhole()
        wait_for(lambda: "The store is unavailable" in worker.log, PATIENCE)
        status, health = worker.ask("/health")
        checks = json.loads(health)["checks"]
        assert (status, checks["store"]["status"]) == (503, "unhealthy")
        assert "lost touch" in checks["worker"]["error"]
        worker.wait_for_check("loop", "healthy", "/health/live")
        proxy.restore()
        proxy.reset()
        worker.wait_for_check("worker", "healthy")
        assert "s3cret" not in health + worker.scrape().text + worker.log


@on_sqlite
def test_a_check_that_crashes_or_holds_the_gil_harms_no_job(shop, start, tmp_path):
    worker = start("--port", 0, SHOP_CHECKS="1")
    pids = {worker.process.pid}
    for trouble in ("crash", "hog"):
        pids.add(worker.wait_for_check("moody", "healthy")["pid"])
        (tmp_path / trouble).touch()
        assert worker.ask("/health")[0] == 503
        (tmp_path / trouble).unlink()
        job = shop.sell.enqueue()
        job.result(timeout=PATIENCE)
        assert job.attempt == 1
        assert worker.ask("/health/live")[0] == 200
    pids.add(worker.wait_for_check("moody", "healthy")["pid"])
    assert len(pids) == 4


@on_sqlite
def test_rude_clients_keep_out_no_probe(shop, start):
    worker = start("--port", 0)
    assert worker.ask("/nothing")[0] == 404
    assert worker.ask("/health", "POST")[0] == 405
    assert worker.ask("/health/live/?verbose", "HEAD") == (200, "")
    for rubbish in (b"\x16\x03\x01\r\n\r\n", b"GET /" + b"a" * 100_000):
        with worker.connect() as client, suppress(ConnectionError):
            client.sendall(rubbish)
            assert client.recv(100).startswith(b"HTTP/1.1 400")
    with ExitStack() as stack:
        idlers = [stack.enter_context(worker.connect()) for _ in range(100)]
        idlers[-1].sendall(b"GET /hea")
        assert worker.ask("/health/live")[0] == 200
        assert idlers[0].recv(1) == b""
        shop.sell.enqueue().result(timeout=PATIENCE)
    assert "Traceback" not in worker.log


@on_sqlite
def test_a_port_that_is_taken_is_named(start):
    with socket.create_server(("127.0.0.1", 0)) as ours:
        port = ours.getsockname()[1]
        worker = start("--port", port)
        assert worker.process.wait(PATIENCE) == 1
    assert worker.log.startswith(f"ConfigError: The worker cannot listen on 127.0.0.1:{port}: ")


def test_the_port_is_open_to_others_only_in_kubernetes(monkeypatch):
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    assert default_host() == "127.0.0.1"
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    assert default_host() in ("::", "0.0.0.0")


@on_sqlite
def test_json_logs_carry_the_job_and_none_of_its_secrets(shop, start):
    job = shop.log_in.enqueue("ada", "hun\\ter'2")
    worker = start("--burst", "--log-format", "json")
    assert worker.process.wait(PATIENCE) == 0
    lines = [line for line in map(json.loads, worker.log.splitlines()) if "job_id" in line]
    assert {(line["job_id"], line["task"]) for line in lines} == {(job.id, "log_in")}
    assert sorted(line["attempt"] for line in lines) == [1, 1, 1, 2, 2, 2]
    assert (lines[0]["message"], lines[1]["logger"], lines[1]["form"]) == ("ada tries\n***", "library", "p=***")
    assert (lines[-1]["level"], lines[-1]["pid"]) == ("error", worker.process.pid)
    assert lines[-1]["message"].endswith('ValueError: "***" is wrong')
    assert "hun" not in worker.log
    assert "k3y" not in worker.log


@on_sqlite
def test_text_logs_carry_the_job_and_none_of_its_secrets(shop, start):
    job = shop.log_in.enqueue("ada\x1b[2J", "hunter2")
    worker = start("--burst")
    assert worker.process.wait(PATIENCE) == 0
    assert f"WARNING log_in {job.id} attempt 2: ada\\x1b[2J tries\n    ***\n" in worker.log
    assert f"ERROR   log_in {job.id} failed for good on attempt 2:" in worker.log
    assert "hunter2" not in worker.log
