from typing import Any

from taskito import Queue

from benchmarks.runtime.probe import started
from benchmarks.runtime.setting import SQLITE_PATH, next_payload

WORKER = ["-c", f"from {__name__} import app; app.run_worker()"]

app = Queue(db_path=SQLITE_PATH, workers=8, scheduler_batch_size=100, scheduler_poll_interval_ms=1)


@app.task()
def task(payload: dict[str, Any]) -> None:
    started()


async def enqueue() -> None:
    task.delay(next_payload())


async def enqueue_many(count: int) -> None:
    app.enqueue_many(task.name, [(next_payload(),) for _ in range(count)])


async def unfinished() -> int:
    stats = app.stats()
    return stats["pending"] + stats["running"]


async def completed() -> int:
    return app.stats()["completed"]
