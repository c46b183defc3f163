"""On Redis, rows that are added together share the members of an index. That must never show."""

import random

import pytest

from stoker.stores.rows import ACTIVE, CANCELLED, DELAYED, WAITING, Filter, Order, Step

from .tools import add_many, apply, claim, counts, drop, find, ids, move, new_row, reread

pytestmark = pytest.mark.parametrize("place", ["redis"], indirect=True)

BY_PLACE = Order("place")


@pytest.fixture
def raw(redis_server):
    with redis_server.client() as client:
        yield client


@pytest.mark.parametrize("seed", range(3))
def test_order_holds_through_claims_and_moves(store, place, raw, seed):
    pick, waiting, aside = random.Random(seed), [], []
    for _ in range(15):
        size = pick.choice([1, 31, 32, 33, 64, 150])
        waiting += add_many(store, size, priority=pick.choice([0, 0, 1, -(2**31)]))
        waiting.sort(key=BY_PLACE.position)

        limit = pick.choice([1, 5, 32, 70])
        claimed = claim(store, limit=limit)
        assert ids(claimed) == ids(waiting[:limit])
        assert claimed == reread(store, claimed)
        chosen = pick.sample(waiting[limit:], len(waiting[limit:]) // 15)
        waiting = [row for row in waiting[limit:] if row not in chosen]
        cancelled = apply(store, *[move(store, row, CANCELLED) for row in chosen])
        assert sorted(store.exchange([drop(row) for row in chosen]).stale) == sorted(ids(chosen))
        waiting += apply(store, *[move(store, row, WAITING) for row in aside[::2]])
        aside = aside[1::2] + claimed + cancelled

        for order in (BY_PLACE, Order("place", descending=True), Order()):
            expected = sorted(waiting, key=order.position, reverse=order.descending)
            where, first = Filter(statuses=[WAITING]), pick.choice([1, 7, 100])
            assert find(store, where, order, first=first) == expected
            for at in pick.sample(range(len(expected)), min(len(expected), 2)):
                assert find(store, where, order, after=order.position(expected[at]), first=first) == expected[at + 1 :]

    apply(store, *map(drop, find(store)))
    assert counts(store) == {}
    lasting = [key for key in raw.keys(f"{{{place.namespace}}}:*") if raw.ttl(key) == -1]
    assert {key.partition(b":")[2] for key in lasting} == {b"format", b"seq"}


def test_a_claim_stops_at_its_bytes_in_the_middle_of_a_run(store):
    rows = add_many(store, 100, payload=bytes(1000))
    first = claim(store, max_bytes=5000)
    assert 1 <= len(first) <= 6
    assert ids(first + claim(store)) == ids(rows)


def test_a_row_of_the_same_call_takes_its_place_among_the_others(store):
    rows = [new_row(status=DELAYED, run_at=1) if number == 10 else new_row() for number in range(100)]
    store.add(rows)
    assert ids(claim(store)) == ids(rows)


def test_a_step_that_does_not_apply_leaves_its_rows_out(store):
    rows = [new_row() for _ in range(120)]
    steps = [Step(adds=rows[:40]), Step({"key": b"absent"}, adds=rows[40:80]), Step(adds=rows[80:])]
    assert store.change(steps) == [True, False, True]
    assert ids(claim(store)) == ids(rows[:40] + rows[80:])


def test_a_damaged_body_in_a_run_is_still_claimed(store, place, raw):
    rows = add_many(store, 40)
    raw.hset(f"{{{place.namespace}}}:bodies", rows[3].id, b"\xc1junk")
    claimed = claim(store)
    assert [row.id for row in claimed if not row.name] == [rows[3].id]
    assert claimed == find(store, Filter(statuses=[ACTIVE]))


@pytest.mark.parametrize("count", [1, 40])
def test_a_repeat_whose_receipt_was_evicted_leaves_its_rows_as_they_are(store, place, raw, monkeypatch, count):
    from stoker.stores.redis.link import Link

    store.open()
    run, rows, claimed = Link.run, [new_row() for _ in range(count)], []

    def lose_the_reply(*args):
        run(*args)
        monkeypatch.undo()
        claimed.extend(claim(store, limit=5))
        assert raw.delete(*raw.keys(f"{{{place.namespace}}}:receipt:*"))
        raise ConnectionResetError

    monkeypatch.setattr(Link, "run", lose_the_reply)
    store.add(rows)
    assert ids(claimed + claim(store)) == ids(rows)
