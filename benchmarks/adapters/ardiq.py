from typing import Any

from ardiq import Ardiq

from benchmarks.runtime.probe import started
from benchmarks.runtime.setting import URL, next_payload

# Its command line logs at level INFO or lower, which the other workers are spared.
WORKER = ["-c", f"import uvloop; from {__name__} import app; uvloop.run(app.run())"]

app = Ardiq(redis_url=URL, concurrency=100)


@app.task()
async def task(payload: dict[str, Any]) -> None:
    started()


async def enqueue() -> None:
    await task.enqueue(next_payload())


async def enqueue_many(count: int) -> None:
    await app.enqueue_many(task.prepare(next_payload()) for _ in range(count))


async def unfinished() -> int:
    # The length of its stream, where an entry stays until it is acknowledged.
    return await app.queue_size()
