from typing import Any

import dramatiq
from dramatiq.brokers.redis import RedisBroker

from benchmarks.runtime.probe import started
from benchmarks.runtime.setting import URL, next_payload

WORKER = ["-m", "dramatiq", __name__, "--processes", "1", "--threads", "8"]

broker = RedisBroker(url=URL)
dramatiq.set_broker(broker)


@dramatiq.actor
def task(payload: dict[str, Any]) -> None:
    started()


async def enqueue() -> None:
    task.send(next_payload())


async def enqueue_many(count: int) -> None:
    for _ in range(count):
        task.send(next_payload())


async def unfinished() -> int:
    # A message stays in this hash until it is acknowledged.
    return broker.client.hlen("dramatiq:default.msgs")
