"""Running an app's jobs inside a test, with no worker and no sleeping."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from stoker import checks
from stoker.app import App
from stoker.checks import Duration
from stoker.twins import in_thread
from stoker.worker.drain import Drain

__all__ = ["adrain", "clean_store", "drain"]

_OF_THE_APP = ("settings", "store", "_stores", "producer")
_OF_THE_CACHE = ("_url", "_own_store", "_opened", "hits", "misses")


@contextmanager
def clean_store(app: App) -> Iterator[App]:
    """Give the app an empty store in memory, with no jobs, schedules or cache entries, and a clock of its own.

    Afterwards the app has the very store that it had before, which was not touched.
    """
    parts = ((app, _OF_THE_APP), (app.cache, _OF_THE_CACHE), (app.schedules, ("drained",)))
    saved = [(part, {name: vars(part)[name] for name in names if name in vars(part)}) for part, names in parts]
    vars(app).update(_stores={})
    vars(app.schedules).update(drained=set())
    cache = vars(app.cache)
    cache.update(_url="memory://" if cache["_url"] == "memory://" else None, _own_store=None, hits=0, misses=0)
    try:
        app.reconfigure(url="memory://", state="", driver_options={}, create=True)
        yield app
    finally:
        app.reconfigure()  # which closes and forgets this store
        for part, values in saved:
            vars(part).update(values)


def drain(app: App, *, advance: Duration = 0, queues: Sequence[str] | None = None) -> int:
    """Run all that is due in this thread, and whatever that enqueues. Returns the number of runs.

    `advance` also moves the app's clock on by that much, stopping wherever a job falls due. The clock stays moved.
    """
    return Drain(app, queues).run(checks.seconds("advance", advance))


async def adrain(app: App, *, advance: Duration = 0, queues: Sequence[str] | None = None) -> int:
    """The same for async tests. Coroutines run on the caller's loop, and plain functions on a thread."""
    draining = Drain(app, queues, asyncio.get_running_loop())
    return await in_thread(draining.run, checks.seconds("advance", advance))
