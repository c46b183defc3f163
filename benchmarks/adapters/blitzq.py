from typing import Any

from blitzq import Queue

from benchmarks.runtime.probe import started
from benchmarks.runtime.setting import URL, next_payload

WORKER = ["-m", "blitzq", "worker", f"{__name__}:app", "--log-level", "WARNING"]
WORKER += ["--concurrency", "2000", "--batch-size", "1000"]

app = Queue(redis_url=URL, mode="reliable")


@app.task
async def task(payload: dict[str, Any]) -> None:
    started()


async def enqueue() -> None:
    await task.enqueue(next_payload())


async def enqueue_many(count: int) -> None:
    await task.enqueue_many([(next_payload(),) for _ in range(count)])


async def unfinished() -> int:
    return sum(queue.waiting + queue.in_progress for queue in await app.queue_stats(["default"]))
