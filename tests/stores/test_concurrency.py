"""Threads and processes that use one store at once."""

import multiprocessing
import secrets
import threading
import time
from functools import partial

import pytest

from stoker.stores.rows import (
    ACTIVE,
    BLOCKED,
    CANCELLED,
    COMPLETED,
    DELAYED,
    WAITING,
    Release,
    Step,
    Want,
    Write,
)
from tests.support.places import wait_for

from .tools import (
    MAIN_KINDS,
    SHARED_KINDS,
    add,
    add_many,
    claim,
    claim_of,
    counts,
    drop,
    find,
    ids,
    move,
    new_row,
    new_token,
    reread,
    together,
    write,
)

shared = pytest.mark.parametrize("place", SHARED_KINDS, indirect=True)
# Users' servers fork with threads running, whatever Python warns of.
pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
forking = multiprocessing.get_context("fork")


def test_a_claim_under_way_takes_no_row_that_came_after_its_lane_was_held_back(store):
    done, taken, claims = threading.Event(), [], []

    def keep_claiming():
        while not done.is_set():
            taken.extend(claim(store, Want("q", unless="paused")))
            claims.append(None)

    def pause_and_add():
        try:
            for _ in range(40):
                write(store, "paused", b"true")
                row, before = add(store), len(claims)
                wait_for(lambda before=before: len(claims) > before)
                store.exchange([drop(row)])
                write(store, "paused", None)
        finally:
            done.set()

    together(keep_claiming, pause_and_add)

    assert taken == []


def test_claimers_never_share_a_row(store):
    rows = add_many(store, 300) + add_many(store, 300, status=DELAYED, run_at=1)

    def drain(worker):
        taken, batch = [], []
        while True:
            exchanged = store.exchange([move(store, row, COMPLETED) for row in batch], claim_of(worker=worker, limit=7))
            assert exchanged.stale == []
            if not (batch := exchanged.claimed):
                return taken
            taken += ids(batch)

    shares = together(*[partial(drain, f"w{number}") for number in range(6)])
    assert sorted(id for share in shares for id in share) == ids(rows)
    assert counts(store) == {COMPLETED: len(rows)}


def test_one_of_several_racing_moves_wins(store):
    def by_exchange(moves):
        stale = store.exchange(moves).stale
        return [each.new for each in moves if each.old.id not in stale]

    def by_change(moves):
        applied = store.change([Step(moves=[each]) for each in moves])
        return [each.new for each, done in zip(moves, applied, strict=True) if done]

    for _ in range(8):
        rows = add_many(store, 20)
        # In opposite orders, which is what deadlocks a store that locks rows as they come.
        racers = [
            partial(send, [move(store, row, CANCELLED) for row in rows[::direction]])
            for send in (by_exchange, by_change)
            for direction in (1, -1)
        ]
        winners = [row for won in together(*racers, partial(claim, store)) for row in won]
        assert sorted(winners, key=lambda row: row.id) == reread(store, rows)


def test_compare_and_set_loses_no_update(store):
    def count_up(keys):
        for _ in range(15):
            while True:
                seen = store.read(keys)
                writes = [Write(key, b"%d" % (int(seen.get(key, 0)) + 1)) for key in keys]
                if store.change([Step({key: seen.get(key) for key in keys}, writes)]) == [True]:
                    break

    together(*[partial(count_up, keys) for keys in (["a"], ["b"], ["a", "b"], ["b", "a"])])
    assert store.read(["a", "b"]) == {"a": b"45", "b": b"45"}


def test_one_of_several_creators_of_a_record_wins(store):
    for number in range(12):
        key = f"unique:{number}"
        if number % 2:
            write(store, key, b"expired", expires_at=1)
        rows = [new_row() for _ in range(4)]
        steps = [Step({key: None}, [Write(key, row.id.encode())], adds=[row]) for row in rows]
        answers = together(*[partial(store.change, [step]) for step in steps])
        assert answers.count([True]) == 1
        winner = rows[answers.index([True])]
        assert ids(reread(store, rows)) == [winner.id]
        assert store.read([key]) == {key: winner.id.encode()}


def test_an_expectation_guards_a_record_that_its_step_does_not_write(store):
    for number in range(20):
        a, b = f"a{number}", f"b{number}"
        steps = [Step({a: None}, [Write(b, b"")]), Step({b: None}, [Write(a, b"")])]
        assert sorted(together(*[partial(store.change, [step]) for step in steps])) == [[False], [True]]


def test_a_park_racing_a_release_strands_no_row(store):
    for number in range(25):
        key = f"slot:{number}"
        write(store, key, b"held")
        add(store, queue=key)
        [row] = claim(store, key)
        park = Step({key: b"held"}, moves=[move(store, row, BLOCKED, parked_on=key)])
        free = Step({key: b"held"}, [Write(key, None)], releases=[Release(key, 1, new_token())])
        [parked], [freed] = together(partial(store.change, [park]), partial(store.change, [free]))
        assert freed
        assert reread(store, [row])[0].status == (WAITING if parked else ACTIVE)


def test_racing_releases_each_free_their_own_rows(store):
    add_many(store, 100, status=BLOCKED, parked_on="tag")

    def release():
        for _ in range(10):
            store.change([Step(releases=[Release("tag", 2, new_token())])])

    together(*[release] * 4)
    assert counts(store) == {WAITING: 80, BLOCKED: 20}


def test_a_release_passes_over_a_row_that_is_dropped_meanwhile(store):
    for number in range(20):
        tag = f"tag{number}"
        rows = add_many(store, 2, status=BLOCKED, parked_on=tag)
        release = Step(releases=[Release(tag, 1, new_token())])
        together(partial(store.exchange, [drop(rows[0])]), partial(store.change, [release]))
        assert [row.status for row in reread(store, rows)] in ([WAITING], [WAITING, BLOCKED])


def test_a_row_is_always_found_while_it_moves(store, place):
    rows = add_many(store, 20)
    done = threading.Event()

    def shuttle():
        try:
            current = rows
            for status in [COMPLETED, WAITING] * 20:
                moves = [move(store, row, status) for row in current]
                assert store.exchange(moves).stale == []
                current = [each.new for each in moves]
        finally:
            done.set()

    def look():
        for _ in range(200):
            if done.is_set():
                return
            statuses = [row.status for row in reread(store, rows)]
            assert len(statuses) == 20
            if place.kind != "mongo_standalone":  # where each move of an exchange is atomic by itself
                assert statuses in ([WAITING] * 20, [COMPLETED] * 20)

    together(shuttle, look)


def test_more_threads_than_connections(connect):
    store = connect(pool_size=2)
    rows = together(*[partial(add, store)] * 12)
    assert ids(find(store)) == sorted(ids(rows))


@pytest.mark.parametrize("place", ["memory", *MAIN_KINDS], indirect=True)
def test_a_busy_thread_does_not_keep_the_only_connection_from_another(connect):
    store = connect(pool_size=1)
    rows = add_many(store, 20)
    busy, done = threading.Event(), threading.Event()

    def read_until_done():
        deadline = time.monotonic() + 3
        while not done.is_set() and time.monotonic() < deadline:
            reread(store, rows)
            busy.set()
        return done.is_set()

    def add_some():
        busy.wait(10)
        for _ in range(10):
            add(store)
        done.set()

    assert together(read_until_done, add_some)[0], "the writer was starved"


def run_forked(count, work, meanwhile=lambda: None):
    barrier = forking.Barrier(count + 1)

    def child():
        barrier.wait(30)
        work()

    children = [forking.Process(target=child) for _ in range(count)]
    for each in children:
        each.start()
    try:
        barrier.wait(30)
        meanwhile()
        for each in children:
            each.join(30)
        assert [each.exitcode for each in children] == [0] * count
    finally:
        for each in children:
            each.kill()
            each.join()


def add_and_check(store):
    row = new_row(id=secrets.token_hex(13))  # forks would all count up to the same ids
    store.add([row])
    assert store.get([row.id]).keys() == {row.id}


@shared
def test_ten_processes_set_up_one_store_at_once(store):
    run_forked(10, partial(add_and_check, store))
    assert counts(store) == {WAITING: 10}


@shared
def test_a_store_is_used_on_both_sides_of_a_fork(store):
    def work():
        for _ in range(20):
            add_and_check(store)

    def work_and_close():
        work()
        store.close()

    work()
    run_forked(4, work_and_close, meanwhile=work)
    work()
    assert counts(store) == {WAITING: 7 * 20}
