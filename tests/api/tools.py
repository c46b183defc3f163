"""What tests of the public API share."""

import asyncio
import functools
from contextlib import ExitStack, contextmanager

import pytest

from stoker import App

PATIENCE = 20


def only_on(*kinds):
    return pytest.mark.parametrize("place", kinds, indirect=True)


def in_loop(test):
    """Run an `async def` test."""

    @functools.wraps(test)
    def run(*args, **kwargs):
        asyncio.run(test(*args, **kwargs))

    return run


@contextmanager
def apps_at(place):
    with ExitStack() as stack:

        def make_app(url=place.url, **options):
            app = App(url, **{"namespace": place.namespace, **options})
            stack.callback(app.close)
            return app

        yield make_app


def echo_task(app, **options):
    @app.task(**{"name": "echo", **options})
    def echo(value):
        return value

    return echo


def failing_task(app, **options):
    @app.task(**{"name": "fail", **options})
    def fail(value=None):
        raise OSError("no route")

    return fail


def recording_task(app, **options):
    """A task, and the list to which each of its runs adds its argument."""
    seen = []

    @app.task(**{"name": "record", **options})
    def record(value):
        seen.append(value)

    return record, seen


def typed_task(app, annotation, **options):
    """A task that takes and returns this type."""

    def carry(value):
        return value

    carry.__annotations__ = {"value": annotation, "return": annotation}
    return app.task(carry, **{"name": "carry", **options})


def nonzero(counts):
    return {status: count for status, count in counts.items() if count}


def total(app, **filters):
    return sum(group["count"] for group in app.jobs.aggregate(**filters))


def pages(app, **query):
    page = app.jobs.query(**query)
    yield page
    while page.next_cursor is not None:
        page = app.jobs.query(cursor=page.next_cursor, **query)
        yield page


async def eventually(condition):
    async with asyncio.timeout(PATIENCE):
        while not condition():
            await asyncio.sleep(0.005)


def leftovers(app):
    """The records that jobs have left behind. Those of declarations, live workers and the charts are not."""
    return {
        key: value
        for key, value in app.store.scan("").items()
        if not key.startswith(("task:", "worker:", "history:", "keep:"))
    }
