"""What Pub/Sub cannot do is refused without connecting. Nothing listens at the emulator's address here."""

import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta

import pytest

from stoker import App, ConfigError, InvalidArguments, Keep, StoreUnavailable, TooLarge, Unsupported
from stoker.testing import drain
from tests.pubsub.tools import PROJECT_URL

pytest.importorskip("google.pubsub_v1")

DECLARED = {
    "priority": 1, "key": "{n}", "unique": True, "ordered": True, "key_concurrency": 2, "on_crash": "fail",
    "keep_completed": Keep(days=1), "keep_failed": Keep(count=5), "concurrency": 1, "rate": "5/s",
    "delay": timedelta(days=32),
}  # fmt: skip
GIVEN = {
    "priority": -1, "key": "{n}", "unique": True, "after": "0" * 26, "if_failed": "run", "connection": object(),
    "delay": timedelta(days=32), "run_at": datetime.now(UTC) + timedelta(days=32),
}  # fmt: skip


def work(n: int = 0) -> None: ...


@pytest.fixture
def app():
    return App(PROJECT_URL, store_timeout=0.3)


@pytest.mark.parametrize("option", DECLARED)
def test_an_option_is_refused_where_it_is_declared(app, option):
    given, reason = {option: DECLARED[option]}, "31 days" if option == "delay" else f"{option}="
    with pytest.raises(Unsupported, match=reason):
        app.queue("mail", **given)
    if not option.startswith("keep_"):
        with pytest.raises(Unsupported, match=reason):
            app.task(work, **given)
    if option not in ("concurrency", "rate"):
        with pytest.raises(Unsupported, match=reason):
            App(PROJECT_URL, **given)
    assert not app.tasks
    assert not app.declared_queues


@pytest.mark.parametrize("option", GIVEN)
def test_an_option_is_refused_where_it_is_given(app, option):
    given = {option: GIVEN[option]}
    with pytest.raises(Unsupported):
        app.task(work).using(**given)
    with pytest.raises(Unsupported):
        app.enqueue("elsewhere", {"n": 1}, **given)


def test_values_that_ask_for_nothing_are_taken(app):
    task = app.task(work, priority=0, unique=False, key=None, keep_completed=Keep.NOTHING, on_crash="retry")
    assert task.using(delay=timedelta(days=30), after=[]).apply().status == "completed"


def test_pointing_an_app_at_pubsub_checks_what_it_has_declared():
    app = App("memory://")
    app.task(work, unique=True)
    with pytest.raises(Unsupported, match="unique="):
        app.reconfigure(url=PROJECT_URL)
    assert app.url == "memory://"


@pytest.mark.parametrize(
    "call",
    [
        lambda app: app.jobs.query(),
        lambda app: app.jobs.query(status=["failed", "waiting"]),
        lambda app: app.jobs.aggregate("queue"),
        lambda app: app.jobs.cancel(queue="q"),
        lambda app: app.queue("q").counts(),
        lambda app: app.queue("q").peek(),
        lambda app: app.queue("q").clean(),
        lambda app: app.queue("q").set_limits(concurrency=1),
        lambda app: app.queue("q").pop(),
        lambda app: app.queue("q").take(),
        lambda app: app.queue("q").length(),
        lambda app: app.queue("q").clear(),
        lambda app: app.queue("q").push(1, priority=1),
        lambda app: app.queue("q").subscribe(work, every=5),
        lambda app: app.enqueue_many([app.prepare("a")], connection=object()),
        drain,
    ],
)
def test_calls_that_need_stored_jobs(app, call):
    with pytest.raises(Unsupported, match=PROJECT_URL):
        call(app)


@pytest.mark.parametrize(
    "call",
    [
        lambda app: app.cron("0 9 * * *"),
        lambda app: app.schedules.create("s", "task", every=5),
        lambda app: app.schedules.query(),
        lambda app: app.schedules.pause(),
        lambda app: app.cache.get("k"),
        lambda app: app.cache.set("k", 1),
        lambda app: app.cache.cached(ttl=1),
        lambda app: app.queue("q").pause(),
        lambda app: app.workers(),
    ],
)
def test_calls_that_need_records_name_the_way_out(app, call):
    with pytest.raises(Unsupported, match="state="):
        call(app)


def test_a_cache_of_its_own_needs_no_state():
    app = App(PROJECT_URL, cache="memory://")
    app.cache.set("k", 1)
    assert app.cache.get("k") == 1


def test_declaring_loads_no_driver():
    code = f"import stoker, sys; stoker.App('{PROJECT_URL}').queue('q', attempts=2); sys.exit('grpc' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("url", "state", "reason"),
    [
        ("pubsub://", None, "should name a project"),
        ("pubsub://shop/topics/a", None, "should name a project"),
        (PROJECT_URL, PROJECT_URL, "a database or Redis"),
        (PROJECT_URL, 5, "should be a str"),
        ("memory://", "memory://", "is for Pub/Sub"),
        ("postgresql+psycopg://me:secret@db/shop", None, r"me:\*\*\*@.*Drop the driver.*postgresql://\."),
        ("sqlite+aiosqlite:///jobs.db", None, "Drop the driver"),
    ],
)
def test_bad_urls(url, state, reason):
    with pytest.raises(ConfigError, match=reason):
        App(url, state=state)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"queus": {}}, "'queus' means nothing"),
        ({"queues": {"q": "orders"}}, "should be a dict"),
        ({"queues": {"q": {"topic": "orders"}}}, "both topic and subscription"),
        ({"queues": {"q": {"subscription": "google-it"}}}, "does not start with 'goog'"),
        ({"queues": {"q": {"subscription": "a:b"}}}, "should be a name"),
        ({"queues": {"q": {"subscription": "projects/p/topics/abc"}}}, "subscriptions/NAME"),
        ({"queues": {"q": {"subscription": "abc"}, "r": {"subscription": "abc"}}}, "twice"),
    ],
)
def test_bad_mappings(options, reason):
    with pytest.raises(ConfigError, match=reason):
        App(PROJECT_URL, driver_options=options).enqueue("task")


def test_a_job_too_large_for_a_message():
    app = App(PROJECT_URL, max_payload=20 << 20)
    with pytest.raises(TooLarge, match="5,000,000 bytes"):
        app.enqueue_many([app.prepare("small"), app.prepare("large", {"text": "x" * 11_000_000})])


def test_an_unreachable_service(app):
    began = time.monotonic()
    for call in (lambda: app.enqueue("task"), lambda: app.jobs.query(status="failed"), app.store.ping):
        with pytest.raises(StoreUnavailable, match=PROJECT_URL):
            call()
    assert time.monotonic() - began < 10


def test_what_users_of_celery_try(app):
    task = app.task(work)
    with pytest.raises(AttributeError, match=r"task\.enqueue"):
        task.delay(1)
    with pytest.raises(AttributeError, match=r"using\(delay=5\)"):
        task.apply_async((1,))
    with pytest.raises(AttributeError, match=r"job\.result"):
        task.apply().get()
    with pytest.raises(InvalidArguments, match=r"countdown.*using\(delay=\.\.\.\)"):
        task.enqueue(1, countdown=5)
    with pytest.raises(InvalidArguments) as typo:
        task.enqueue(m=5)
    assert "using" not in str(typo.value)
