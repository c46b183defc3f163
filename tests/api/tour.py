"""One pass over the whole API with a worker running, for stores that need no suite of their own."""

import pytest

from stoker import Backoff, JobFailed, current_job
from tests.support.places import wait_for

from .tools import PATIENCE, failing_task, leftovers, nonzero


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
