"""Setting up, closing, namespaces and the clock."""

import time

import pytest

from stoker.errors import ConfigError
from stoker.stores.clock import SECOND
from stoker.stores.rows import BLOCKED, COMPLETED, Release, Step, Want

from .tools import (
    EVERY_CALL,
    HOUR,
    MAIN_KINDS,
    SHARED_KINDS,
    STATUSES,
    add,
    add_in_status,
    claim,
    counts,
    drop,
    find,
    ids,
    new_token,
    reread,
    write,
)

shared = pytest.mark.parametrize("place", SHARED_KINDS, indirect=True)


def test_opening_again_keeps_the_data(store):
    warnings = store.open()
    assert isinstance(warnings, list)
    assert all(isinstance(warning, str) for warning in warnings)
    row = add(store)
    assert store.open() == warnings
    assert find(store) == [row]


def test_a_closed_store_connects_again(store):
    store.close()
    row = add(store)
    store.close()
    store.close()
    assert find(store) == [row]


def test_read_time_is_the_real_time_in_microseconds(store):
    store.clock.advanced += HOUR
    start = time.time()
    now, took = store.read_time()
    end = time.time()
    assert type(now) is int
    assert start - 0.01 <= now / SECOND <= end + 0.01
    assert 0 <= took <= end - start


@shared
def test_another_client_sees_the_same_data(store, connect):
    first = add(store)
    write(store, "k", b"v")
    store.close()
    other = connect()
    assert other.read(["k"]) == {"k": b"v"}
    assert ids([first, add(other), add(store)]) == ids(claim(other))


@pytest.mark.parametrize("place", MAIN_KINDS, indirect=True)
def test_any_call_sets_the_store_up(connect, place):
    for name, call in EVERY_CALL.items():
        if name != "read_time":
            namespace = f"{place.namespace}_{name}"
            call(connect(namespace=namespace))
            connect(namespace=namespace, create=False).open()


@shared
def test_without_create_a_store_must_have_been_set_up(store, connect, place):
    visitor = connect(create=False)
    for name, call in EVERY_CALL.items():
        if name != "read_time":
            with pytest.raises(ConfigError, match="Check the URL"):
                call(visitor)
    store.open()
    assert ids([add(visitor)]) == ids(find(store))
    with pytest.raises(ConfigError, match="Check the URL"):
        connect(create=False, namespace=f"{place.namespace}_2").open()


@shared
def test_namespaces_are_kept_apart(store, connect, place):
    other = connect(namespace=f"{place.namespace}_2")  # one name is a prefix of the other
    rows = [add_in_status(other, status) for status in reversed(STATUSES)]
    write(other, "k", b"theirs")

    assert reread(store, rows) == find(store) == claim(store) == []
    assert counts(store) == store.held("w") == store.read(["k"]) == store.scan("") == {}
    assert store.heartbeat("me", b"", 60) == []
    assert sorted(store.exchange([drop(row) for row in rows]).stale) == ids(rows)
    assert store.trim("q", COMPLETED, store.clock.now() + HOUR, 0, 100) == 0
    mine = add(store, status=BLOCKED, parked_on="tag")
    assert store.change([Step(expect={"k": None}, releases=[Release("tag", 1, new_token())])]) == [True]
    assert ids(claim(store, Want("q", unless="k"))) == [mine.id]
    write(store, "k", None)

    assert find(other) == rows
    assert other.scan("") == {"k": b"theirs"}


@pytest.mark.parametrize("place", ["memory"], indirect=True)
def test_each_memory_store_is_its_own(store, connect):
    add(store)
    assert find(connect()) == []
