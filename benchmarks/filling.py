"""A store as it is after some days of work.

The oldest 1% of the jobs were cancelled, ten of a rare task among them. Of the rest, 40% have completed, 4% have failed
and the others wait.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path

from benchmarks.stores import STORES
from stoker import App, Prepared
from stoker.engine import moves
from stoker.engine.formats import describe_error
from stoker.observe import history
from stoker.stores.clock import SECOND
from stoker.stores.rows import WAITING, Filter, Move, Order, Row
from tests.support.servers.pubsub import PubSub

RARE_TASK = "shop.refund"
_ROOM_FOR_NOTES = 60_000_000
_FAILS_ONE_IN = 11
_ENDED_AT_ONCE = 400 * _FAILS_ONE_IN


@contextmanager
def store_at(name: str, folder: Path) -> Iterator[str]:
    """The URL of a new, empty store of this kind. A URL stands for itself."""
    if "://" in name:
        yield name
    elif name == "pubsub":
        with PubSub() as emulator:
            os.environ["PUBSUB_EMULATOR_HOST"] = emulator.host
            yield emulator.url
    else:
        with STORES[name](sys.executable) as store, store.fresh(folder) as url:
            yield url


def note_for(payload: int) -> str:
    """The argument that brings a job's payload to about this many bytes."""
    return "x" * max(payload - 30, 1)


def fill(app: App, jobs: int, queue_count: int, payload: int) -> None:
    """Unless it holds jobs already. Order ids count from 0. The newest 60 MB have this payload, the rest 100 B."""
    if not app.settings.keeps_jobs or app.jobs.query(limit=1):
        return
    queues = [f"queue{number}" for number in range(queue_count)]
    tasks = [app.task(_work, name=f"shop.{queue}", queue=queue) for queue in queues]
    small, large, first_large = note_for(100), note_for(payload), jobs - _ROOM_FOR_NOTES // payload

    def order(number: int) -> Prepared[None]:
        return tasks[number % len(tasks)].prepare(number, large if number >= first_large else small)

    app.enqueue_many(app.prepare(RARE_TASK, queue=queues[0]) for _ in range(10))
    app.enqueue_many(map(order, range(jobs // 100)), atomic=False)
    app.jobs.cancel(status="waiting")
    app.enqueue_many(map(order, range(jobs // 100, jobs)), atomic=False)
    oldest = islice(chain.from_iterable(app.store.find(Filter(statuses=[WAITING]), Order())), jobs * 44 // 100)
    while rows := list(islice(oldest, _ENDED_AT_ONCE)):
        app.store.exchange(list(_endings(rows, app.store.clock.now())))
    now = app.store.clock.now() // SECOND
    history.add(app.store, {(now - 60 * n, q, o): n for n in range(1440) for q in queues[:5] for o in history.OUTCOMES})
    app.schedules.create("report", tasks[0], cron="* * * * *", arguments={"order_id": 0, "note": ""}).trigger()


def _work(order_id: int, note: str) -> None:
    pass


def _endings(rows: list[Row], now: int) -> Iterator[Move]:
    try:
        raise ConnectionError("the mail server is busy")
    except ConnectionError as error:
        verdict = moves.Verdict(describe_error(error), None)
    for place, row in enumerate(rows):
        move = moves.completed(row, b"", now, now, 1) if place % _FAILS_ONE_IN else moves.judged(row, verdict, now, now)
        move.new.attempt = 1
        yield move
