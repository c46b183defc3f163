"""Shorthand for the conformance suite."""

import itertools
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

from msgspec.structs import replace

from stoker.stores import resolve_url, store_for
from stoker.stores.clock import SECOND
from stoker.stores.contract import Settings, Store, Watch
from stoker.stores.rows import (
    ACTIVE,
    BLOCKED,
    DELAYED,
    FINISHED,
    LIVE,
    WAITING,
    Claim,
    Filter,
    Move,
    Order,
    Row,
    Step,
    Want,
    Write,
)
from tests.support.places import MONGO_KINDS, MYSQL_KINDS, Place, kinds, wait_for

HOUR = 3600 * SECOND
STATUSES = (*LIVE, *FINISHED)
STATUS_NAMES = ("waiting", "delayed", "blocked", "active", "completed", "failed", "cancelled")
ALL = Filter()
BY_ID = Order()

# One kind of each implementation, and those that several clients can share.
MAIN_KINDS = kinds("sqlite", "redis", "postgres", *MYSQL_KINDS, *MONGO_KINDS)
SHARED_KINDS = kinds(*MAIN_KINDS, "cluster", "pgbouncer")

_numbers = itertools.count(1)


def store_at(place: Place, **settings) -> Store:
    settings = {"url": resolve_url(place.url), "namespace": place.namespace} | settings
    return store_for(Settings(**settings))


def new_id() -> str:
    return f"019a{next(_numbers):022x}"


def new_token() -> int:
    # Near the top of the range, where a number printed as a float loses its last digits.
    return 2**53 - next(_numbers)


def new_row(**fields) -> Row:
    return Row(**{"id": new_id(), "queue": "q", "name": "task", "payload": b"payload"} | fields)


def ids(rows: Iterable[Row]) -> list[str]:
    return [row.id for row in rows]


def without_seq(rows: Iterable[Row]) -> list[Row]:
    return [replace(row, seq=0) for row in rows]


def reread(store: Store, rows: Iterable[Row]) -> list[Row]:
    """Those of the rows that still exist, as the store has them now."""
    wanted = ids(rows)
    found = store.get(wanted)
    return [found[id] for id in wanted if id in found]


def add_many(store: Store, count: int, **fields) -> list[Row]:
    rows = [new_row(**fields) for _ in range(count)]
    store.add(rows)
    return reread(store, rows)


def add(store: Store, **fields) -> Row:
    return add_many(store, 1, **fields)[0]


def claim_of(*wants: Want | str, limit: int = 100, worker: str = "w", **options) -> Claim:
    lanes = [Want(want) if isinstance(want, str) else want for want in wants or ["q"]]
    return Claim(worker, new_token(), lanes, limit, **options)


def claim(store: Store, *wants: Want | str, **options) -> list[Row]:
    return store.exchange([], claim_of(*wants, **options)).claimed


def move(store: Store, row: Row, status: int, **fields) -> Move:
    """A move to this status, with a fresh token and the fields that the status calls for."""
    now = store.clock.now()
    usual = {
        "status": status,
        "token": new_token(),
        "run_at": now + HOUR if status == DELAYED else 0,
        "finished_at": now if status in FINISHED else 0,
        "worker": row.worker if status == ACTIVE else "",
        "parked_on": "tag" if status == BLOCKED else "",
    }
    return Move(row, replace(row, **usual | fields))


def drop(row: Row) -> Move:
    return Move(row, row, drop=True)


def apply(store: Store, *moves: Move) -> list[Row]:
    assert store.exchange(moves).stale == []
    return [each.new for each in moves]


def add_in_status(store: Store, status: int, **fields) -> Row:
    """A row that reached its status the usual way. No other row may be waiting in its lane."""
    if status == WAITING:
        return add(store, **fields)
    if status == DELAYED:
        return add(store, status=DELAYED, run_at=store.clock.now() + HOUR, **fields)
    if status == BLOCKED:
        return add(store, status=BLOCKED, parked_on="tag", **fields)
    row = add(store, **fields)
    [row] = claim(store, Want(row.queue, row.lane))
    return row if status == ACTIVE else apply(store, move(store, row, status))[0]


def find(store: Store, where: Filter = ALL, order: Order = BY_ID, **options) -> list[Row]:
    return [row for batch in store.find(where, order, **options) for row in batch]


def counts(store: Store, where: Filter = ALL) -> dict[int, int]:
    """The number of rows by status."""
    return {tally.group[0]: tally.count for tally in store.tally(where, ["status"])}


def write(store: Store, key: str, value: bytes | None, expires_at: int = 0) -> None:
    assert store.change([Step(writes=[Write(key, value, expires_at)])]) == [True]


def together(*calls: Callable[[], object]) -> list:
    """Start the calls at once, each in a thread, and return their results."""
    barrier = threading.Barrier(len(calls))

    def run(call):
        barrier.wait()
        return call()

    with ThreadPoolExecutor(len(calls)) as threads:
        return list(threads.map(run, calls))


def assert_hints(store: Store, watch: Watch, cause: Callable[[], object]) -> None:
    """Hints may be lost or throttled, so the cause is repeated, up to ten times."""
    for _ in range(10):
        claim(store)  # as an idle worker has: a lane that already holds work needs no hint
        wait_for(lambda: not watch.wait(0.03), message="the watch to go quiet")
        cause()
        if watch.wait(0.3):
            return
    raise AssertionError("no hint came")


EVERY_CALL: dict[str, Callable[[Store], object]] = {
    "open": lambda store: store.open(),
    "read_time": lambda store: store.read_time(),
    "add": lambda store: store.add([new_row()]),
    "exchange": claim,
    "heartbeat": lambda store: store.heartbeat("w", b"", 600),
    "held": lambda store: store.held("w"),
    "get": lambda store: store.get([new_id()]),
    "find": find,
    "tally": counts,
    "change": lambda store: write(store, "k", b"v"),
    "trim": lambda store: store.trim("q", FINISHED[0], 1, 0, 1),
    "read": lambda store: store.read(["k"]),
    "scan": lambda store: store.scan("k"),
}
