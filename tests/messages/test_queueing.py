"""Push, pop, and the calls on a whole queue."""

import asyncio
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime

import pytest

from stoker import ConfigError, InvalidArguments, Keep, LeaseLost, TooLarge
from stoker.messages import holds
from stoker.testing import drain
from tests.api.tools import echo_task, in_loop, nonzero, only_on
from tests.support.places import wait_for

from .tools import advance, before_next, calls_of, lease_reminders, pop_all

VALUES = [None, False, True, 0, 0.0, -1.5, 10**30, "", "123", "null", "é\x00🔥", [], {}, {"data": [None, {"a": 1}]}]


def test_values_come_back_exactly_and_in_order(q):
    for value in VALUES:
        q.push(value)
    assert q.length() == len(VALUES)
    assert repr(pop_all(q)) == repr(VALUES)
    assert (q.pop(), q.pop(default="none"), q.take(), q.length()) == (None, "none", None, 0)
    assert nonzero(q.counts()) == {"completed": len(VALUES)}


def test_priority_and_delay(app, q):
    q.push("later", delay=60, priority=9)
    q.push("plain")
    urgent = q.push("urgent", priority=1)
    assert (q.peek(), q.peek().data, q.peek().kind, q.length()) == (urgent, "urgent", "message", 2)
    assert pop_all(q) == ["urgent", "plain"]
    advance(app, 61)
    assert (q.length(), q.pop()) == (1, "later")


def test_bad_input_is_refused_and_stores_nothing(local):
    q = local.queue("messages")
    deep = []
    for _ in range(100):
        deep = [deep]
    for value in (datetime.now(UTC), (1, 2), {1: 2}, float("nan"), b"x"):
        with pytest.raises(InvalidArguments, match="A message's data"):
            q.push_many(["fine", value])
    for value in (deep, "x" * (1 << 20)):
        with pytest.raises(TooLarge):
            q.push(value)
    with pytest.raises(ConfigError, match="Did you mean 'priority'"):
        q.push(1, priorty=1)
    with pytest.raises(ConfigError, match="function cannot be stored"):
        q.push(1, attempts=lambda job: 1)
    with pytest.raises(InvalidArguments, match="list or other iterable"):
        q.push_many("abc")
    with pytest.raises(ConfigError, match="wait"):
        q.pop(wait=-1)
    with pytest.raises(ConfigError, match="lease"):
        q.take(lease=0)
    with pytest.raises(InvalidArguments, match="commit key"):
        q.commit(None)
    assert nonzero(q.counts()) == {}


def test_jobs_and_messages_share_a_queue_but_never_mix(app, q):
    job = echo_task(app, queue="messages").enqueue(1)
    q.push_many("abc"[i] for i in range(3))
    assert (q.length(), q.pop(), q.take().data, q.clear(), q.pop()) == (3, "a", "b", 2, None)
    q.push("d")
    assert (drain(app), job.result(), q.pop()) == (1, 1, "d")


def test_a_paused_queue_gives_nothing(q):
    q.push(1)
    q.pause()
    assert (q.pop(), q.take(), q.length()) == (None, None, 1)
    q.resume()
    assert q.pop() == 1


def test_the_calls_on_all_held_messages(app, q):
    assert (q.commit_all(), q.rollback_all(), q.clear()) == (0, 0, 0)
    q.push_many(range(6))
    held = [q.take(), q.take(lease=None), q.take()]
    assert [(d.data, d.key) for d in q.in_progress()] == [(d.data, d.key) for d in held]
    assert (q.rollback_all(), q.in_progress(), q.length()) == (3, [], 6)
    assert [q.take().data, q.take().data] == [0, 1]
    assert (q.commit_all(), q.length()) == (2, 4)
    held.append(q.take())
    q.push("later", delay=60)
    assert q.clear() == 5
    for delivery in held:
        with pytest.raises(LeaseLost):
            delivery.commit()
    assert (nonzero(q.counts()), lease_reminders(app)) == ({"completed": 2}, [])


@pytest.mark.parametrize("call", ["commit_all", "rollback_all", "clear"])
def test_a_call_on_all_is_one_commit(app, q, call, monkeypatch):
    async def take_all():
        await asyncio.gather(*(q.atake() for _ in range(1200)))

    q.push_many(range(1200))
    asyncio.run(take_all())
    writes = calls_of(monkeypatch, app.store, "change", "exchange")
    assert (getattr(q, call)(), writes) == (1200, ["change"])


def test_a_queue_too_long_for_one_commit_is_cleared_in_portions(q, monkeypatch):
    monkeypatch.setattr(holds, "MAX_JOBS", 100)
    q.push_many(range(450))
    assert (q.clear(), nonzero(q.counts())) == (450, {})


def test_commit_all_spares_a_message_that_was_taken_anew_meanwhile(app, q, monkeypatch):
    q.push_many([1, 2])
    first, _ = q.take(), q.take()
    before_next(monkeypatch, app.store, "change", lambda: (first.rollback(), q.take()))
    assert q.commit_all() == 1
    assert [d.data for d in q.in_progress()] == [1]


def test_commit_all_spares_a_message_that_is_on_its_way_to_a_client(app, q, monkeypatch):
    q.push(1)
    committed = []
    before_next(monkeypatch, app.store, "change", lambda: committed.append(q.commit_all()))
    assert (q.take().data, committed) == (1, [0])


def test_clients_never_share_a_message(make_app):
    make_app().queue("messages").push_many(range(150))
    queues = [make_app().queue("messages") for _ in range(3)] * 3
    with ThreadPoolExecutor(len(queues)) as pool:
        shares = list(pool.map(pop_all, queues))
    assert sorted(value for share in shares for value in share) == list(range(150))


@in_loop
async def test_async_calls_that_come_together_share_commits(app, q, monkeypatch):
    await q.apop()
    calls = calls_of(monkeypatch, app.store, "add", "consume")
    await asyncio.gather(*(q.apush(n) for n in range(100)))
    assert await asyncio.gather(*(q.apop() for _ in range(100))) == list(range(100))
    assert calls == ["add", "consume"]


def test_popping_prunes_finished_messages(app):
    q = app.queue("brief", keep_completed=Keep(count=2))
    q.push_many(range(10))
    pop_all(q)
    advance(app, 400)
    q.pop()
    assert nonzero(q.counts()) == {"completed": 2}

    q = app.queue("none", keep_completed=Keep.NOTHING)
    q.push_many(range(2))
    q.pop(), q.take().commit()
    assert nonzero(q.counts()) == {}


def test_popping_leaves_the_history_of_jobs_to_their_workers(make_app):
    owner, client = make_app(keep_completed=Keep(days=365)), make_app()
    job = echo_task(owner, queue="mixed").enqueue(1)
    drain(owner)
    advance(client, 40 * 86_400)
    client.queue("mixed").pop()
    assert job.refresh().status == "completed"


@only_on("sqlite")
def test_a_push_joins_the_callers_transaction(q, tmp_path):
    q.length()
    with closing(sqlite3.connect(tmp_path / "stoker.db")) as connection:
        q.push("undone", connection=connection)
        connection.rollback()
        q.push("kept", connection=connection)
        connection.commit()
    assert pop_all(q) == ["kept"]


@only_on("sqlite")
def test_a_damaged_message_fails_and_holds_up_no_other(q, tmp_path):
    damaged, _ = q.push_many([1, 2])
    with closing(sqlite3.connect(tmp_path / "stoker.db")) as connection, connection:
        connection.execute("UPDATE stoker_jobs SET payload = '{' WHERE id = ?", [damaged.id])
    assert q.pop() == 2
    assert (damaged.refresh().status, damaged.raw_arguments) == ("failed", b"{")


@pytest.mark.parametrize("role", ["pusher", "taker", "worker"])
def test_a_client_keeps_messages_as_long_as_another_has_declared(make_app, role):
    owner, client = make_app(), make_app()
    declared, q = owner.queue("kept", keep_failed=Keep(days=365)), client.queue("kept")
    (declared if role == "pusher" else q).push_many([1, 2], attempts=1)
    (declared if role == "taker" else q).take().fail("why")
    q.pop()
    if role == "worker":
        with owner.worker():
            wait_for(lambda: owner.store.read(["keep:kept"]))
    for days, left in [(40, {"failed": 1}), (330, {})]:
        advance(client, days * 86_400)
        q.pop(), q.pop(), q.pop()
        assert nonzero(q.counts()) == left


def test_leases_that_keep_running_out_blame_no_worker(app, q):
    message = q.push(1)
    while q.take(lease=60):
        advance(app, 61)
    assert message.refresh().errors[-1].message == "Its lease ran out, and that makes 10 lost deliveries."
