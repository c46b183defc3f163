"""Rows go in and come back as they were given."""

import copy

import pytest

from stoker.stores.rows import BLOCKED, COMPLETED, DELAYED, MESSAGE_LANE, WAITING, Step

from .tools import (
    HOUR,
    MAIN_KINDS,
    add,
    add_many,
    apply,
    claim,
    claim_of,
    counts,
    drop,
    find,
    ids,
    move,
    new_id,
    new_row,
    reread,
    without_seq,
)


def test_rows_come_back_with_every_field(store):
    later = store.clock.now() + HOUR + 1
    rows = [
        new_row(),
        new_row(queue="other", name="a.b", payload=b"", priority=-7, options=b"opts", notes=b"notes"),
        new_row(lane=MESSAGE_LANE),
        new_row(status=DELAYED, run_at=later),
        new_row(status=BLOCKED, parked_on="key:1", run_at=later),
        new_row(status=BLOCKED),
    ]
    store.add(rows)
    assert without_seq(reread(store, rows)) == rows
    assert without_seq(find(store)) == rows


def test_get_gives_only_the_rows_that_exist(store):
    first, _, last = add_many(store, 3)
    assert store.get([last.id, new_id(), first.id, last.id]) == {first.id: first, last.id: last}


def test_empty_calls_do_nothing(store):
    store.add([])
    assert store.get([]) == {}
    assert store.read([]) == {}
    assert store.change([]) == []
    exchanged = store.exchange([])
    assert (exchanged.claimed, exchanged.stale) == ([], [])
    assert find(store) == []


def test_seq_grows_with_each_call_and_is_kept_for_life(store):
    first, second = add(store), add(store)
    assert first.seq < second.seq
    [claimed] = claim(store, limit=1)
    apply(store, move(store, claimed, COMPLETED))
    [finished] = reread(store, [first])
    apply(store, move(store, finished, WAITING))
    [revived] = reread(store, [first])
    assert claimed.seq == finished.seq == revived.seq == first.seq


def test_given_rows_are_never_changed(store):
    added = [new_row(), new_row(status=DELAYED, run_at=1)]
    step = Step(adds=[new_row()])
    untouched = copy.deepcopy([added, step])
    store.add(added)
    store.change([step])
    moves = [move(store, row, WAITING) for row in reread(store, added)]
    untouched.append(copy.deepcopy(moves))
    assert len(store.exchange(moves, claim_of()).claimed) == 3
    assert [added, step, moves] == untouched


@pytest.mark.parametrize("place", MAIN_KINDS, indirect=True)
def test_a_batch_of_20_000(connect):
    store = connect(timeout=120)  # for a busy machine
    rows = [new_row() for _ in range(20_000)]
    store.add(rows)
    assert counts(store) == {WAITING: len(rows)}
    assert store.get(ids(rows)).keys() == set(ids(rows))
    claimed = claim(store, limit=len(rows))
    assert ids(claimed) == ids(rows)
    apply(store, *map(drop, claimed))
    assert counts(store) == {}


def test_rows_that_differ_only_in_their_payloads_keep_each_their_own(store):
    payloads = [b"", b"\x00", "é".encode(), b"\xff" * 70_000, b"", b"last"]
    rows = [new_row(payload=payload) for payload in payloads]
    store.add(rows)
    assert [(row.id, row.payload) for row in claim(store)] == [(row.id, row.payload) for row in rows]
