import json

import asyncpg
from pgqueuer import AsyncpgDriver, Job, PgQueuer, Queries

from benchmarks.runtime.probe import started
from benchmarks.runtime.setting import URL, next_payload

WORKER = ["-c", f"import uvloop; from {__name__} import work; uvloop.run(work())"]

connection: asyncpg.Connection
queries: Queries


async def work() -> None:
    queuer = PgQueuer(AsyncpgDriver(await asyncpg.connect(URL)))

    @queuer.entrypoint("task")
    async def task(job: Job) -> None:
        # It carries bytes, and leaves to its user the coding that the others do themselves.
        json.loads(job.payload)
        started()

    await queuer.run(batch_size=1000, max_concurrent_tasks=2000)


async def connect() -> None:
    global connection, queries
    connection = await asyncpg.connect(URL)
    queries = Queries(AsyncpgDriver(connection))
    await queries.install()


async def enqueue() -> None:
    await queries.enqueue("task", json.dumps(next_payload()).encode())


async def enqueue_many(count: int) -> None:
    await queries.enqueue(["task"] * count, [json.dumps(next_payload()).encode() for _ in range(count)], [0] * count)


async def unfinished() -> int:
    return await connection.fetchval("SELECT count(*) FROM pgqueuer")


async def completed() -> int:
    return await connection.fetchval("SELECT count(*) FROM pgqueuer_log WHERE status = 'successful'")
