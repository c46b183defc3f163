from typing import Any

from huey import SqliteHuey

from benchmarks.runtime.probe import started
from benchmarks.runtime.setting import SQLITE_PATH, next_payload

WORKER = ["-m", "huey.bin.huey_consumer", f"{__name__}.app", "--quiet", "--no-periodic"]
WORKER += ["--workers", "1", "--delay", "0.001", "--max-delay", "0.001"]

app = SqliteHuey(filename=SQLITE_PATH, fsync=True)


@app.task()
def task(payload: dict[str, Any]) -> None:
    started()


async def enqueue() -> None:
    task(next_payload())


async def enqueue_many(count: int) -> None:
    for _ in range(count):
        task(next_payload())


async def unfinished() -> int:
    # Huey deletes a job before it runs it, and stores no outcome for a task that returns None.
    return app.pending_count()
