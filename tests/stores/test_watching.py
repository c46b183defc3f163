"""Hints. One may be lost or spurious, so each test waits for quiet and then repeats its cause."""

import time
from contextlib import closing

import pytest

from stoker.stores.rows import BLOCKED, DELAYED, WAITING, Release, Step
from tests.support.places import wait_for

from .tools import (
    HOUR,
    add,
    add_many,
    apply,
    assert_hints,
    claim,
    move,
    new_row,
    new_token,
    write,
)

# PgBouncer's transaction mode cannot carry LISTEN, and a standalone MongoDB has no change streams.
# Their workers rely on polling.
HINTING_KINDS = ["sqlite", "redis", "cluster", "postgres", "mysql", "mariadb", "mongo"]
hinting = pytest.mark.parametrize("place", ["memory", *HINTING_KINDS], indirect=True)


@pytest.fixture
def watch(store):
    store.open()
    with closing(store.watch(["other", "q"])) as watch:
        yield watch


@hinting
def test_new_rows_give_a_hint(store, watch):
    assert_hints(store, watch, lambda: add(store))
    assert_hints(store, watch, lambda: add(store, queue="other", lane="aside"))
    assert_hints(store, watch, lambda: add(store, status=DELAYED, run_at=store.clock.now() + HOUR))
    assert_hints(store, watch, lambda: store.change([Step(adds=[new_row()])]))


@hinting
def test_rows_that_come_back_give_a_hint(store, watch):
    add_many(store, 60)
    held = claim(store)
    add_many(store, 20, status=BLOCKED, parked_on="tag")
    assert_hints(store, watch, lambda: apply(store, move(store, held.pop(), WAITING)))
    assert_hints(store, watch, lambda: apply(store, move(store, held.pop(), DELAYED)))
    assert_hints(store, watch, lambda: store.change([Step(moves=[move(store, held.pop(), WAITING)])]))
    assert_hints(store, watch, lambda: store.change([Step(releases=[Release("tag", 1, new_token())])]))


@hinting
def test_a_deleted_record_gives_a_hint(store, watch):
    keys = [f"paused:{number}" for number in range(20)]
    for key in keys:
        write(store, key, b"")
    assert_hints(store, watch, lambda: write(store, keys.pop(), None))


@pytest.mark.parametrize("place", HINTING_KINDS, indirect=True)
def test_every_watch_hears_of_another_clients_rows(store, connect, watch):
    producer = connect()
    with closing(connect().watch(["q"])) as second:
        assert_hints(store, watch, lambda: add(producer))
        assert_hints(store, second, lambda: add(producer))


@hinting
def test_a_quiet_watch_waits_out_its_time(watch):
    def quiet_time():
        start = time.monotonic()
        return not watch.wait(0.1) and time.monotonic() - start

    assert 0.09 <= wait_for(quiet_time, message="a wait without a hint") < 2


def test_spurious_hints_do_not_make_an_idle_worker_spin(watch):
    start = time.monotonic()
    for _ in range(5):
        watch.wait(0.02)
    assert time.monotonic() - start >= 0.03
