"""Finding and tallying, checked against `Filter.matches` and `Order.position`."""

import random
from typing import get_args

import pytest

from stoker.stores.rows import (
    ACTIVE,
    BLOCKED,
    COMPLETED,
    DELAYED,
    FAILED,
    FINISHED,
    LIVE,
    MAIN_LANE,
    MESSAGE_LANE,
    WAITING,
    Filter,
    GroupField,
    Order,
    SortField,
    SumField,
    Want,
)

from .model import tallies_of
from .tools import (
    ALL,
    BY_ID,
    HOUR,
    STATUSES,
    add_many,
    apply,
    claim,
    drop,
    find,
    ids,
    move,
    new_row,
    reread,
)

ORDERS = [Order(field, descending) for field in get_args(SortField) for descending in (False, True)]


@pytest.fixture
def rows(store):
    """Rows of every status, by id, with many ties in every field."""
    choose = random.Random(1).choice
    queues, lanes = ["a", "b", "c"], [MAIN_LANE, MAIN_LANE, MESSAGE_LANE, "aside"]
    priorities = [-(2**31), -1, 0, 0, 9, 10, 2**31 - 1]
    added = [
        new_row(queue=choose(queues), lane=choose(lanes), name=choose("xyz"), priority=choose(priorities))
        for _ in range(70)
    ]
    store.add(added[35:])
    store.add(added[:35])
    claim(store, *[Want(queue, lane) for queue in queues for lane in dict.fromkeys(lanes)])
    now = store.clock.now()
    moves = []
    for number, row in enumerate(reread(store, added)):
        status = STATUSES[number % len(STATUSES)]
        times = {"started_at": choose([0, 999, now, now + 1])}
        if status == DELAYED:
            times["run_at"] = now + choose([HOUR, 3 * HOUR, 3 * HOUR + 1])
        if status in FINISHED:
            times["finished_at"] = choose([999, now, now + 1])
        moves.append(move(store, row, status, attempt=choose([0, 2, 10]), progress=choose([0, 50]), **times))
    apply(store, *moves)
    store.clock.advanced += 2 * HOUR  # some of the delayed rows come due
    return reread(store, added)


def filters_for(rows):
    low, high = rows[15].id, rows[50].id
    return [
        ALL,
        *[Filter(statuses=[status]) for status in STATUSES],
        Filter(statuses=LIVE),
        Filter(statuses=FINISHED),
        Filter(statuses=[DELAYED, FAILED, FAILED]),
        Filter(queues=["a"]),
        Filter(queues=["c", "unknown", "a", "a"]),
        Filter(queues=["unknown"]),
        Filter(names=["x", "z"]),
        Filter(messages=True),
        Filter(messages=False),
        Filter(id_from=low),
        Filter(id_below=high),
        Filter(id_from=low, id_below=high),
        Filter(id_from=high, id_below=low),
        Filter(id_from=low[:-1], id_below=high[:-1] + "g"),
        Filter(id_from=""),
        Filter(id_below=""),
        Filter(queues=[]),
        Filter(statuses=[]),
        Filter(names=[]),
        Filter(queues=["a"], statuses=[WAITING], messages=False),
        Filter(["a", "b"], [WAITING, ACTIVE, COMPLETED], ["x", "y"], False, low, high),
    ]


def in_order(rows, order, where=ALL):
    return sorted(filter(where.matches, rows), key=order.position, reverse=order.descending)


def test_every_filter(store, rows):
    for where in filters_for(rows):
        for order in (BY_ID, Order("id", descending=True), Order("place")):
            assert find(store, where, order) == in_order(rows, order, where), (where, order)


def test_every_order_in_small_batches(store, rows):
    # One queue and one status is the shape that a store is likely to serve from an index of its own.
    for where in (ALL, *[Filter(["a"], [status]) for status in (WAITING, DELAYED, BLOCKED, COMPLETED)]):
        for order in ORDERS:
            assert find(store, where, order, first=1) == in_order(rows, order, where), (where, order)


def test_every_order_resumes_after_a_position(store, rows):
    for where in (ALL, Filter(statuses=[WAITING]), Filter(["b"], [COMPLETED])):
        for order in ORDERS:
            expected = in_order(rows, order, where)
            for index in (0, len(expected) // 2, len(expected) - 1):
                rest = find(store, where, order, after=order.position(expected[index]))
                assert rest == expected[index + 1 :], (where, order, index)


def test_a_position_outlives_its_row(store, rows):
    gone = rows[30]
    apply(store, drop(gone))
    for order in ORDERS:
        expected = in_order(rows, order)
        assert find(store, ALL, order, after=order.position(gone)) == expected[expected.index(gone) + 1 :]


def test_batches_start_small_and_are_read_when_asked_for(store):
    rows = add_many(store, 1500)
    batches = store.find(ALL, BY_ID, first=10)
    found = list(next(batches))
    assert len(found) <= 100
    apply(store, drop(rows[-1]))
    found += [row for batch in batches for row in batch]
    assert ids(found) == ids(rows[:-1])


def test_a_rare_match_is_found_behind_many_other_rows(store):
    add_many(store, 1500)
    rare = add_many(store, 2, name="rare")
    assert find(store, Filter(names=["rare"]), first=1) == rare


@pytest.mark.parametrize(
    "order", [BY_ID, Order("place", descending=True), Order("finished_at")], ids=lambda order: order.field
)
def test_an_unchanged_row_comes_once_while_others_change(store, order):
    rows = add_many(store, 300)
    steady, restless = rows[::2], rows[1::2]
    found = []
    for batch in store.find(ALL, order, first=3):
        found += batch
        if restless:
            apply(store, drop(restless.pop(0)), drop(restless.pop()), move(store, restless.pop(), COMPLETED))
            add_many(store, 2, priority=1)
    assert [row for row in found if row in steady] == in_order(steady, order)


def tallies(store, where, by, sums=()):
    return sorted(store.tally(where, by, sums), key=lambda tally: tally.group)


def test_tallies_under_every_filter(store, rows):
    for where in filters_for(rows):
        for by in ([], ["status"], ["queue", "lane", "status"]):
            assert tallies(store, where, by) == tallies_of(rows, where, by), (where, by)


def test_tallies_by_every_field_with_every_sum(store, rows):
    fields, every_sum = get_args(GroupField), get_args(SumField)
    for by in ([], *[[field] for field in fields], ["status", "queue"], fields):
        for sums in ((), ["progress"], every_sum):
            found = tallies(store, ALL, by, sums)
            assert found == tallies_of(rows, ALL, by, sums), (by, sums)
            # Equality alone would let a Decimal or a float through.
            assert {type(number) for tally in found for number in (tally.count, *tally.sums)} == {int}


def test_an_emptied_group_is_not_tallied(store):
    apply(store, *map(drop, add_many(store, 2)))
    assert store.tally(ALL, []) == store.tally(ALL, ["queue"]) == store.tally(ALL, [], ["attempt"]) == []


def test_a_filter_can_name_one_lane(store):
    rows = {lane: add_many(store, 2, lane=lane) for lane in ("", "intake", "message", "task:intake")}
    for lane, wanted in rows.items():
        assert [row for batch in store.find(Filter(lane=lane), Order("place")) for row in batch] == wanted
        assert [tally.count for tally in store.tally(Filter(lane=lane), [])] == [2]
