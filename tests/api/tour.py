"""One pass over each feature, for stores that need no suite of their own."""

import time

import pytest

from stoker import Backoff, JobFailed, LeaseLost, current_job
from tests.support.places import wait_for

from .tools import PATIENCE, echo_task, failing_task, leftovers, nonzero, recording_task


def take_tour(app, queue_name="orders"):
    queue = app.queue(queue_name, backoff=Backoff.fixed(0.01))
    fail = failing_task(app, queue=queue_name, attempts=2)

    @queue.task(key="{shop}")
    async def double(shop: str, number: int) -> int:
        current_job().report_progress(50)
        return 2 * number

    with app.worker():
        jobs = app.enqueue_many(double.prepare(f"shop {n % 3}", n) for n in range(20))
        assert [job.result(PATIENCE) for job in jobs] == list(range(0, 40, 2))
        assert double.using(delay=0.05, priority=1).enqueue("late", 21).result(PATIENCE) == 42
        failed = fail.enqueue()
        with pytest.raises(JobFailed, match="no route"):
            failed.result(PATIENCE)
        assert queue.retry_failed() == 1
        wait_for(lambda: len(failed.refresh().errors) == 4)
        assert [worker.queues for worker in app.workers()] == [[queue_name]]

        later = double.using(delay=3600).enqueue("later", 0)
        assert later.cancel()
        queue.pause()
        held = double.enqueue("held", 1)
        assert queue.peek() == held
        queue.resume()
        assert held.result(PATIENCE) == 2

    assert nonzero(queue.counts()) == {"completed": 22, "failed": 1, "cancelled": 1}
    assert app.jobs.query(arguments={"number": 7}) == [jobs[7]]
    assert app.jobs.aggregate("queue", avg="attempt", status="failed") == [
        {"queue": queue_name, "count": 1, "avg_attempt": 2}
    ]
    assert later.delete()
    assert queue.clean() == 22
    assert app.jobs.query() == [failed]
    assert leftovers(app) == {}


def visit_flow_control(app):
    echo, fail = echo_task(app), failing_task(app, attempts=1)
    once = echo_task(app, name="once", unique=True)
    running, widths, order = set(), [], []

    @app.task(concurrency=2)
    def narrow(number: int) -> None:
        running.add(number)
        widths.append(len(running))
        time.sleep(0.01)
        running.remove(number)

    @app.task(rate="5/s")
    def paced() -> float:
        return current_job().started_at.timestamp()

    @app.task(key="{shop}", ordered=True)
    def in_line(shop: str, number: int) -> None:
        order.append(number)

    @app.task
    def add_up() -> int:
        return sum(current_job().inputs)

    first = once.enqueue(1)
    assert (once.enqueue(1), once.enqueue(1).duplicate) == (first, True)
    summed = add_up.using(after=app.enqueue_many(echo.prepare(n) for n in range(5))).enqueue()
    orphan = echo.using(after=fail.enqueue()).enqueue(0)
    timed = app.enqueue_many(paced.prepare() for _ in range(6))
    others = app.enqueue_many(each for n in range(10) for each in (narrow.prepare(n), in_line.prepare("a", n)))
    with app.worker():
        assert summed.result(PATIENCE) == 10
        with pytest.raises(JobFailed, match="DependencyFailed"):
            orphan.result(PATIENCE)
        starts = [job.result(PATIENCE) for job in timed]
        for job in [first, *others]:
            job.result(PATIENCE)
    assert max(starts) - min(starts) >= 0.99
    assert max(widths) <= 2
    assert order == list(range(10))
    assert not once.enqueue(1).duplicate


def visit_messages(app):
    orders = app.queue("orders")
    orders.push_many([{"$id.": n} for n in range(3)])
    orders.push("urgent", priority=1, attempts=1)
    delivery = orders.take()
    assert delivery.data == "urgent"
    delivery.fail("out of stock")
    with pytest.raises(LeaseLost):
        delivery.commit()
    orders.take().rollback()
    assert orders.take(lease=0.05).data == {"$id.": 0}
    assert sorted(orders.pop(wait=PATIENCE)["$id."] for _ in range(3)) == [0, 1, 2]
    assert orders.retry_failed(kind="message") == 1
    with orders.take() as delivery:
        assert delivery.data == "urgent"
    assert orders.take() is None


def visit_schedules(app):
    record, seen = recording_task(app)
    with app.worker(), app.worker():
        schedule = app.schedules.create("often", record, every=0.05, arguments={"value": 7}, max_runs=3)
        schedule.wait(PATIENCE)
    assert seen == [7] * 3
    assert len({job.id for job in schedule.runs()}) == 3
    schedule.delete()
    assert app.schedules.get("often") is None


def visit_cache(app):
    loads = []

    @app.cache.cached(key="user:{name}")
    def greet(name: str) -> str:
        loads.append(name)
        return f"Hello {name}"

    names = ["ann", "Ann", "änn"]
    assert [greet(name) for name in names * 2] == [f"Hello {name}" for name in names * 2]
    assert loads == names
    assert app.cache.invalidate("user:a*") == 1
    assert [greet(name) for name in names] == [f"Hello {name}" for name in names]
    assert loads == [*names, "ann"]
