"""Moves and their tokens. An exchange and a step must treat them alike."""

import itertools

import pytest
from msgspec.structs import replace

from stoker.stores.rows import (
    ACTIVE,
    BLOCKED,
    CANCELLED,
    COMPLETED,
    DELAYED,
    FAILED,
    FINISHED,
    WAITING,
    Filter,
    Move,
    Release,
    Step,
)

from .tools import (
    HOUR,
    STATUS_NAMES,
    STATUSES,
    add,
    add_in_status,
    add_many,
    claim,
    counts,
    drop,
    find,
    ids,
    move,
    new_row,
    new_token,
    reread,
)


@pytest.fixture(params=["exchange", "change"])
def send(request, store):
    """Send moves, and return the ids of those that were stale."""

    def by_change(*moves):
        applied = store.change([Step(moves=[each]) for each in moves])
        return [each.old.id for each, done in zip(moves, applied, strict=True) if not done]

    return by_change if request.param == "change" else lambda *moves: store.exchange(moves).stale


def test_every_status_leads_to_every_other(store, send):
    moves = []
    for old, new in itertools.product(STATUSES, STATUSES):
        if new != ACTIVE or old == ACTIVE:
            row = add_in_status(store, old, queue=f"{STATUS_NAMES[old]} to {STATUS_NAMES[new]}")
            changes = {"attempt": 7, "progress": 50, "started_at": 123, "result": b"r", "notes": b"n"}
            moves.append(move(store, row, new, **changes))
    assert send(*moves) == []
    rows = [each.new for each in moves]

    def having(status):
        return [row for row in rows if row.status == status]

    # Every way of reaching a row must agree: one that is left in an old index shows up here.
    assert reread(store, rows) == rows
    assert counts(store) == {status: len(having(status)) for status in STATUSES}
    for status in STATUSES:
        assert find(store, Filter(statuses=[status])) == having(status)
    assert store.held("w") == {row.id: row.token for row in having(ACTIVE)}
    queues = [row.queue for row in rows]
    assert ids(claim(store, *queues)) == ids(having(WAITING))
    store.clock.advanced += 2 * HOUR
    assert ids(claim(store, *queues)) == ids(having(DELAYED))
    store.change([Step(releases=[Release("tag", 100, new_token())])])
    assert ids(claim(store, *queues)) == ids(having(BLOCKED))
    now = store.clock.now()
    for status in FINISHED:
        trimmed = [queue for queue in queues if store.trim(queue, status, now, 0, 10)]
        assert trimmed == [row.queue for row in having(status)]


def test_a_drop_leaves_no_trace_in_any_status(store, send):
    rows = [add_in_status(store, status) for status in reversed(STATUSES)]
    assert send(*map(drop, rows)) == []
    store.clock.advanced += 2 * HOUR
    store.change([Step(releases=[Release("tag", 100, new_token())])])
    assert reread(store, rows) == find(store) == claim(store) == []
    assert counts(store) == store.held("w") == {}
    assert store.heartbeat("other", b"", 60) == []
    assert [store.trim("q", status, store.clock.now(), 0, 10) for status in FINISHED] == [0, 0, 0]


def test_a_move_can_clear_what_an_earlier_one_set(store, send):
    row = add(store)
    full = {"attempt": 2**31 - 1, "progress": 100, "started_at": 5, "run_at": 6, "lane": "aside"}
    failed = move(store, row, FAILED, result=b"r", notes=b"n", **full)
    assert send(failed) == []
    assert reread(store, [row]) == [failed.new]
    assert send(Move(failed.new, row)) == []
    assert reread(store, [row]) == [row]


def test_a_stale_move_changes_nothing_in_any_status(store, send):
    rows = [add_in_status(store, status) for status in reversed(STATUSES)]
    outdated = [replace(row, token=row.token + 1) for row in rows]
    assert sorted(send(*[move(store, row, CANCELLED) for row in outdated])) == ids(rows)
    assert sorted(send(*map(drop, outdated))) == ids(rows)
    assert find(store) == rows


def test_stale_moves_do_not_hold_back_the_others(store, send):
    add_many(store, 4)
    first, second, third, fourth = claim(store)
    send(move(store, second, WAITING), drop(fourth))
    [taken_over] = claim(store, worker="other")
    moves = [move(store, row, COMPLETED) for row in (first, second, third, fourth)]
    assert sorted(send(*moves)) == [second.id, fourth.id]
    assert find(store) == [moves[0].new, taken_over, moves[2].new]


def test_a_claim_makes_an_earlier_reading_stale(store, send):
    row = add(store)
    claimed = claim(store)
    assert send(move(store, row, CANCELLED)) == [row.id]
    assert reread(store, [row]) == claimed


def test_a_move_applies_only_once(store, send):
    add(store)
    completion = move(store, *claim(store), COMPLETED)
    assert send(completion) == []
    assert send(completion) == [completion.old.id]
    assert counts(store) == {COMPLETED: 1}


def test_a_move_never_creates_a_row(store, send):
    row = new_row()
    assert send(move(store, row, COMPLETED)) == send(move(store, row, WAITING)) == send(drop(row)) == [row.id]
    assert reread(store, [row]) == claim(store) == []


def test_a_move_that_keeps_the_token_leaves_earlier_readings_good(store, send):
    add(store)
    [row] = claim(store)
    halfway = replace(row, progress=50, notes=b"halfway")
    assert send(Move(row, halfway)) == []
    assert reread(store, [row]) == [halfway]
    completion = move(store, row, COMPLETED)
    assert send(completion) == []
    assert reread(store, [row]) == [completion.new]
