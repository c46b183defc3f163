import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from stoker import Keep
from stoker.observe import history
from stoker.stores.clock import SECOND
from stoker.testing import drain
from stoker.web.dashboard.charts import ceiling
from tests.support.places import wait_for


def totals(app, queue, span=history.HOUR):
    counts = [bucket.queues.get(queue, (0, 0, 0)) for bucket in history.read(app.store, span).values()]
    return tuple(map(sum, zip(*counts, strict=True)))


def test_charts_count_jobs_that_were_never_kept(place, shop, visitor):
    shop.queue("orders", keep_completed=Keep.NOTHING, keep_failed=Keep.NOTHING)
    shop.enqueue_many(shop.prepare("shop.ship", {"order_id": n, "broken": n < 2}) for n in range(7))
    drain(shop)
    assert shop.jobs.query() == []
    assert totals(shop, "orders") == totals(shop, "orders", history.DAY) == (5, 2, 2)
    for path, query in (("/", {}), ("/queue", {"name": "orders", "period": "day"})):
        text = visitor.open(path, **query).text
        assert all(words in text for words in ("5 completed", "2 failed", "2 retried"))
    assert "0 completed" in visitor.open("/queue", name="mail").text


def test_a_worker_stores_counts_as_it_runs_and_when_it_stops(shop):
    with shop.worker():
        shop.enqueue("shop.ship", {"order_id": 1}).result(20)
        wait_for(lambda: totals(shop, "orders") == (1, 0, 0))
        shop.enqueue("shop.ship", {"order_id": 2}).result(20)
    assert totals(shop, "orders") == (2, 0, 0)


def test_an_idle_worker_stores_no_counts(shop):
    with shop.worker():
        pass
    assert shop.store.scan(history.HISTORY) == {}


def test_a_client_that_commits_and_exits_is_counted(shop):
    inbox = shop.queue("inbox")
    for number in range(3):
        inbox.push(number)
    script = "q = stoker.App(sys.argv[1]).queue('inbox'); q.take().rollback(); q.take().commit(); q.pop()"
    subprocess.run([sys.executable, "-c", f"import stoker, sys; {script}", shop.settings.url], check=True)
    assert totals(shop, "inbox") == (2, 0, 0)


def test_no_count_is_lost_between_rivals(place, shop):
    counts = {(shop.store.clock.now() // SECOND, "orders", "completed"): 3}
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda _: history.add(shop.store, counts), range(20)))
    assert totals(shop, "orders") == (60, 0, 0)


def test_counts_leave_the_hour_and_then_the_day(shop):
    now = shop.store.clock.now()
    history.add(shop.store, {(now // SECOND - ago, "orders", "failed"): 1 for ago in (0, 2 * 3600, 25 * 3600)})
    assert (totals(shop, "orders"), totals(shop, "orders", history.DAY)) == ((0, 0, 1), (0, 0, 2))
    assert all(now < record.expires_at < now + 25 * 3600 * SECOND for record in shop.store.listing(history.HISTORY))


@pytest.mark.parametrize(("highest", "top"), [(0, 2), (3, 4), (10, 10), (11, 12), (99, 100), (4321, 5000)])
def test_an_axis_ends_at_a_round_number(highest, top):
    assert ceiling(highest) == top
