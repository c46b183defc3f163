"""Which rows a claim takes, in what order, and what it does to them."""

from msgspec.structs import replace

from stoker.stores.rows import ACTIVE, BLOCKED, DELAYED, MESSAGE_LANE, WAITING, Claim, Want

from .tools import (
    HOUR,
    STATUSES,
    add,
    add_in_status,
    add_many,
    apply,
    claim,
    claim_of,
    ids,
    move,
    new_row,
    new_token,
    reread,
    write,
)


def test_a_claim_makes_the_row_active(store):
    row = add(store, options=b"opts", notes=b"notes", priority=3)
    store.clock.advanced += HOUR
    wanted = claim_of(worker="host:1")
    before = store.clock.now()
    [claimed] = store.exchange([], wanted).claimed
    assert before <= claimed.started_at <= store.clock.now()
    assert claimed == replace(
        row, status=ACTIVE, worker="host:1", token=wanted.token, attempt=1, started_at=claimed.started_at
    )
    assert reread(store, [row]) == [claimed]
    assert claim(store) == []


def test_a_later_claim_builds_on_the_last_move(store):
    add(store)
    [first] = claim(store)
    [back] = apply(store, move(store, first, WAITING, attempt=9, progress=40, notes=b"n", result=b"r"))
    [second] = claim(store, worker="other")
    assert second == replace(
        back, status=ACTIVE, worker="other", token=second.token, attempt=10, started_at=second.started_at
    )


def test_only_waiting_rows_are_claimed(store):
    rows = [add_in_status(store, status) for status in reversed(STATUSES)]
    assert ids(claim(store)) == [row.id for row in rows if row.status == WAITING]


def test_rows_are_claimed_in_order_of_arrival_not_of_id(store):
    late, early = [new_row() for _ in range(12)], [new_row() for _ in range(12)]
    store.add(early)
    store.add(late)
    rows = early + late
    assert ids(claim(store, limit=1)) == ids(rows[:1])
    assert ids(claim(store, limit=15)) == ids(rows[1:16])
    assert ids(claim(store)) == ids(rows[16:])


def test_higher_priorities_go_first_over_the_whole_range(store):
    priorities = [0, -(2**31), 2**31 - 2, 9, -1, 2**31 - 1, 10, 1 - 2**31, 1, -10, -9]
    rows = [add(store, priority=priority) for priority in priorities * 2]
    expected = sorted(rows, key=lambda row: -row.priority)
    claimed = claim(store, limit=5) + claim(store)
    assert [(row.priority, row.id) for row in claimed] == [(row.priority, row.id) for row in expected]


def test_a_row_that_is_handed_back_keeps_its_place(store):
    rows = add_many(store, 3) + add_many(store, 2)
    first, _, third = claim(store, limit=3)
    newer = add(store)
    apply(store, move(store, third, WAITING), move(store, first, WAITING))
    assert ids(claim(store)) == ids([first, third, *rows[3:], newer])


def test_an_exchange_moves_before_it_claims(store):
    first, second, third = add_many(store, 3)
    [held] = claim(store, limit=1)
    exchanged = store.exchange([move(store, held, WAITING), move(store, second, BLOCKED)], claim_of())
    assert [(row.id, row.attempt) for row in exchanged.claimed] == [(first.id, 2), (third.id, 1)]


def test_a_claim_for_nothing_takes_nothing(store):
    row = add(store)
    assert claim(store, limit=0) == []
    assert store.exchange([], Claim("w", new_token(), [], 10)).claimed == []
    assert store.exchange([]).claimed == []
    assert reread(store, [row]) == [row]


def test_lanes_and_queues_are_claimed_separately(store):
    wants = [Want("q"), Want("q", MESSAGE_LANE), Want("q", "aside"), Want("other"), Want("other", "aside")]
    rows = [add(store, queue=want.queue, lane=want.lane) for want in wants]
    assert claim(store, "unknown", Want("q", "unknown")) == []
    for want, row in zip(wants, rows, strict=True):
        assert ids(claim(store, want)) == [row.id]


def test_each_lane_is_emptied_in_turn_whatever_the_priorities(store):
    third = add_many(store, 2, queue="a", priority=9)
    second = add_many(store, 2, queue="b", lane="aside", priority=5)
    first = add_many(store, 2, queue="b")
    wants = ["empty", "b", Want("b", "aside"), "a"]
    assert ids(claim(store, *wants, limit=3)) == ids([*first, second[0]])
    assert ids(claim(store, *wants)) == ids([second[1], *third])


def test_a_move_can_change_the_lane(store):
    row = add(store)
    apply(store, move(store, row, WAITING, lane="aside"))
    assert claim(store) == []
    assert [(each.id, each.lane) for each in claim(store, Want("q", "aside"))] == [(row.id, "aside")]


def test_a_lane_is_skipped_while_its_unless_record_exists(store):
    paused = [add(store), add(store, status=DELAYED, run_at=1)]
    other = add(store, queue="other")
    wants = [Want("q", unless="paused:q"), Want("other", unless="paused:other")]
    write(store, "paused:q", b"")
    assert ids(claim(store, *wants)) == [other.id]
    write(store, "paused:q", None)
    assert ids(claim(store, *wants)) == ids(paused)


def test_an_expired_unless_record_holds_nothing_back(store):
    row = add(store)
    write(store, "paused", b"1", store.clock.now() + HOUR)
    assert claim(store, Want("q", unless="paused")) == []
    store.clock.advanced += HOUR
    assert ids(claim(store, Want("q", unless="paused"))) == [row.id]


def test_a_claim_stops_soon_after_max_bytes(store):
    rows = add_many(store, 100, payload=bytes(10_000))
    claimed = claim(store, max_bytes=45_000)
    assert 4 <= len(claimed) <= 25
    assert store.held("w").keys() == set(ids(claimed))
    rest = claim(store)
    assert ids(claimed + rest) == ids(rows)
    assert {row.attempt for row in rest} == {1}


def test_max_bytes_counts_across_lanes(store):
    queues = [f"q{number}" for number in range(40)]
    store.add([new_row(queue=queue, payload=bytes(10_000)) for queue in queues])
    assert 2 <= len(claim(store, *queues, max_bytes=25_000)) <= 20


def test_a_row_larger_than_max_bytes_is_still_taken(store):
    row = add(store, payload=bytes(10_000))
    assert ids(claim(store, max_bytes=1)) == [row.id]


def test_a_claim_over_many_lanes_is_filled_and_keeps_each_in_order(store):
    queues = [f"q{number}" for number in range(12)]
    added = {queue: add_many(store, 60 if queue == "q3" else 2, queue=queue) for queue in queues}
    taken = claim(store, *queues, limit=70)
    assert len(taken) == 70
    taken += claim(store, *queues, limit=70)
    assert {queue: ids(row for row in taken if row.queue == queue) for queue in queues} == {
        queue: ids(rows) for queue, rows in added.items()
    }
