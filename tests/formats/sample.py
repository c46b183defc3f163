"""An app that leaves something of every kind in its store, and what must come of that."""

from datetime import date
from decimal import Decimal
from importlib.metadata import version

from stoker import App, Backoff, Fatal, Keep, current_job
from stoker.testing import drain

VERSION = version("stoker")
NAMESPACE = f"sample_{VERSION.replace('.', '_')}"
_YEAR = 365 * 86_400


def sample_app(url: str, namespace: str = NAMESPACE, broken: bool = False) -> App:
    app = App(url, namespace=namespace, keep_completed=Keep(), keep_failed=Keep(), backoff=Backoff.fixed(3600))

    def work(name: str, price: Decimal = Decimal(0), day: date | None = None, fails: str = "") -> str:
        if broken and fails:
            raise {"once": OSError, "fatally": Fatal}[fails]("on purpose")
        return " ".join(map(str, [name, price, day, *current_job().inputs]))

    work.__code__ = work.__code__.replace(co_filename="sample.py")  # so that no traceback says where it was made
    app.task(work, name="plain")
    app.task(work, name="ordered", key="{name}", ordered=True)
    app.task(work, name="unique", unique="{name}")
    app.task(work, name="rated", rate="1/h")
    app.queue("paused")
    return app


def fill(url: str) -> dict:
    """Returns what a later release needs to check the store."""
    app = sample_app(url, broken=True)
    plain, ordered, unique, rated = app.tasks.values()
    app.queue("paused").pause()
    app.queue("paused").set_limits(concurrency=3)
    done = plain.enqueue("naïve 🔥", Decimal("0.10"), date(2030, 1, 2))
    failed = plain.enqueue("failed", fails="fatally")
    jobs = {
        "done": done,
        "failed": failed,
        "doomed": plain.using(after=[done, failed]).enqueue("doomed"),
        "large": plain.using(queue="paused").enqueue("large " * 200),
        "cancelled": plain.enqueue("cancelled"),
        "paused": plain.using(queue="paused", priority=5, attempts=7).enqueue("paused"),
        "first in line": ordered.enqueue("line", fails="once"),
        "second in line": ordered.enqueue("line"),
        "unique": unique.using(delay=3600).enqueue("key"),
        **{f"rated {n}": rated.enqueue("rated") for n in range(3)},
        "set aside": app.enqueue("newcomer", {"name": "new"}),
    }
    jobs["cancelled"].cancel()
    messages = app.queue("messages")
    for data in ("held", {"n": 1}, None):
        messages.push(data)
    key = messages.take(lease=None).key
    app.schedules.create("hourly", plain, every=3600, arguments={"name": "tick"}, metadata={"a": 1}, run_on_start=True)
    app.cache.set("greeting", "hello", ttl=50 * _YEAR)
    drain(app)
    facts = {"namespace": NAMESPACE, "at": app.store.clock.now(), "key": key}
    facts["jobs"] = {name: job.refresh().as_dict() for name, job in jobs.items()}
    app.close()
    return facts


def check(url: str, facts: dict) -> None:
    app = sample_app(url, facts["namespace"])
    try:
        app.store.clock.advanced = facts["at"] - app.store.clock.now()  # back to when it was stored
        _check(app, facts)
    finally:
        app.close()


def _check(app: App, facts: dict) -> None:
    jobs = {name: app.jobs.get(stored["id"]) for name, stored in facts["jobs"].items()}
    for name, stored in facts["jobs"].items():
        assert {field: jobs[name].as_dict()[field] for field in stored} == stored
    assert jobs["done"].arguments == {"name": "naïve 🔥", "price": Decimal("0.10"), "day": date(2030, 1, 2)}
    assert app.tasks["unique"].enqueue("key") == jobs["unique"]
    assert (app.queue("paused").is_paused(), app.queue("paused").limits().concurrency) == (True, 3)
    assert app.cache.get("greeting") == "hello"
    messages = app.queue("messages")
    messages.rollback(facts["key"])
    assert [messages.pop(default="empty") for _ in range(4)] == ["held", {"n": 1}, None, "empty"]
    schedule = app.schedules.get("hourly")
    assert (schedule.metadata, len(schedule.runs())) == ({"a": 1}, 1)

    app.task(app.tasks["plain"].function, name="newcomer")
    app.queue("paused").resume()
    jobs["failed"].retry()
    drain(app, advance=3.5 * 3600)
    assert {name for name, job in jobs.items() if job.refresh().status != "completed"} == {"cancelled"}
    assert jobs["doomed"].result() == "doomed 0 None naïve 🔥 0.10 2030-01-02 failed 0 None"
    assert jobs["first in line"].finished_at <= jobs["second in line"].started_at
    assert (jobs["rated 2"].started_at - jobs["rated 1"].started_at).total_seconds() >= 3600
    assert len(app.schedules.get("hourly").runs()) == 4
