import os
import random
import re
import subprocess
import sys
import threading
import time

import pytest
from prometheus_client import CollectorRegistry

from stoker import App, ConfigError, Fatal, InvalidArguments
from stoker.observe.backlog import due_since, earliest_waiting
from stoker.observe.catalogue import RUN_TIME
from stoker.testing import drain
from tests.observe.tools import ROOT, promtool, scrape
from tests.support.places import wait_for


@pytest.fixture
def worked(app):
    """An app whose embedded worker has seen every kind of outcome."""

    @app.task(name="work", attempts=2, backoff=lambda job, error: 0.01)
    def work(fault: str = "") -> None:
        time.sleep(0.03)
        if fault:
            raise Fatal if fault == "fatal" else ValueError

    app.schedules.create("once", work, every=3600, run_on_start=True)
    work.enqueue(), work.enqueue("always")
    app.enqueue("stranger", queue="theirs", after=[work.enqueue("fatal")])
    with app.worker():
        wait_for(lambda: scrape(app).total("stoker_jobs_total") == 6)
        app.metrics.request("GET", "/", 200, 0.1)
        app.metrics.increment("orders.createdToday", shopName='a "b"\\\n\ud800é')
        app.metrics.gauge("7 cart-size", -3)
        app.metrics.histogram("render.time", 0.2)
        yield app


def test_outcomes_and_times_by_queue_and_task(worked):
    found = scrape(worked)
    counts = {(s.labels["task"], s.labels["outcome"]): s.value for s in found.matching("stoker_jobs_total") if s.value}
    assert counts == {
        ("work", "completed"): 2,
        ("work", "retrying"): 1,
        ("work", "failed"): 2,
        ("(other)", "failed"): 1,
    }
    assert found.total("stoker_job_run_seconds_bucket", task="work", le="0.025") == 0
    assert found.total("stoker_job_run_seconds_bucket", task="work", le="60.0") == 5
    assert found.total("stoker_job_wait_seconds_bucket", queue="default", le="60.0") == 5
    assert found.total("stoker_schedule_lag_seconds_bucket", task="work", le="60.0") == 1
    assert found.total("stoker_queue_workers", queue="default") == 1


def test_promtool_accepts_the_output_and_the_alerts(worked):
    text, alerts = worked.metrics.render(), ROOT / "examples" / "alerts.yml"
    assert set(re.findall(r"stoker_\w+", alerts.read_text())) <= set(re.findall(r"stoker_\w+", text))
    promtool("check", "metrics", text=text)
    assert "8 rules found" in promtool("check", "rules", alerts)


@pytest.mark.parametrize("kind", ["job", "message"])
def test_finding_the_oldest_costs_the_same_however_deep_the_queue_is(kind):
    app, costs, steps = App("memory://"), [], []
    for _ in range(2):
        job = app.prepare("a", queue="deep") if kind == "job" else app.queue("deep").prepare_json(b"1")
        app.enqueue_many([job] * 6000)
        app.store.reading(lambda session: session.connection.set_progress_handler(lambda: steps.append(1), 100))
        steps.clear()
        assert due_since(app.store, "deep")
        costs.append(len(steps))
    assert costs[1] < 1.1 * costs[0]
    app.close()


def test_the_oldest_may_be_in_any_lane(app):
    first = app.enqueue("unknown", queue="mixed")
    drain(app)  # which sets it aside
    app.queue("mixed").push(1)
    app.enqueue("another", queue="mixed")
    assert [row.name for row in earliest_waiting(app.store, "mixed", 5)] == [first.name, "message:mixed", "another"]


def test_depth_and_age(place):
    app = App(place.url, namespace=place.namespace)
    app.queue("idle").pause()
    app.enqueue("a", queue="mail", delay=990)
    app.enqueue("a", queue="mail", priority=-1)
    app.enqueue("a", queue="mail", delay=5000)
    app.store.clock.advanced += 1000 * 1_000_000
    app.enqueue("a", queue="mail", priority=9)
    found = scrape(app)
    assert found.total("stoker_queue_jobs", queue="mail", status="waiting") == 3
    assert found.total("stoker_queue_jobs", queue="mail", status="delayed") == 1
    assert 1000 <= found.total("stoker_queue_oldest_age_seconds", queue="mail") < 1100
    assert found.total("stoker_queue_jobs", queue="idle") == found.total(
        "stoker_queue_oldest_age_seconds", queue="idle"
    )
    assert (found.total("stoker_queue_paused", queue="idle"), found.total("stoker_store_up")) == (1, 1)
    app.close()


def test_a_slow_count_is_not_repeated_for_every_scrape(app, monkeypatch):
    calls = []
    monkeypatch.setattr(app.store, "tally", lambda *_: calls.append(time.sleep(0.5)) or [])
    for _ in range(10):
        scrape(app), app.health.report()
    assert len(calls) == 1


@pytest.mark.parametrize("place", ["redis"], indirect=True)
def test_a_wrong_password_shows_nowhere(place):
    app = App(place.url.replace("s3cret", "wr0ng"), store_timeout=1)
    app.metrics.increment("calls", url=app.settings.url)
    found, report = scrape(app), app.health.report()
    assert (found.total("stoker_store_up"), found.total("calls_total"), report["status"]) == (0, 1, "unhealthy")
    assert "wr0ng" not in found.text + str(report)


def test_no_label_or_name_is_unbounded(app, caplog):
    app.enqueue_many(app.prepare("a", queue=f"tenant-{n}") for n in range(150))
    for n in range(1200):
        app.metrics.increment("visits", user=n)
        app.metrics.gauge(f"of.user{n}", 1)
        app.metrics.request(f"VERB{n}", f"/{n}", 200, 0.1)
    app.metrics.increment("visits", user=0)
    found = scrape(app)
    assert (len(found.matching("visits_total")), found.total("visits_total")) == (501, 1201)
    assert (found.total("visits_total", user="0"), found.total("visits_total", overflow="true")) == (2, 700)
    assert len([sample for sample in found.samples if sample.name.startswith("of_user")]) == 199
    assert len(found.matching("stoker_http_request_seconds_count", method="(other)")) == 1000
    assert len(found.matching("stoker_queue_jobs", status="waiting")) == 101
    assert found.total("stoker_queue_jobs", queue="(other)") == 50
    assert len(caplog.records) == 3


def test_a_batch_counts_as_its_values_would_one_by_one():
    dice = random.Random(1)
    edges = [round(bound * 1000) for bound in RUN_TIME.buckets]
    values = [dice.choice([*edges, 0, -5, 10**9, dice.randrange(1000)]) for _ in range(500)]
    one, other = App("memory://").metrics.registry, App("memory://").metrics.registry
    for value in values:
        one.record(RUN_TIME, (), max(value, 0) / 1000)
    other.record_many(RUN_TIME, (), values[1:], 1000)
    other.record_many(RUN_TIME, (), values[:1], 1000)
    assert one.totals()[0][2].counts == other.totals()[0][2].counts
    assert one.totals()[0][2].value == pytest.approx(other.totals()[0][2].value)


def test_samples_for_statsd_stand_for_all_batches(app):
    registry = app.metrics.registry
    registry.keeps_changes = registry.keeps_samples = True
    for seconds, batches in ((1, 30), (2, 90)):
        for _ in range(batches):
            registry.record_many(RUN_TIME, (), [seconds] * 70, 1)
    ((_, _, change),) = registry.take_changes()
    assert (sum(change.counts), len(change.samples)) == (8400, 200)
    assert 110 < change.samples.count(2) < 190


def test_threads_lose_no_count_and_other_registries_can_collect(app):
    def count():
        for _ in range(2000):
            app.metrics.increment("hits", labels={"a": 1}, b=True)
            with app.metrics.timer("step"):
                pass

    threads = [threading.Thread(target=count) for _ in range(4)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    (registry := CollectorRegistry()).register(app.metrics)
    assert registry.get_sample_value("hits_total", {"a": "1", "b": "true"}) == 8000
    assert registry.get_sample_value("step_count") == 8000


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda m: m.increment("a", -1), "cannot go down"),
        (lambda m: m.gauge("a", float("nan")), "finite numbers"),
        (lambda m: m.gauge("a", "3"), "finite numbers"),
        (lambda m: m.gauge("a", 10**400), "finite numbers"),
        (lambda m: m.increment(""), "A metric's name"),
        (lambda m: m.increment("stoker.jobs"), "Stoker's own"),
        (lambda m: m.increment("a", le=1), "A label's name"),
        (lambda m: m.increment("a", lables={"b": 1}), "'lables' should be text or a number"),
        (lambda m: m.increment("a", 1, ["b"]), "should be a dict"),
        (lambda m: m.histogram("a", 1, buckets=[]), "buckets of 'a'"),
        (lambda m: (m.increment("a.b"), m.gauge("a_b", 1)), "clashes with the counter 'a.b'"),
        (lambda m: (m.histogram("a", 1), m.gauge("a.count", 1)), "clashes with the histogram"),
        (lambda m: (m.histogram("a", 1), m.histogram("a", 1, buckets=[1])), "other buckets"),
    ],
)
def test_mistakes_are_named(app, call, cause):
    with pytest.raises((ConfigError, InvalidArguments), match=cause):
        call(app.metrics)


@pytest.mark.parametrize("address", ["", 8125, "tcp://a:1", "a:0", "a:99999", "a:b", "a b", "a/x y", "a?tag=1", "a..b"])
def test_a_bad_statsd_address_is_refused_at_once(address):
    with pytest.raises(ConfigError, match="statsd should read like"):
        App("memory://", statsd=address)


def test_statsd_lines(statsd):
    app = App("memory://", statsd=f"udp://{statsd.address}/shop")
    app.metrics.increment("orders.created", 2, kind="a|b:c\nd,e")
    assert wait_for(statsd.lines) == ["shop.orders.created:2|c|#kind:a_b_c_d_e"]
    app.metrics.gauge("balance", -1.5)
    app.metrics.histogram("render.time", 0.2)
    app.metrics.request("GET", "/users/{id}", 200, 0.25)
    app.close()
    wait_for(lambda: len(statsd.lines()) == 5)
    assert statsd.lines()[1:] == [
        "shop.balance:0|g",
        "shop.balance:-1.5|g",
        "shop.render.time:0.2|h",
        "shop.stoker.http.request:250|ms|#method:GET,route:/users/{id},status:200",
    ]


def test_statsd_samples_a_flood_and_cando_without_tags(statsd):
    app = App("memory://", statsd=f"{statsd.address}?tags=off")
    for _ in range(3000):
        app.metrics.histogram("size", 7, kind="a.b")
    app.close()

    def stood_for():
        return sum(1 / float(line.partition("|@")[2] or 1) for line in statsd.lines("size.a_b:7|ms"))

    wait_for(lambda: round(stood_for()) == 3000)
    assert len(statsd.lines()) < 3000
    assert max(map(len, statsd.packets)) <= 1400


def test_an_absent_statsd_server_harms_nothing(statsd):
    app = App("memory://", statsd=statsd.address)
    statsd.socket.connect(statsd.socket.getsockname())  # it keeps the port, and refuses everyone else
    for _ in range(3):
        app.metrics.increment("orders")
        app.close()
    assert (scrape(app).total("orders_total"), statsd.lines()) == (3, [])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_script_and_its_fork_each_send_their_own_at_exit_and_import_no_library(statsd):
    script = f"""
import os, sys, stoker
app = stoker.App("memory://", statsd={statsd.address!r})
app.metrics.increment("orders", 1)
if child := os.fork():
    os.waitpid(child, 0)
app.metrics.increment("orders", 10)
assert not [name for name in sys.modules if name.startswith(("prometheus", "opentelemetry"))]
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    wait_for(lambda: statsd.total("orders") == 21)
