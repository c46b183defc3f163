"""The plans that MongoDB is given for large shelves: that they find the same rows, and what they cost."""

from collections import Counter
from functools import partial

import pytest

from stoker.stores.rows import CANCELLED, COMPLETED, DELAYED, FAILED, Filter, Order

from .test_finding import ORDERS, filters_for, in_order, rows, tallies, tallies_of  # noqa: F401
from .tools import HOUR, add_many, apply, claim, counts, find, ids, move, new_row, reread

pymongo = pytest.importorskip("pymongo")
pytestmark = pytest.mark.parametrize("place", ["mongo"], indirect=True)


@pytest.fixture
def examined(place, monkeypatch):
    """How many documents some work reads, when ten rows are many and pages do not grow."""
    monkeypatch.setattr("stoker.stores.mongo.queries._FEW", 10)
    monkeypatch.setattr("stoker.stores.mongo.store.next_batch_size", lambda last, size: size)

    def so_far():
        return client.admin.command("serverStatus")["metrics"]["queryExecutor"]["scannedObjects"]

    def examined(work):
        before = so_far()
        work()
        return so_far() - before

    with pymongo.MongoClient(place.url) as client:
        yield examined


def test_paging_counting_and_trimming_read_no_more_than_they_need(store, examined):
    add_many(store, 500)
    add_many(store, 20, status=DELAYED, run_at=store.clock.now() + HOUR)
    assert examined(lambda: find(store, first=20)) < 2000
    apply(store, *[move(store, row, COMPLETED) for row in claim(store, limit=500)])
    assert examined(lambda: counts(store, Filter(messages=True))) < 100
    assert examined(lambda: store.trim("q", COMPLETED, store.clock.now() + HOUR, 0, 5)) < 100


def finish(store, added, status):
    now = store.clock.now()
    apply(store, *[move(store, row, status, finished_at=now + number) for number, row in enumerate(added)])


@pytest.mark.parametrize("queues", [1, 250])
def test_a_page_of_history_does_not_read_the_backlog(store, examined, queues):
    store.add(failing := [new_row(queue=f"q{number % queues}") for number in range(1000)])
    finish(store, reread(store, failing), FAILED)
    add_many(store, 1000)
    for where, field in ((Filter(statuses=[FAILED]), "id"), (Filter(), "finished_at")):
        pages = store.find(where, Order(field, descending=True), first=5)
        assert examined(partial(next, pages)) < 100
        assert examined(partial(next, pages)) < 600
        assert ids(next(pages)) == ids(failing)[::-1][10:15]


@pytest.mark.parametrize("few_shelves", [1, 200])
def test_a_long_read_by_name_passes_other_history_once(store, examined, monkeypatch, few_shelves):
    monkeypatch.setattr("stoker.stores.mongo.queries._FEW_SHELVES", few_shelves)
    finish(store, add_many(store, 100, name="wanted"), FAILED)
    finish(store, add_many(store, 500), CANCELLED)
    assert examined(lambda: find(store, Filter(names=["wanted"]), first=5)) < 1500


@pytest.mark.parametrize(("few", "few_shelves"), [(4, 200), (4, 2), (5000, 2)])
def test_many_rows_and_many_shelves_give_the_same_answers(store, rows, monkeypatch, few, few_shelves):  # noqa: F811
    monkeypatch.setattr("stoker.stores.mongo.queries._FEW", few)
    monkeypatch.setattr("stoker.stores.mongo.queries._FEW_SHELVES", few_shelves)
    for where in filters_for(rows):
        assert counts(store, where) == Counter(row.status for row in rows if where.matches(row)), where
        for order in [order for order in ORDERS if order.field in ("id", "finished_at")]:
            assert find(store, where, order, first=3) == in_order(rows, order, where), (where, order)


def test_a_large_tally_is_made_of_calls_that_each_read_little(store, rows, examined, monkeypatch):  # noqa: F811
    monkeypatch.setattr("stoker.stores.mongo.queries._MOST_PER_CALL", 10)
    by, sums = ["name", "status"], ["attempt"]
    for where in filters_for(rows):
        assert tallies(store, where, by, sums) == tallies_of(rows, where, by, sums), where

    add_many(store, 200)
    call, costs = store._call, []

    def measured(work):
        answers = []
        costs.append(examined(lambda: answers.append(call(work))))
        return answers[0]

    monkeypatch.setattr(store, "_call", measured)
    assert sum(tally.count for tally in store.tally(Filter(), by)) == len(rows) + 200
    assert max(costs) <= 20
