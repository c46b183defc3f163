"""Deleting old history."""

from stoker.stores.rows import COMPLETED, FAILED, FINISHED, MESSAGE_LANE

from .tools import HOUR, STATUSES, add_in_status, add_many, apply, counts, find, move

LONG_AGO = 1_700_000_000_000_000
EVER = 2 * LONG_AGO


def finish_at(store, times, status=COMPLETED, **fields):
    rows = add_many(store, len(times), **fields)
    pairs = zip(rows, times, strict=True)
    return apply(store, *[move(store, row, status, finished_at=LONG_AGO + time) for row, time in pairs])


def times_left(store):
    return sorted(row.finished_at - LONG_AGO for row in find(store))


def test_only_rows_finished_strictly_before_the_time_go(store):
    finish_at(store, [3, 1, 4, 2])
    assert store.trim("q", COMPLETED, LONG_AGO + 3, 0, 100) == 2
    assert times_left(store) == [3, 4]
    assert counts(store) == {COMPLETED: 2}


def test_the_oldest_go_first_up_to_the_limit(store):
    finish_at(store, [5, 3, 1, 4, 2])
    assert store.trim("q", COMPLETED, EVER, 0, 0) == 0
    assert store.trim("q", COMPLETED, EVER, 0, 2) == 2
    assert times_left(store) == [3, 4, 5]


def test_the_newest_are_kept_however_old(store):
    finish_at(store, [5, 3, 1, 4, 2])
    assert store.trim("q", COMPLETED, EVER, 6, 100) == store.trim("q", COMPLETED, EVER, 5, 100) == 0
    assert store.trim("q", COMPLETED, EVER, 2, 100) == 3
    assert times_left(store) == [4, 5]


def test_rows_too_young_to_go_count_among_those_kept(store):
    finish_at(store, [1, 2, 3, 4, 5])
    assert store.trim("q", COMPLETED, LONG_AGO + 4, 3, 100) == 2
    assert times_left(store) == [3, 4, 5]


def test_exactly_keep_rows_stay_when_all_finished_together(store):
    finish_at(store, [1] * 1500)
    assert store.trim("q", COMPLETED, EVER, 3, 10_000) == 1497
    assert times_left(store) == [1, 1, 1]


def test_keep_is_counted_per_queue_and_status_over_all_lanes(store):
    finish_at(store, [1, 3])
    finish_at(store, [2, 4], lane=MESSAGE_LANE)
    finish_at(store, [5], FAILED)
    finish_at(store, [6], queue="other")
    assert store.trim("q", COMPLETED, EVER, 1, 100) == 3
    assert times_left(store) == [4, 5, 6]


def test_other_queues_and_statuses_are_left_alone(store):
    rows = [add_in_status(store, status, queue=queue) for queue in "qr" for status in reversed(STATUSES)]
    for status in FINISHED:
        assert store.trim("q", status, store.clock.now() + HOUR, 0, 100) == 1
        rows = [row for row in rows if (row.queue, row.status) != ("q", status)]
        assert find(store) == rows
    assert store.trim("unknown", COMPLETED, EVER, 0, 100) == 0
