import asyncio
from typing import Any

from benchmarks.runtime.probe import started
from benchmarks.runtime.setting import MEASURE, URL, next_payload
from stoker import App, Keep

KEEPS_RECORDS = MEASURE != "drain-nothing"
CONCURRENCY = {"drain-def": [], "drain-isolated": ["--concurrency", "2"]}.get(MEASURE, ["--concurrency", "100"])
WORKER = ["-m", "stoker", "worker", f"{__name__}:app", "--log-level", "warning", *CONCURRENCY]

app = App(URL) if KEEPS_RECORDS else App(URL, keep_completed=Keep.NOTHING)


@app.task
async def coroutine(payload: dict[str, Any]) -> None:
    started()


@app.task
def plain(payload: dict[str, Any]) -> None:
    started()


@app.task(isolated=True)
def isolated(payload: dict[str, Any]) -> None:
    started()


task = {"drain-def": plain, "drain-isolated": isolated}.get(MEASURE, coroutine)


async def enqueue() -> None:
    task.enqueue(next_payload())


async def enqueue_many(count: int) -> None:
    app.enqueue_many(task.prepare(next_payload()) for _ in range(count))


async def enqueue_concurrently(count: int) -> None:
    await asyncio.gather(*(task.aenqueue(next_payload()) for _ in range(count)))


async def unfinished() -> int:
    counts = app.queue("default").counts()
    return sum(counts.values()) - counts["completed"]


if KEEPS_RECORDS:

    async def completed() -> int:
        return app.queue("default").counts()["completed"]
