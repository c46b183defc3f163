"""Workers that handle messages."""

import subprocess
import sys
from dataclasses import dataclass

import pytest

from stoker import Backoff, ConfigError, Fatal, Unsupported, current_job
from stoker.testing import drain
from tests.api.tools import nonzero, only_on, recording_task
from tests.support.places import wait_for

from .tools import advance


@dataclass
class Order:
    id: int


def test_a_function_gets_each_message_as_its_annotated_type(app, q):
    seen = []

    @q.subscribe
    def handle(order: Order):
        seen.append(order)

    good, misfit = q.push_many([{"id": 7}, "seven"])
    assert (drain(app, advance=60), seen) == (2, [Order(7)])
    assert (good.refresh().status, good.kind, misfit.refresh().status) == ("completed", "message", "failed")


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("parses_async", [False, True])
def test_a_handler_object_with_a_parser_and_the_context(local, is_async, parses_async):
    @local.lifespan
    def resources():
        yield {"factor": 10, "seen": seen}

    def parse(raw, context):
        return int(raw) * context["factor"]

    async def aparse(raw, context):
        return parse(raw, context)

    class Plain:
        def handle(self, message, context):
            context["seen"].append(message)

    class Awaited:
        async def __call__(self, message):
            current_job().context["seen"].append(message)

    seen, q = [], local.queue("messages")
    q.subscribe(Awaited() if is_async else Plain(), parser=aparse if parses_async else parse)
    _, bad = q.push_many(["4", "four"])
    assert (drain(local, advance=60), seen) == (2, [40])
    assert (bad.refresh().status, bad.attempt) == ("failed", 1)
    assert "parser refused the message: ValueError" in bad.errors[0].message


def test_transient_errors_are_retried_and_fatal_ones_are_not(app, q):
    @q.subscribe(attempts=4, backoff=Backoff.fixed(1), fatal=KeyError)
    def handle(message):
        raise {"transient": OSError, "fatal": Fatal, "listed": KeyError}[message]

    messages = [*q.push_many(["transient", "fatal", "listed"]), q.push("transient", attempts=2)]
    drain(app, advance=60)
    assert [(m.refresh().status, m.attempt) for m in messages] == [("failed", n) for n in (4, 1, 1, 2)]
    assert (q.retry_failed(), q.pop()) == (4, "transient")


def test_a_worker_leaves_what_a_client_holds_until_its_lease_runs_out(app, q):
    seen = []
    q.subscribe(lambda message: seen.append(message), key="{data}", concurrency=2, rate="100/s")
    q.push_many([1, 2, 3])
    q.take(lease=60), q.take(lease=None)
    assert (drain(app), seen) == (1, [3])
    assert (drain(app, advance=61), seen) == (1, [3, 1])


@pytest.mark.parametrize("pace", [{"every": 3600}, {"cron": "0 * * * *"}])
def test_a_pace_hands_over_one_message_per_tick_among_all_workers(make_app, pace):
    seen, apps = [], [make_app(), make_app()]
    for app in apps:
        app.queue("messages").subscribe(lambda message: seen.append(message), **pace)
        advance(app, 3660 - app.store.clock.now() / 1e6 % 3600)  # a minute past the hour
    q = apps[0].queue("messages")
    q.push_many(range(10))
    assert drain(apps[0]) == 0
    assert [drain(app, advance=3 * 3600 + 60) for app in apps] == [3, 0]
    advance(apps[1], 100 * 3600)
    assert (drain(apps[1]), seen) == (1, [0, 1, 2, 3])
    q.pause()
    assert drain(apps[1], advance=7200) == 0


def test_a_backlog_of_jobs_does_not_starve_a_pace(local):
    record, seen = recording_task(local)
    local.queue("messages").subscribe(lambda message: seen.append(message), every=60)
    drain(local)
    local.queue("messages").push("tick")
    local.enqueue_many(record.prepare(n) for n in range(5))
    advance(local, 61)
    drain(local)
    assert seen == ["tick", *range(5)]


def test_a_running_worker_keeps_the_pace_and_reclaims_leases(app, q):
    paced = app.queue("paced")
    q.subscribe(lambda message: None)
    paced.subscribe(lambda message: None, every=0.2)
    q.push(1), q.take(lease=0.1)
    messages = paced.push_many(range(3))
    began = app.store.clock.now() / 1e6
    with app.worker():
        wait_for(lambda: (q.counts()["completed"], paced.counts()["completed"]) == (1, 3))
    assert all(m.refresh().started_at.timestamp() >= began + 0.2 * n for n, m in enumerate(messages, 1))


@only_on("sqlite")
def test_stoker_worker_runs_a_subscriber_under_a_timeout(place, q, tmp_path):
    (tmp_path / "shop.py").write_text(
        f"import time, stoker\napp = stoker.App({place.url!r})\n"
        "@app.queue('messages').subscribe(timeout=2, attempts=1)\ndef nap(seconds): time.sleep(seconds)\n"
    )
    _, slow = q.push_many([0, 600])
    subprocess.run([sys.executable, "-m", "stoker", "worker", "shop:app", "--burst"], cwd=tmp_path, check=True)
    assert (nonzero(q.counts()), slow.refresh().errors[0].type) == ({"completed": 1, "failed": 1}, "JobTimeout")


@pytest.mark.parametrize(
    ("handler", "options", "error", "words"),
    [
        (Order, {}, ConfigError, "an instance"),
        (lambda: None, {}, ConfigError, r"function of \(message\)"),
        (lambda m: None, {"parser": lambda raw: raw}, ConfigError, "raw, context"),
        (lambda m: None, {"parse": int}, ConfigError, "Did you mean 'parser'"),
        (lambda m: None, {"cron": "* * * * *", "every": 5}, ConfigError, "not both"),
        (lambda m: None, {"cron": "often"}, ConfigError, "often"),
        (lambda m: None, {"every": 0}, ConfigError, "every"),
        (lambda m: None, {"ordered": True}, Unsupported, "ordered"),
    ],
)
def test_a_bad_subscriber_is_refused(local, handler, options, error, words):
    with pytest.raises(error, match=words):
        local.queue("messages").subscribe(**options)(handler)
    assert not local.tasks


def test_a_queue_takes_one_subscriber(local):
    def first(message): ...
    def second(message): ...

    assert local.queue("messages").subscribe(first) is first
    with pytest.raises(ConfigError, match="has a subscriber already"):
        local.queue("messages").subscribe(second)
