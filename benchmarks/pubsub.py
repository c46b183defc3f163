"""Stoker on Pub/Sub, beside Google's own client on the same emulator.

    python -m benchmarks.pubsub [--jobs 20000] [--rounds 3]

Each drain is a process of its own, timed from its first job to its last: `stoker worker --concurrency 100`, or a
streaming pull whose callback decodes the JSON and acknowledges. The first round warms the emulator and is left out.
"""

import argparse
import itertools
import json
import os
import secrets
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

from benchmarks.trial import PAYLOAD
from stoker import App

PROJECT = "stoker-benchmark"
SINGLES = 200
_JOBS = "STOKER_BENCHMARK_JOBS"

app = App(f"pubsub://{PROJECT}")
_numbers, _began, _last = itertools.count(1), [], int(os.environ.get(_JOBS, 0))


def note_job() -> None:
    if (number := next(_numbers)) == 1:
        _began.append(time.perf_counter())
    elif number == _last:
        print(f"drained {time.perf_counter() - _began[0]}", flush=True)


@app.task(name="nothing")
async def nothing(number: int, payload: dict[str, Any]) -> None:
    note_job()


def subscribe(subscription: str) -> None:
    from google.cloud import pubsub_v1

    def handle(message: Any) -> None:
        json.loads(message.data)
        message.ack()
        note_job()

    pubsub_v1.SubscriberClient().subscribe(subscription, handle).result()


def rate(count: int, work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return count / (time.perf_counter() - began)


def drain_rate(count: int, *arguments: str) -> float:
    command, env = [sys.executable, "-m", *arguments], {**os.environ, _JOBS: str(count)}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as process:
        try:
            return count / float(next(line for line in process.stdout if line.startswith("drained")).split()[1])
        finally:
            process.kill()


def of_stoker(count: int) -> list[float]:
    app.reconfigure(namespace=f"n{secrets.token_hex(4)}")
    nothing.enqueue(0, PAYLOAD)
    single = rate(SINGLES, lambda: [nothing.enqueue(n, PAYLOAD) for n in range(SINGLES)])
    bulk = rate(count, lambda: app.enqueue_many((nothing.prepare(n, PAYLOAD) for n in range(count)), atomic=False))
    worker = ("stoker", "worker", "benchmarks.pubsub:app", "--namespace", app.namespace, "--concurrency", "100")
    return [single, bulk, drain_rate(count, *worker, "--log-level", "warning")]


def of_google(count: int) -> list[float]:
    from google.cloud import pubsub_v1

    name = f"n{secrets.token_hex(4)}"
    topic, subscription = f"projects/{PROJECT}/topics/{name}", f"projects/{PROJECT}/subscriptions/{name}"
    # Each at its best: no waiting for company when alone, and full requests in bulk.
    alone = pubsub_v1.PublisherClient(pubsub_v1.types.BatchSettings(max_messages=1))
    batching = pubsub_v1.PublisherClient(pubsub_v1.types.BatchSettings(max_messages=1000, max_latency=0.05))
    alone.create_topic(name=topic)
    with pubsub_v1.SubscriberClient() as subscriber:
        subscriber.create_subscription(name=subscription, topic=topic)

    def publish(client: Any, number: int) -> Any:
        return client.publish(topic, json.dumps({"number": number, "payload": PAYLOAD}).encode())

    publish(batching, 0).result()
    single = rate(SINGLES, lambda: [publish(alone, n).result() for n in range(SINGLES)])
    bulk = rate(count, lambda: [sent.result() for sent in [publish(batching, n) for n in range(count)]])
    return [single, bulk, drain_rate(count, "benchmarks.pubsub", "--subscribe", subscription)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--jobs", type=int, default=20_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--subscribe", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.subscribe:
        subscribe(options.subscribe)
        return

    from tests.support.servers.pubsub import PubSub

    with PubSub() as emulator:
        os.environ["PUBSUB_EMULATOR_HOST"] = emulator.host
        _, *rounds = [(of_stoker(options.jobs), of_google(options.jobs)) for _ in range(options.rounds + 1)]
    print(f"{'jobs/s':14}{'Stoker':>10}{'Google':>10}")
    for place, measure in enumerate(("enqueue", "bulk enqueue", "drain")):
        ours, theirs = (statistics.median(each[side][place] for each in rounds) for side in (0, 1))
        print(f"{measure:14}{ours:10,.0f}{theirs:10,.0f}{ours / theirs:8.0%}")


if __name__ == "__main__":
    main()
