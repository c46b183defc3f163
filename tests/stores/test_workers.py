"""What a worker holds, and how one that has gone silent is found."""

from stoker.stores.clock import SECOND
from stoker.stores.rows import COMPLETED, WAITING, WORKER_RECORDS

from .tools import add, add_many, apply, claim, drop, move, write

LEASE = 600


def test_held_gives_a_workers_active_rows_with_their_tokens(store):
    add_many(store, 5)
    add(store, queue="other")
    mine = claim(store, limit=3) + claim(store, "other")
    [theirs] = claim(store, worker="w2", limit=1)
    assert store.held("w") == {row.id: row.token for row in mine}
    apply(store, move(store, mine[0], COMPLETED), move(store, mine[1], WAITING), drop(mine[2]))
    assert store.held("w") == {mine[3].id: mine[3].token}
    assert store.held("w2") == {theirs.id: theirs.token}
    assert store.held("unknown") == {}


def test_a_heartbeat_writes_a_record_that_lasts_for_the_lease(store):
    key = WORKER_RECORDS + "w"
    store.heartbeat("w", b"first", LEASE)
    assert store.read([key]) == {key: b"first"}
    store.clock.advanced += (LEASE - 60) * SECOND
    assert store.read([key]) == {key: b"first"}
    store.heartbeat("w", b"\0\xff", LEASE)
    store.clock.advanced += (LEASE - 60) * SECOND
    assert store.scan(WORKER_RECORDS) == {key: b"\0\xff"}
    store.clock.advanced += 60 * SECOND
    assert store.read([key]) == {}


def test_workers_that_hold_rows_without_a_record_are_reported_once_each(store):
    add_many(store, 8)
    for worker in ("me", "alive", "expired", "never seen"):
        claim(store, worker=worker, limit=2)
    store.heartbeat("alive", b"", 3 * LEASE)
    store.heartbeat("expired", b"", LEASE)
    store.heartbeat("expired and idle", b"", LEASE)
    assert store.heartbeat("me", b"", LEASE) == ["never seen"]
    store.clock.advanced += 2 * LEASE * SECOND
    assert sorted(store.heartbeat("me", b"", LEASE)) == ["expired", "never seen"]


def test_a_worker_is_reported_until_its_last_row_is_moved(store):
    add_many(store, 2)
    first, second = claim(store, worker="gone")
    apply(store, move(store, first, WAITING))
    assert store.heartbeat("me", b"", LEASE) == store.heartbeat("me", b"", LEASE) == ["gone"]
    assert store.held("gone") == {second.id: second.token}
    apply(store, move(store, second, COMPLETED))
    assert store.heartbeat("me", b"", LEASE) == []


def test_a_workers_record_is_an_ordinary_record(store):
    add(store)
    claim(store)
    write(store, WORKER_RECORDS + "w", b"")
    assert store.heartbeat("me", b"", LEASE) == []
    write(store, WORKER_RECORDS + "w", None)
    assert store.heartbeat("me", b"", LEASE) == ["w"]


def test_a_heartbeat_removes_expired_records_and_no_others(store):
    soon = store.clock.now() + LEASE * SECOND
    for key in ("expired", "extended", "made lasting"):
        write(store, f"k:{key}", b"", soon)
    write(store, "k:extended", b"", soon + 9 * LEASE * SECOND)
    write(store, "k:made lasting", b"")
    store.clock.advanced += 2 * LEASE * SECOND
    store.heartbeat("w", b"", LEASE)
    store.clock.advanced = 0  # a record that was only hidden would now show again
    assert store.scan("k:").keys() == {"k:extended", "k:made lasting"}
