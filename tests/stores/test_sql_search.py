"""The plans that SQL stores choose for large shelves: that they find the same rows, and what they cost."""

import sqlite3
from contextlib import closing

import pytest

from stoker.stores.rows import CANCELLED, COMPLETED, WAITING, Filter, Order
from stoker.stores.sql import search
from stoker.stores.sql.tables import with_names
from tests.support.places import kinds

from .test_finding import ORDERS, filters_for, in_order, rows  # noqa: F401
from .tools import add_many, apply, find, move

SQL = ("sqlite", "postgres", "mysql", "mariadb")
on_sql = pytest.mark.parametrize("place", [kind for kind in kinds(*SQL) if kind in SQL], indirect=True)
on_sqlite = pytest.mark.parametrize("place", ["sqlite"], indirect=True)


@pytest.fixture(autouse=True)
def small_shelves_are_large(monkeypatch):
    monkeypatch.setattr(search, "FEW", 4)
    monkeypatch.setattr(search, "_SORTED_IN_INDEX", 1)


@on_sql
def test_large_shelves_give_the_same_rows(store, rows):  # noqa: F811
    for where in filters_for(rows):
        for order in [order for order in ORDERS if order.field in ("id", "finished_at")]:
            assert find(store, where, order, first=2) == in_order(rows, order, where), (where, order)


def finish(store, added, status=COMPLETED):
    apply(store, *[move(store, row, status) for row in added])


def steps_for_a_page(store, where, order, after=None, *last_status):
    """How many instructions SQLite runs for ten rows."""
    steps = []
    shelves = search.shelves(where, store.clock.now(), store.layout)
    page = search.page([(shelf, True) for shelf in shelves], "id", order, after, 10, *last_status)
    with closing(sqlite3.connect(store.settings.url.removeprefix("sqlite:///"))) as connection:
        connection.set_progress_handler(lambda: steps.append(1), 1)
        assert len(connection.execute(with_names(page.text, store.settings.namespace), page.params).fetchall()) == 10
    return len(steps)


@on_sqlite
def test_the_newest_page_does_not_search_for_old_rows_of_another_status(store):
    finish(store, add_many(store, 20), CANCELLED)
    finish(store, add_many(store, 3000))
    assert steps_for_a_page(store, Filter(), Order(descending=True)) < 3000


@on_sqlite
def test_a_page_of_a_stuck_queue_does_not_search_the_history_of_others(store):
    finish(store, add_many(store, 20, queue="stuck"))
    backlog = add_many(store, 50, queue="stuck")
    finish(store, add_many(store, 3000))
    assert steps_for_a_page(store, Filter(["stuck"]), Order(), (backlog[0].id,)) < 3000


@on_sqlite
def test_a_page_of_history_does_not_search_the_backlog_of_others(store):
    finish(store, done := add_many(store, 50, queue="brisk"))
    add_many(store, 3000)
    add_many(store, 20, queue="brisk")
    where = Filter(["brisk"], [WAITING, COMPLETED])
    assert steps_for_a_page(store, where, Order(), (done[0].id,), COMPLETED) < 3000
