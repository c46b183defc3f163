from typing import Any

from celery import Celery
from redis import Redis

from benchmarks.runtime.probe import started
from benchmarks.runtime.setting import MEASURE, URL, next_payload

POOL = ["--pool", "prefork", "--concurrency", "2"] if MEASURE == "drain-isolated" else ["--pool", "solo"]
WORKER = ["-m", "celery", "--app", f"{__name__}:app", "worker", "--loglevel", "WARNING", *POOL]
WORKER += ["--without-gossip", "--without-mingle", "--without-heartbeat"]

app = Celery(broker=URL)
app.conf.update(task_acks_late=True, task_ignore_result=True)
redis = Redis.from_url(URL)


@app.task
def task(payload: dict[str, Any]) -> None:
    started()


async def enqueue() -> None:
    task.delay(next_payload())


async def enqueue_many(count: int) -> None:
    for _ in range(count):
        task.delay(next_payload())


async def unfinished() -> int:
    return sum(redis.pipeline().llen("celery").hlen("unacked").execute())
