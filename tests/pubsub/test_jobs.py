"""Jobs and messages, under a worker in this process."""

import asyncio
import json
import os
import time
from collections import Counter
from datetime import UTC, datetime

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from stoker import Backoff, ConfigError, Fatal, JobFailed, PartlyStored, Retry, Unsupported, current_job
from stoker.cli import main
from stoker.stores.rows import FAILED
from tests.pubsub.tools import PROJECT_URL, failed, subscription, topic
from tests.support.places import wait_for


def test_jobs_enqueued_before_any_worker_run_once_each(app, make_app, google):
    seen = Counter()

    @app.task(name="count")
    def count(n: int, at: datetime | None = None) -> None:
        seen[n, at] += 1

    now = datetime.now(UTC)
    job = count.enqueue(-1, now)
    asyncio.run(count.aenqueue(-2))
    make_app().enqueue("count", {"n": -3})
    assert len(app.enqueue_many(count.prepare(n) for n in range(2500))) == 2500
    with app.worker():
        wait_for(lambda: len(seen) == 2503)
    assert seen == Counter([(-1, now), *((n, None) for n in (-2, -3, *range(2500)))])
    assert google.pull(f"stoker.{app.namespace}.default") == []
    assert job.arguments == {"n": -1, "at": now}
    for call in (job.result, job.refresh, job.cancel, lambda: app.jobs.get(job.id)):
        with pytest.raises(Unsupported):
            call()


def test_what_it_creates(app, google):
    app.enqueue("task")
    made = google.subscriber.get_subscription(subscription=subscription(f"stoker.{app.namespace}.default"))
    assert made.dead_letter_policy.dead_letter_topic == topic(f"stoker-dead.{app.namespace}")
    assert "expiration_policy" in made
    assert not made.expiration_policy.ttl
    assert app.health.report()["status"] == "healthy"


def test_a_deleted_topic_is_made_again(app, google):
    name = f"stoker.{app.namespace}.default"
    app.enqueue("task")
    google.subscriber.delete_subscription(subscription=subscription(name))
    google.publisher.delete_topic(topic=topic(name))
    app.enqueue("task", {"n": 2})
    assert [message.data for message in google.pull(name)] == [b'{"n":2}']


def test_names_that_pubsub_cannot_take_stay_apart(app):
    names = ["a b", "a-b", "a:b", "A-b", "é", "e", "goog", "a~b", "1", "ü" * 200, "x" * 200]
    seen = []

    @app.task
    def note(name: str) -> None:
        seen.append((name, current_job().queue))

    app.enqueue_many(note.using(queue=name).prepare(name) for name in names)
    with app.worker(queues=names):
        wait_for(lambda: len(seen) == len(names))
    assert sorted(seen) == sorted(zip(names, names, strict=True))
    routes = app.store._routes
    assert len({routes.of(name).new.topic for name in names}) == len(names)


def test_concurrency_delays_backoff_and_timeouts(app):
    starts, running, most = {}, set(), Counter()

    @app.task(attempts=3, backoff=Backoff.fixed(0.3))
    def flaky(tag: str) -> None:
        starts.setdefault(tag, []).append((current_job().attempt, time.time()))
        if tag == "asks" and len(starts[tag]) == 1:
            raise Retry(after=0.3)
        if tag == "fails":
            raise ValueError("no")

    @app.task(timeout=0.05, attempts=1)
    async def slow(n: int) -> None:
        running.add(n)
        most[len(running)] += 1
        try:
            await asyncio.sleep(60)
        finally:
            running.remove(n)

    due = {delay: flaky.using(delay=delay).enqueue(str(delay)).run_at.timestamp() for delay in (0.5, 4)}
    app.enqueue_many([flaky.prepare("fails"), flaky.prepare("asks"), *map(slow.prepare, range(12))])
    with app.worker(concurrency=3):
        jobs = failed(app, 13)
        wait_for(lambda: len(starts) == 4)
    assert max(most) <= 3
    assert [[error.type for error in job.errors] for job in jobs] == [["ValueError"] * 3] + [["JobTimeout"]] * 12
    attempts = {tag: [attempt for attempt, _ in runs] for tag, runs in starts.items()}
    assert attempts == {"fails": [1, 2, 3], "asks": [1, 1], "0.5": [1], "4": [1]}
    assert all(starts[str(delay)][0][1] >= at for delay, at in due.items())
    assert starts["fails"][1][1] - starts["fails"][0][1] >= 0.3


def test_dead_letters_are_listed_retried_and_deleted(app):
    ran, broken = [], {0, 1, 2, 3, 4}
    mail = app.queue("mail")

    @mail.task(name="send")
    def send(n: int) -> None:
        if n in broken:
            raise Fatal(f"no {n} " + "é" * 2000)
        ran.append((n, current_job().attempt))

    def command(*words):
        return CliRunner().invoke(main, ["jobs", PROJECT_URL, "--namespace", app.namespace, "--json", *words]).stdout

    ids = [job.id for job in app.enqueue_many(map(send.prepare, range(5)))]
    with app.worker():
        jobs = failed(app, 5)
        assert [(job.id, job.queue, job.arguments["n"]) for job in jobs] == [(ids[n], "mail", n) for n in range(5)]
        with pytest.raises(JobFailed, match="no 0 é"):
            jobs[0].result()
        page = app.jobs.query(status="failed", limit=3)
        rest = app.jobs.query(status="failed", cursor=page.next_cursor)
        assert [job.id for job in page + rest] == ids[::-1]
        assert app.jobs.aggregate("queue", status="failed") == [{"queue": "mail", "count": 5}]
        assert app.jobs.query(status="failed", queue="other") == []
        assert [job["id"] for job in json.loads(command("--status", "failed", "--arg", "n=3"))["jobs"]] == [ids[3]]

        broken.clear()
        assert app.jobs.get(ids[0]).retry()
        assert json.loads(command("retry", ids[1])) == {"retried": 1}
        assert jobs[2].delete()
        assert mail.retry_failed() == 2
        wait_for(lambda: len(ran) == 4)
    assert sorted(ran) == [(0, 1), (1, 1), (3, 1), (4, 1)]
    assert app.jobs.query(status="failed") == []


def test_a_job_that_failed_twice_can_be_retried_in_whatever_order_its_letters_come(app, monkeypatch):
    store, pull, pulls = app.store, app.store._dead._pull, []

    def pull_each_way_in_turn(name):
        if deliveries := sorted(pull(name), key=lambda delivery: delivery.message.attributes["stoker"]):
            pulls.append(name)
            assert len(pulls) < 20, "the retry never ends"
        return deliveries[:: (-1) ** len(pulls)]

    (row,) = app.producer.rows([app.prepare("task")], store.clock.now())
    store._carrier.publish([replace(row, status=FAILED, finished_at=row.run_at + later) for later in (1, 2)])
    monkeypatch.setattr(store._dead, "_pull", pull_each_way_in_turn)
    assert app.jobs.get(row.id).retry()
    assert app.jobs.query(status="failed") == []


def test_a_job_of_a_newer_format_waits_unchanged_and_holds_up_no_other(app, google, caplog, monkeypatch):
    monkeypatch.setattr("stoker.stores.pubsub.inbox._MOST_DEFERRALS", 1)
    monkeypatch.setattr("stoker.stores.pubsub.inbox._NEWER_PUT_OFF", 2)
    monkeypatch.setattr("stoker.stores.pubsub.inbox._KEPT_UNTIL_DUE", 1)
    name, ran, published = f"stoker.{app.namespace}.default", [], []
    task = app.task(lambda: ran.append(1), name="task")
    task.enqueue()
    google.publish(name, b"\xff future", stoker="2:unknown")
    publish = app.store._carrier.publish
    monkeypatch.setattr(app.store._carrier, "publish", lambda rows: (publish(rows), published.extend(rows)))
    with app.worker():
        wait_for(lambda: ran and published)  # so its count of deliveries does not grow without end
    (kept,) = wait_for(lambda: google.pull(name))
    assert (kept.data, dict(kept.attributes)) == (b"\xff future", {"stoker": "2:unknown"})
    assert caplog.text.count("holds jobs of format 2") == 1
    assert app.jobs.query(status="failed") == []


def test_dead_letters_of_a_newer_format_are_refused_and_kept(app, google):
    app.store.open()
    google.publish(f"stoker-dead.{app.namespace}", b"future", stoker="2:unknown")
    with pytest.raises(ConfigError, match=r"format 2.*Upgrade Stoker"):
        app.queue("default").retry_failed()
    assert [message.data for message in google.pull(f"stoker-dead.{app.namespace}")] == [b"future"]


def test_a_subscriber_takes_what_others_publish_and_its_retries_stay_ours(make_app, google, namespace):
    google.create(f"{namespace}-orders", f"{namespace}-ours", f"{namespace}-theirs")
    mapping = {"topic": f"{namespace}-orders", "subscription": subscription(f"{namespace}-ours")}
    app = make_app(driver_options={"queues": {"orders": mapping}}, backoff=Backoff.fixed(0))
    seen = []

    @app.queue("orders").subscribe
    def handle(message) -> None:
        seen.append((json.dumps(message), current_job().attempt, current_job().metadata))
        if message == {"id": 1} and current_job().attempt == 1:
            raise OSError

    bad = [b"not json", b"\xff\x00", b'1,"data":2', b"[" * 100_000]
    google.publish(f"{namespace}-orders", b'{"id": 1}', origin="till")
    google.publish(f"{namespace}-orders", b'\xef\xbb\xbf "saved with a mark"\r\n')
    for data in bad:
        google.publish(f"{namespace}-orders", data)
    google.publish(f"{namespace}-orders", b"7", stoker="forged")
    app.queue("orders").push([2])
    assert "no dead-letter policy" in app.store.open()[0]
    with app.worker():
        wait_for(lambda: len(seen) == 4)
        assert sorted(job.raw_arguments for job in failed(app, 5)) == sorted([*bad, b"7"])
    assert sorted(seen, key=lambda run: run[:2]) == [
        ('"saved with a mark"', 1, {}),
        ("[2]", 1, {}),
        ('{"id": 1}', 1, {"origin": "till"}),
        ('{"id": 1}', 2, {"origin": "till"}),
    ]
    theirs = [message.data for message in google.pull(f"{namespace}-theirs")]
    assert len(theirs) == 8
    assert b"[2]" in theirs


def test_a_mapping_that_would_lose_jobs_is_refused(make_app, google, namespace):
    google.create(f"{namespace}-a", f"{namespace}-of-a")
    google.create(f"{namespace}-b")
    for name, reason in ((f"{namespace}-of-a", "reads from"), ("nowhere", "cannot find")):
        mapping = {"topic": f"{namespace}-b", "subscription": name}
        with pytest.raises(ConfigError, match=reason):
            make_app(driver_options={"queues": {"default": mapping}}).enqueue("task")


def test_a_job_of_an_unknown_task_waits_for_a_worker_that_has_it(app, make_app, monkeypatch, caplog):
    monkeypatch.setattr("stoker.worker.lanes._OFFERED_AGAIN_AFTER", 0.5)
    other, attempts = make_app(), []
    other.task(lambda: attempts.append(current_job().attempt), name="new")
    other.queue("default").subscribe(lambda message: attempts.append(current_job().attempt))
    app.enqueue("new")
    app.queue("default").push(1)
    with app.worker():
        wait_for(lambda: "no task 'new'" in caplog.text and "no task 'message:default'" in caplog.text)
    with other.worker():
        wait_for(lambda: len(attempts) == 2)
    assert attempts == [1, 1]


@pytest.mark.parametrize("is_async", [False, True])
def test_a_bulk_enqueue_that_fails_midway_says_what_was_stored(make_app, google, namespace, is_async):
    google.create(f"{namespace}-gone", f"{namespace}-gone")
    mapping = {"topic": f"{namespace}-gone", "subscription": f"{namespace}-gone"}
    app = make_app(driver_options={"queues": {"gone": mapping}})
    app.enqueue("task", queue="gone")
    google.publisher.delete_topic(topic=topic(f"{namespace}-gone"))
    jobs = [app.prepare("task", {"n": n}, queue="gone" if n % 2 else "default") for n in range(3000)]
    with pytest.raises(PartlyStored, match="1,500 of the jobs") as raised:
        asyncio.run(app.aenqueue_many(jobs)) if is_async else app.enqueue_many(jobs)
    published = [json.loads(message.data) for message in google.pull(f"stoker.{namespace}.default")]
    assert [job.arguments for job in raised.value.stored] == sorted(published, key=lambda arguments: arguments["n"])


def test_large_jobs_are_sent_in_requests_that_fit(app):
    sizes = []
    task = app.task(lambda text: sizes.append(len(text)), name="measure")
    app.enqueue_many(task.prepare("x" * 1_000_000) for _ in range(25))
    with app.worker():
        wait_for(lambda: len(sizes) == 25)
    assert set(sizes) == {1_000_000}


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_process_enqueues(app, google):
    app.enqueue("task", {"n": 1})
    if (pid := os.fork()) == 0:
        try:
            app.enqueue("task", {"n": 2})
        finally:
            os._exit(0)
    os.waitpid(pid, 0)
    app.enqueue("task", {"n": 3})
    assert len(google.pull(f"stoker.{app.namespace}.default")) == 3
