"""Lost replies, resets and silence between a client and its server."""

import ssl
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from urllib.parse import urlsplit

import pytest

from stoker.errors import StokerError, StoreUnavailable
from stoker.stores.rows import BLOCKED, COMPLETED, WAITING, Release, Step, Write
from tests.support.places import MONGO_KINDS, MYSQL_KINDS, wait_for

from .tools import (
    EVERY_CALL,
    add,
    add_many,
    apply,
    assert_hints,
    claim,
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

pytestmark = pytest.mark.parametrize("place", ["redis", "postgres", *MYSQL_KINDS, *MONGO_KINDS], indirect=True)

TIMEOUT = 0.5
SLACK = 3.0  # for a busy machine, and still far from the default timeout


@pytest.fixture
def proxy(place):
    from tests.support.proxy import Proxy  # imports the drivers, which `place` has checked for

    with Proxy(place.port) as proxy:
        yield proxy


@pytest.fixture
def dead_port(place):
    from tests.support.servers.ports import Port

    port = Port()
    yield port.number
    port.release()


@pytest.fixture
def connect_by_proxy(connect, place, proxy):
    return partial(connect, url=proxy.url_for(place.url))


@pytest.fixture
def remote(connect_by_proxy):
    """A client behind the proxy that has already made every kind of call, on a queue of its own."""
    remote = connect_by_proxy()
    add(remote, queue="warm-up")
    add_many(remote, 2, queue="warm-up")  # on Redis, another script
    apply(remote, *map(drop, claim(remote, "warm-up")))
    write(remote, "warm-up", None)
    return remote


@pytest.fixture
def lose_reply(proxy, dead_port):
    """Start a call whose reply is lost, and hold its retries back until the block ends."""

    @contextmanager
    def lose_reply(call, matching):
        swallowed = proxy.swallow_reply(matching.encode())
        port, proxy.target_port = proxy.target_port, dead_port  # only new connections go there
        with ThreadPoolExecutor(1) as thread:
            try:
                outcome = thread.submit(call)
                assert swallowed.wait(10)
                yield outcome
            finally:
                proxy.target_port = port

    return lose_reply


def assert_fails_in_time(call, place, error=StoreUnavailable, password=None):
    start = time.monotonic()
    with pytest.raises(error) as caught:
        call()
    assert time.monotonic() - start < TIMEOUT + SLACK
    assert (password or urlsplit(place.url).password) not in "".join(traceback.format_exception(caught.value))


def assert_every_call_fails_in_time(store, place):
    together(*[partial(assert_fails_in_time, partial(call, store), place) for call in EVERY_CALL.values()])


def last_request(place, added):
    """Text in the request that makes an add or a change final."""
    commits = {"mysql": ";COMMIT", "mariadb": ";COMMIT", "mongo": "commitTransaction"}
    return "$mergeObjects" if place.kind == "mongo_standalone" else commits.get(place.kind, added.id)


def test_an_add_whose_reply_is_lost_is_stored_once(store, remote, lose_reply, place):
    rows = [new_row() for _ in range(3)]
    with lose_reply(partial(remote.add, rows), last_request(place, rows[0])) as outcome:
        stored = wait_for(lambda: reread(store, rows), 5)
    outcome.result()
    assert find(store) == stored
    assert ids(claim(store)) == ids(rows)


def test_a_repeated_add_does_not_bring_back_rows_that_have_run_and_gone(store, remote, lose_reply, place):
    rows = [new_row() for _ in range(3)]
    with lose_reply(partial(remote.add, rows), last_request(place, rows[0])) as outcome:
        first, second, third = wait_for(lambda: claim(store), 5)
        [completed] = apply(store, move(store, second, COMPLETED))
        apply(store, drop(first), drop(third))
    outcome.result()
    assert find(store) == [completed]
    assert ids([add(remote)]) == ids(claim(store))


def test_a_change_whose_reply_is_lost_applies_once(store, remote, lose_reply, place):
    add_many(store, 2, status=BLOCKED, parked_on="tag")
    added = new_row(queue="next")
    steps = [
        Step({"k": None}, [Write("k", b"1")], adds=[added]),
        Step(releases=[Release("tag", 1, new_token())]),
    ]
    with lose_reply(partial(remote.change, steps), last_request(place, added)) as outcome:
        apply(store, *map(drop, wait_for(lambda: claim(store, "next"), 5)))
    assert outcome.result() == [True, True]
    assert store.scan("") == {"k": b"1"}
    assert counts(store) == {WAITING: 1, BLOCKED: 1}


def test_after_a_lost_reply_a_change_says_truly_which_steps_applied(store, remote, lose_reply, place):
    added = new_row()
    steps = [
        Step({"a": None}, [Write("a", b"")], adds=[added]),
        Step({"guard": b"later"}, [Write("b", b"")]),
        Step({"guard": b"never"}, [Write("c", b"")]),
    ]
    with lose_reply(partial(remote.change, steps), last_request(place, added)) as outcome:
        write(store, "guard", b"later")
    answer = outcome.result()
    assert answer in ([True, False, False], [True, True, False])
    assert answer == [key in store.scan("") for key in "abc"]


def test_a_change_that_is_cut_off_midway_applies_once(store, remote, proxy):
    added = new_row()
    swallowed = proxy.swallow_reply(added.id.encode())
    assert remote.change([Step({"k": None}, [Write("k", b"1")], adds=[added])]) == [True]
    assert swallowed.wait(10)
    assert store.scan("") == {"k": b"1"}
    assert ids(find(store)) == [added.id]


def test_an_exchange_whose_reply_is_lost_raises_and_held_shows_the_claim(store, remote, proxy, place):
    rows = add_many(store, 4)
    proxy.swallow_reply(b"unlucky")
    with pytest.raises(StoreUnavailable):
        claim(remote, worker="unlucky", limit=2)
    taken = 0 if place.kind == "mongo" else 2  # there the commit is a later request, which is never sent
    wait_for(lambda: remote.held("unlucky").keys() == set(ids(rows[:taken])), 5)
    assert ids(claim(remote)) == ids(rows[taken:])


def test_a_read_whose_reply_is_lost_is_repeated(remote, proxy):
    row = add(remote)
    swallowed = proxy.swallow_reply(row.id.encode())
    assert remote.get([row.id]) == {row.id: row}
    assert swallowed.wait(10)


def test_calls_ride_out_a_reset(remote, proxy):
    for name, call in EVERY_CALL.items():
        if name != "exchange":  # which is never repeated
            proxy.reset()
            call(remote)
    assert counts(remote) == {WAITING: 1}


def test_adds_under_repeated_resets_are_each_stored_once(store, remote, proxy):
    rows = [new_row() for _ in range(40)]
    with ThreadPoolExecutor(2) as threads:
        for index in range(0, len(rows), 4):
            calls = [threads.submit(remote.add, [row]) for row in rows[index : index + 4]]
            calls[0].result()
            proxy.reset()
            for call in calls:
                call.result()
    assert sorted(ids(claim(store))) == ids(rows)


def test_a_black_hole_fails_every_call_in_time_and_the_store_recovers(store, connect_by_proxy, proxy, place):
    row = add(store, queue="kept")
    remote = connect_by_proxy(timeout=TIMEOUT, pool_size=len(EVERY_CALL))
    for call in EVERY_CALL.values():
        wait_for(partial(succeeds, partial(call, remote)))
    together(*[partial(succeeds, remote.read_time)] * 4)  # leave several connections in the pool
    proxy.blackhole()
    assert_every_call_fails_in_time(remote, place)
    proxy.restore()
    wait_for(partial(succeeds, partial(remote.get, [row.id])))


def succeeds(call):
    """Whether a call gets through. With so short a timeout, a busy machine can fail a healthy one."""
    try:
        call()
    except StoreUnavailable:
        return False
    return True


def test_a_large_add_into_a_black_hole_fails_in_time(store, connect_by_proxy, proxy, place):
    store.open()
    remote = connect_by_proxy(timeout=TIMEOUT)
    wait_for(partial(succeeds, remote.clock.now))
    proxy.blackhole()
    assert_fails_in_time(partial(remote.add, [new_row(payload=bytes(1 << 20)) for _ in range(8)]), place)


def test_a_heartbeat_gives_up_after_a_third_of_its_lease(remote, proxy, place):
    proxy.blackhole()
    assert_fails_in_time(partial(remote.heartbeat, "w", b"", 3 * TIMEOUT), place)


def test_a_server_that_never_answers_fails_every_call_in_time(connect_by_proxy, proxy, place):
    proxy.blackhole()
    remote = connect_by_proxy(timeout=TIMEOUT, pool_size=4)  # some calls spend their time queueing
    assert_every_call_fails_in_time(remote, place)
    proxy.restore()
    wait_for(partial(succeeds, remote.open))


def test_an_unreachable_port_fails_every_call_in_time(connect, place, dead_port):
    url = place.url.replace(f":{place.port}/", f":{dead_port}/")
    assert_every_call_fails_in_time(connect(url=url, timeout=TIMEOUT), place)


def test_a_wrong_password_is_refused_and_not_shown(connect, place):
    wrong = "wr0ng-guess"
    store = connect(url=place.url.replace(urlsplit(place.url).password, wrong), timeout=TIMEOUT)
    assert_fails_in_time(store.open, place, StokerError, wrong)
    assert wrong not in store.label + repr(store.settings) + repr(store)


def test_a_watch_reconnects_by_itself(store, remote, proxy, place):
    if place.kind == "mongo_standalone":
        pytest.skip("it has no change streams")
    with closing(remote.watch(["q"])) as watch:
        assert_hints(store, watch, lambda: add(store))
        proxy.reset()
        assert_hints(store, watch, lambda: add(store))
        assert_hints(store, watch, lambda: add(store))  # reconnecting may itself have counted as the last one


def test_a_watch_without_a_server_neither_raises_nor_spins_nor_hangs(connect, place, proxy, dead_port):
    proxy.blackhole()
    for port in (dead_port, proxy.port):
        store = connect(url=place.url.replace(f":{place.port}/", f":{port}/"), timeout=TIMEOUT)
        with closing(store.watch(["q"])) as watch:
            start = time.monotonic()
            for _ in range(3):
                watch.wait(0.05)
            assert 0.09 < time.monotonic() - start < 3 * TIMEOUT + SLACK


def test_trying_a_server_that_is_down_loads_no_certificates(connect, place, dead_port, monkeypatch):
    # Each load takes tens of milliseconds, which would cost a waiting worker most of a core.
    loads = []
    monkeypatch.setattr(ssl.SSLContext, "load_default_certs", lambda *arguments: loads.append(arguments))
    with pytest.raises(StoreUnavailable):
        connect(url=place.url.replace(f":{place.port}/", f":{dead_port}/"), timeout=TIMEOUT).open()
    assert loads == []
