"""Delayed rows become waiting by the clock alone, and an empty claim says when to look again."""

from msgspec.structs import replace

from stoker.stores.clock import SECOND
from stoker.stores.rows import ACTIVE, BLOCKED, CANCELLED, DELAYED, WAITING, Filter, Want

from .tools import HOUR, add, add_many, apply, claim, claim_of, counts, drop, find, ids, move, reread, write


def delayed(store, delay, **fields):
    return add(store, status=DELAYED, run_at=store.clock.now() + delay, **fields)


def next_due(store, *wants):
    exchanged = store.exchange([], claim_of(*wants))
    assert exchanged.claimed == []
    return exchanged.next_due


def is_not_past(store, due):
    return due == 0 or due > store.clock.now()


def test_a_delayed_row_is_claimed_when_due_and_not_before(store):
    row = delayed(store, HOUR)
    store.clock.advanced += HOUR - 60 * SECOND
    assert claim(store) == []
    store.clock.advanced += 60 * SECOND
    assert [(each.id, each.run_at) for each in claim(store)] == [(row.id, row.run_at)]


def test_a_due_row_is_waiting_in_every_answer(store):
    soon, later = delayed(store, HOUR), delayed(store, 3 * HOUR)
    assert counts(store) == {DELAYED: 2}
    store.clock.advanced += 2 * HOUR
    due = replace(soon, status=WAITING)
    assert reread(store, [soon, later]) == [due, later]
    assert find(store) == [due, later]
    assert find(store, Filter(statuses=[WAITING])) == [due]
    assert find(store, Filter(statuses=[DELAYED])) == [later]
    assert counts(store) == {WAITING: 1, DELAYED: 1}
    assert counts(store, Filter(statuses=[WAITING])) == {WAITING: 1}
    assert counts(store, Filter(statuses=[DELAYED])) == {DELAYED: 1}


def test_due_rows_take_their_place_by_priority_and_arrival(store):
    first = delayed(store, 2 * HOUR)
    second = add(store)
    third = delayed(store, HOUR)
    urgent = delayed(store, 3 * HOUR, priority=1)
    store.clock.advanced += 3 * HOUR
    assert ids(claim(store, limit=1) + claim(store)) == ids([urgent, first, second, third])


def test_a_blocked_row_does_not_come_due(store):
    row = add(store, status=BLOCKED, parked_on="tag", run_at=store.clock.now() + HOUR)
    store.clock.advanced += 2 * HOUR
    assert next_due(store) == 0
    assert reread(store, [row]) == [row]


def test_coming_due_does_not_make_a_move_stale(store):
    # Each row is read on one side of its time, and moved before or after a claim has passed over it.
    rows = [delayed(store, HOUR) for _ in range(4)]
    urgent = add(store, priority=1)
    store.clock.advanced += HOUR
    seen_due = reread(store, rows)
    apply(store, move(store, rows[0], CANCELLED), move(store, seen_due[1], CANCELLED))
    assert ids(claim(store, limit=1)) == [urgent.id]
    apply(store, move(store, rows[2], CANCELLED), move(store, seen_due[3], CANCELLED))
    assert is_not_past(store, next_due(store))
    assert counts(store) == {ACTIVE: 1, CANCELLED: 4}


def test_a_postponed_row_waits_for_its_new_time(store):
    row = delayed(store, HOUR)
    [row] = apply(store, move(store, row, DELAYED, run_at=row.run_at + 2 * HOUR))
    store.clock.advanced += 2 * HOUR
    assert store.clock.now() < next_due(store) <= row.run_at
    store.clock.advanced += HOUR
    assert ids(claim(store)) == [row.id]


def test_next_due_is_no_later_than_any_wanted_row(store):
    assert next_due(store) == 0
    delayed(store, 3 * HOUR)
    sooner = delayed(store, 2 * HOUR)
    assert store.clock.now() < next_due(store) <= sooner.run_at
    soonest = delayed(store, HOUR, queue="other", lane="aside")
    assert store.clock.now() < next_due(store, "q", Want("other", "aside"), "empty") <= soonest.run_at


def test_next_due_counts_the_moves_of_the_same_exchange(store):
    add(store)
    retry = move(store, *claim(store), DELAYED)
    assert store.clock.now() < store.exchange([retry], claim_of()).next_due <= retry.new.run_at


def test_rows_that_cannot_be_claimed_do_not_put_next_due_in_the_past(store):
    # A worker would spin on such an answer.
    delayed(store, HOUR, queue="unwanted")
    delayed(store, HOUR, lane="unwanted")
    delayed(store, HOUR, queue="paused")
    apply(store, drop(delayed(store, HOUR)))
    write(store, "pause", b"")
    store.clock.advanced += 2 * HOUR
    assert is_not_past(store, next_due(store, "q", Want("paused", unless="pause")))


def test_a_crowd_coming_due_elsewhere_does_not_hide_a_due_row(store):
    add_many(store, 2500, queue="other", status=DELAYED, run_at=store.clock.now() + HOUR)
    row = delayed(store, 2 * HOUR)
    store.clock.advanced += 2 * HOUR
    for _ in range(50):
        exchanged = store.exchange([], claim_of())
        if exchanged.claimed or is_not_past(store, exchanged.next_due):
            break
    assert ids(exchanged.claimed) == [row.id]


def test_thousands_come_due_at_once(store):
    rows = add_many(store, 2500, status=DELAYED, run_at=store.clock.now() + HOUR)
    store.clock.advanced += HOUR
    assert counts(store) == {WAITING: len(rows)}
    claimed = []
    while batch := claim(store, limit=700):
        claimed += batch
    assert sorted(ids(claimed)) == ids(rows)
