"""Steps apply whole or not at all; parked rows are released in order."""

from msgspec.structs import replace

from stoker.stores.rows import (
    BLOCKED,
    CANCELLED,
    COMPLETED,
    DELAYED,
    WAITING,
    Move,
    Release,
    Step,
    Want,
    Write,
)

from .tools import (
    HOUR,
    add,
    add_many,
    apply,
    claim,
    counts,
    drop,
    find,
    ids,
    move,
    new_row,
    new_token,
    reread,
    without_seq,
    write,
)


def park(store, tag="tag", **fields):
    return add(store, status=BLOCKED, parked_on=tag, **fields)


def release(store, count, tag="tag"):
    token = new_token()
    assert store.change([Step(releases=[Release(tag, count, token)])]) == [True]
    return token


def test_a_step_applies_whole_or_not_at_all(store):
    moved, dropped, last = add_many(store, 3)
    parked = park(store)
    write(store, "kept", b"old")
    write(store, "deleted", b"old")
    step = Step(
        expect={"kept": b"old", "new": None},
        writes=[Write("kept", b"new"), Write("new", b"new"), Write("deleted", None)],
        moves=[move(store, moved, COMPLETED), drop(dropped), move(store, last, CANCELLED)],
        adds=[new_row()],
        releases=[Release("tag", 1, 5)],
    )
    spoiled = [
        replace(step, expect={"kept": b"other", "new": None}),
        replace(step, expect={"kept": b"old", "deleted": None}),
        replace(step, moves=[*step.moves[:2], drop(replace(last, token=1))]),
        replace(step, moves=[*step.moves, drop(new_row())]),
    ]
    for each in spoiled:
        assert store.change([each]) == [False]
        assert find(store) == [moved, dropped, last, parked]
        assert store.scan("") == {"kept": b"old", "deleted": b"old"}

    assert store.change([step]) == [True]
    released = replace(parked, status=WAITING, parked_on="", token=5)
    assert without_seq(find(store)) == without_seq([step.moves[0].new, step.moves[2].new, released, *step.adds])
    assert store.scan("") == {"kept": b"new", "new": b"new"}


def test_an_expectation_holds_only_for_the_exact_value(store):
    write(store, "full", b"a\0b")
    write(store, "empty", b"")
    write(store, "expired", b"a\0b", store.clock.now() + HOUR)
    store.clock.advanced += HOUR
    values = [b"a\0b", b"a\0c", b"A\0B", b"a", b"", None]
    for key, actual in {"full": b"a\0b", "empty": b"", "expired": None, "absent": None}.items():
        answers = store.change([Step(expect={key: value}) for value in values])
        assert answers == [value == actual for value in values], key
    assert store.scan("").keys() == {"full", "empty"}


def test_the_steps_of_a_call_succeed_or_fail_one_by_one(store):
    rows = add_many(store, 600)
    good = [number % 3 == 0 for number in range(len(rows))]
    steps = [
        Step(
            expect={f"guard:{number}": b"wrong" if number % 3 == 1 else None},
            writes=[Write(f"done:{row.id}", b"")],
            moves=[drop(replace(row, token=1) if number % 3 == 2 else row)],
            adds=[new_row(queue="next")],
        )
        for number, row in enumerate(rows)
    ]
    assert store.change([Step(), *steps]) == [True, *good]
    assert store.scan("").keys() == {f"done:{row.id}" for row in rows[::3]}
    assert reread(store, rows) == [row for row, gone in zip(rows, good, strict=True) if not gone]
    assert ids(claim(store, "next", limit=1000)) == [step.adds[0].id for step in steps[::3]]


def test_rows_added_by_a_step_join_the_queue_like_any_others(store):
    last = new_row()
    added = [new_row(), new_row(status=DELAYED, run_at=store.clock.now() + HOUR), new_row(status=BLOCKED)]
    first = add(store)
    store.change([Step(adds=added)])
    store.add([last])
    assert without_seq(reread(store, added)) == added
    store.clock.advanced += HOUR
    assert ids(claim(store)) == ids([first, *added[:2], last])


def test_a_release_takes_the_first_rows_in_order_of_place_across_queues(store):
    late = new_row(status=BLOCKED, parked_on="tag")
    second, third = park(store, queue="z"), park(store, queue="a", lane="aside")
    lowest = park(store, priority=-(2**31))
    store.add([late])
    first = park(store, priority=2**31 - 1)
    elsewhere = park(store, "tag2")
    rows = reread(store, [first, second, third, late, lowest])
    release(store, 0)
    for index in range(len(rows)):
        assert reread(store, rows[index:]) == rows[index:]
        token = release(store, 1)
        assert reread(store, [rows[index]]) == [replace(rows[index], status=WAITING, parked_on="", token=token)]
    release(store, 10)
    assert reread(store, [elsewhere]) == [elsewhere]
    assert ids(claim(store, "q", "z", Want("a", "aside"))) == ids([first, late, lowest, second, third])


def test_a_released_row_is_delayed_if_its_time_is_still_to_come(store):
    now = store.clock.now()
    future, past = park(store, run_at=now + 3 * HOUR), park(store, run_at=now + HOUR)
    store.clock.advanced += 2 * HOUR
    token = release(store, 2)
    assert reread(store, [future, past]) == [
        replace(future, status=DELAYED, parked_on="", token=token),
        replace(past, status=WAITING, parked_on="", token=token),
    ]
    assert ids(claim(store)) == [past.id]
    store.clock.advanced += HOUR
    assert ids(claim(store)) == [future.id]


def test_a_release_sees_what_its_own_step_did(store):
    claimed, cancelled = add(store), park(store)
    [claimed] = claim(store)
    added, left = new_row(status=BLOCKED, parked_on="tag"), new_row(status=BLOCKED, parked_on="tag")
    moves = [move(store, claimed, BLOCKED), move(store, cancelled, CANCELLED)]
    store.change([Step(moves=moves, adds=[added, left], releases=[Release("tag", 2, new_token())])])
    statuses = [row.status for row in reread(store, [claimed, cancelled, added, left])]
    assert statuses == [WAITING, CANCELLED, WAITING, BLOCKED]


def test_a_row_parked_again_follows_its_new_tag(store):
    row = park(store)
    apply(store, move(store, row, BLOCKED, parked_on="other"))
    release(store, 1)
    assert claim(store) == []
    release(store, 1, "other")
    assert ids(claim(store)) == [row.id]


def test_a_release_makes_an_earlier_reading_stale(store):
    row = park(store)
    release(store, 1)
    assert store.exchange([Move(row, row)]).stale == [row.id]


def test_a_release_is_not_remembered_for_rows_parked_later(store):
    release(store, 5)
    row = park(store)
    assert reread(store, [row]) == [row]


def test_large_releases_on_several_tags(store):
    add_many(store, 1500, status=BLOCKED, parked_on="a")
    add_many(store, 3, status=BLOCKED, parked_on="b")
    store.change([Step(releases=[Release("a", 1400, 1), Release("b", 2**31 - 1, 2)])])
    assert counts(store) == {WAITING: 1403, BLOCKED: 100}
