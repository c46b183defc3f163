"""Running an app's jobs inside a test, with no worker and no sleeping."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence

from stoker import checks
from stoker.app import App
from stoker.checks import Duration
from stoker.twins import in_thread
from stoker.worker.inline import Drain

__all__ = ["adrain", "drain"]


def drain(app: App, *, advance: Duration = 0, queues: Sequence[str] | None = None) -> int:
    """Run all that is due in this thread, and whatever that enqueues. Returns the number of runs.

    `advance` also moves the app's clock on by that much, stopping wherever a job falls due. The clock stays moved.
    """
    return Drain(app, queues).run(checks.seconds("advance", advance))


async def adrain(app: App, *, advance: Duration = 0, queues: Sequence[str] | None = None) -> int:
    """The same for async tests. Coroutines run on the caller's loop, and plain functions on a thread."""
    draining = Drain(app, queues, asyncio.get_running_loop())
    return await in_thread(draining.run, checks.seconds("advance", advance))
