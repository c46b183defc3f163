"""Taking a message, and every way for that to end."""

import asyncio
import random

import pytest

from stoker import Backoff, Fatal, LeaseLost, StoreUnavailable
from stoker.testing import drain
from tests.api.tools import echo_task, in_loop, nonzero

from .tools import advance, before_next, calls_of, lease_reminders, pop_all, pop_in_two_steps


def assert_lost(q, delivery):
    before = q.counts()
    by_key = [lambda call=call: call(delivery.key) for call in (q.commit, q.rollback, q.fail, q.extend)]
    for call in (delivery.commit, delivery.rollback, delivery.fail, delivery.extend, *by_key):
        with pytest.raises(LeaseLost):
            call()
    assert q.counts() == before


def test_a_key_works_once_and_from_any_client(app, q, make_app):
    message = q.push({"n": 1})
    delivery = q.take()
    assert (delivery.data, delivery.id, delivery.attempt) == ({"n": 1}, message.id, 1)
    assert (q.length(), q.pop(), nonzero(q.counts())) == (0, None, {"active": 1})
    make_app().queue("messages").commit(delivery.key)
    assert (message.refresh().status, lease_reminders(app)) == ("completed", [])
    assert_lost(q, delivery)


def test_a_key_that_was_not_given_out_opens_nothing(app, q):
    q.push(1)
    delivery = q.take()
    for key in ("", "é" * 58, delivery.id, delivery.id + "0" * 32, delivery.id + "é" * 32, delivery.key + "0"):
        with pytest.raises(LeaseLost):
            q.commit(key)
    with pytest.raises(LeaseLost):
        app.queue("other").commit(delivery.key)
    assert delivery.key[-32:] not in str(delivery.job.refresh().as_dict())
    delivery.commit()


def test_rollbacks_restore_the_order_and_spend_nothing(q):
    q.push_many(range(6), attempts=1)
    held = [q.take() for _ in range(4)]
    for delivery in random.Random(1).sample(held, 4):
        delivery.rollback()
    again = q.take()
    assert (again.data, again.attempt) == (0, 1)
    assert_lost(q, held[0])
    again.rollback()
    assert pop_all(q) == list(range(6))


def test_failing_backs_off_and_ends_among_the_dead(app):
    q = app.queue("messages", backoff=Backoff.fixed(30))
    events = []
    for event in ("retrying", "failed", "completed"):
        q.on(event)(lambda job, event=event: events.append(event))
    message = q.push("x", attempts=2)
    q.take().fail("first")
    assert (q.take(), message.refresh().status) == (None, "delayed")
    advance(app, 31)
    q.fail(q.take().key, "second")
    assert (message.refresh().status, [e.message for e in message.errors]) == ("failed", ["first", "second"])
    assert (q.retry_failed(kind="message"), q.pop()) == (1, "x")
    assert events == ["retrying", "failed", "completed"]


def test_with_commits_fails_or_rolls_back(q):
    done, broken, fatal, settled, interrupted = q.push_many(range(5))
    with q.take():
        pass
    with pytest.raises(OSError, match="no route"), q.take():
        raise OSError("no route")
    with pytest.raises(Fatal), q.take():
        raise Fatal
    with q.take() as delivery:
        delivery.fail(Fatal("by hand"))
    with pytest.raises(KeyboardInterrupt), q.take():
        raise KeyboardInterrupt
    assert [job.refresh().status for job in (done, fatal, settled)] == ["completed", "failed", "failed"]
    assert [error.type for error in broken.refresh().errors] == ["OSError"]
    assert (interrupted.refresh().status, interrupted.errors) == ("waiting", [])


def test_with_reports_a_lost_lease_but_hides_no_other_error(app, q):
    def outlast(error=None):
        with q.take(lease=60):
            advance(app, 61)
            if error:
                raise error

    q.push(1)
    with pytest.raises(LeaseLost):
        outlast()
    with pytest.raises(KeyError):
        outlast(KeyError())


def test_a_lease_runs_out_unless_it_is_extended(app, q):
    q.push_many(["short", "extended", "for ever", "last"], attempts=1)
    short, extended, for_ever = q.take(lease=60), q.take(lease=60), q.take(lease=None)
    advance(app, 40)
    extended.extend()
    advance(app, 40)
    assert_lost(q, short)
    assert [d.data for d in q.in_progress()] == ["extended", "for ever"]
    assert pop_all(q) == ["short", "last"]
    advance(app, 10**8)
    assert (q.length(), for_ever.expires_at, lease_reminders(app)) == (1, None, [])
    for_ever.commit()


def test_another_client_reclaims_a_lease(q, make_app):
    q.push(1)
    first = q.take(lease=60)
    other = make_app()
    advance(other, 61)
    second = other.queue("messages").take()
    assert (second.id, second.key == first.key) == (first.id, False)
    assert_lost(q, first)


def test_a_message_that_outlasts_ten_leases_fails(app, q):
    message = q.push(1)
    for _ in range(10):
        assert q.take(lease=60).data == 1
        advance(app, 61)
    assert (q.take(), message.refresh().status) == (None, "failed")
    assert "lease ran out" in message.errors[0].message


@pytest.mark.parametrize("call", ["pop", "take"])
def test_a_claim_that_was_never_confirmed_comes_back(app, q, make_app, monkeypatch, call):
    def cut_off():
        raise StoreUnavailable("cut off")

    q.push_many(["held", "forsaken", "next"])
    held = q.take(lease=None)
    pop_in_two_steps(monkeypatch, app.store)
    before_next(monkeypatch, app.store, "change", cut_off)
    with pytest.raises(StoreUnavailable):
        getattr(q, call)()
    other = make_app()
    advance(other, 11)
    assert pop_all(other.queue("messages")) == ["forsaken", "next"]
    held.commit()
    for _ in range(2):
        advance(other, 700)
        other.queue("messages").length()
    assert app.store.scan("lease:") == {}


def test_a_claim_that_was_taken_back_too_soon_is_made_again(app, q, monkeypatch):
    q.push(1)
    before_next(monkeypatch, app.store, "change", q.rollback_all)
    assert (q.take().data, q.take()) == (1, None)


@in_loop
async def test_taking_reads_none_of_what_is_held_and_reclaims_in_bounded_steps(app, q, monkeypatch):
    q.push_many(range(700))
    await asyncio.gather(*(q.atake(lease=600) for _ in range(700)))
    reads = calls_of(monkeypatch, app.store, "held", "find", "get", "scan")
    advance(app, 60)
    assert (q.take(), reads) == (None, [])
    advance(app, 600)
    assert q.take() is not None
    assert q.counts()["waiting"] == 499
    assert q.length() == 699


@in_loop
async def test_of_two_commits_with_one_key_one_succeeds(q):
    await q.apush(1)
    async with await q.atake() as delivery:
        await delivery.aextend(None)
        await delivery.arollback()
    key = (await q.atake()).key
    first, second = await asyncio.gather(q.acommit(key), q.acommit(key), return_exceptions=True)
    assert (first, type(second)) == (None, LeaseLost)


def test_a_job_may_come_to_wait_for_a_held_message(app, q):
    echo = echo_task(app)
    taken, popped = q.push_many([1, 2])
    delivery = q.take()
    job = echo.using(after=[taken, popped]).enqueue("done")
    delivery.extend()
    delivery.commit()
    assert drain(app) == 0
    assert (q.pop(), drain(app), job.result(timeout=0)) == (2, 1, "done")


def test_a_held_message_can_be_cancelled_or_deleted(q):
    cancelled, deleted = q.push_many([1, 2])
    first, second = q.take(), q.take()
    cancelled.cancel(), deleted.delete()
    first.rollback()
    assert_lost(q, second)
    assert (cancelled.refresh().status, q.pop()) == ("cancelled", None)


def test_a_claim_that_is_cancelled_on_its_way_is_not_delivered(app, q, monkeypatch):
    cancelled, _ = q.push_many([1, 2])
    before_next(monkeypatch, app.store, "change", cancelled.cancel)
    assert (q.take().data, cancelled.refresh().status) == (2, "cancelled")
