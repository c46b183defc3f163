"""The tasks of `conditions`, apart from it, so that a worker's memory holds no benchmark."""

import asyncio
from typing import Any

from stoker import App, Backoff, Keep, current_job

app = App(backoff=Backoff.fixed(0))
app.queue("default", keep_completed=Keep())


@app.task(name="nothing")
async def nothing(payload: Any) -> None:
    pass


@app.task(name="sleep")
async def sleep(seconds: float) -> None:
    await asyncio.sleep(seconds)


@app.task(name="flaky")
async def flaky(fails: bool) -> None:
    if fails and current_job().attempt == 1:
        raise ConnectionError("on purpose")
