from datetime import datetime
from itertools import pairwise

from stoker import current_job
from stoker.checks import as_datetime, instant

MINUTE, HOUR, DAY = 60, 3600, 86_400


def utc(text):
    return datetime.fromisoformat(f"{text}Z")


def now(app):
    return as_datetime(app.store.clock.now())


def sleep_through(app, seconds):
    """Move the clock with no worker there."""
    app.store.clock.advanced += round(seconds * 1_000_000)


def set_clock(app, text):
    app.store.clock.advanced += instant("", utc(text)) - app.store.clock.now()


def recorder(app, name="tick", **options):
    """A task, and the list to which it adds the tick of each of its runs."""
    ticks = []

    @app.task(name=name, **options)
    def tick(number: int = 0) -> int:
        ticks.append(current_job().scheduled_for)
        return number

    return tick, ticks


def gaps(ticks):
    return [(later - earlier).total_seconds() for earlier, later in pairwise(ticks)]
