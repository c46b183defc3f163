"""A store as it is after some days of work: 40% of the jobs have completed, 4% have failed and the rest wait."""

from collections.abc import Iterator, Sequence

from stoker import App
from stoker.engine import moves
from stoker.engine.formats import describe_error
from stoker.observe import history
from stoker.stores.clock import SECOND
from stoker.stores.rows import Claim, Move, Row, Want

_SMALL_NOTE = "x" * 70
_ROOM_FOR_NOTES = 60_000_000


def fill(app: App, jobs: int, queues: Sequence[str], note: str = _SMALL_NOTE) -> None:
    """Order ids count from 0. As many of the newest jobs carry this note as there is room for."""
    tasks = [app.task(_work, name=f"shop.{queue}", queue=queue) for queue in queues]
    first_noted = jobs - _ROOM_FOR_NOTES // len(note)
    orders = (tasks[n % len(tasks)].prepare(n, note if n >= first_noted else _SMALL_NOTE) for n in range(jobs))
    app.enqueue_many(orders, atomic=False)
    for queue in queues:
        left, ended = jobs * 44 // 100 // len(queues), list[Move]()
        while left or ended:
            claim = Claim("filler", moves.fresh_token(), [Want(queue)], min(left, 4000)) if left else None
            rows = app.store.exchange(ended, claim).claimed
            left, ended = left - len(rows), list(_endings(rows, app.store.clock.now()))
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
        yield moves.completed(row, b"", now, now, 1) if place % 11 else moves.judged(row, verdict, now, now)
