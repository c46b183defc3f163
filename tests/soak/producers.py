"""Enqueueing and cancelling straight through the faults, with a record of each answer."""

import asyncio
import itertools
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from random import Random

from stoker import App, Job, StoreUnavailable

from . import mix
from .evidence import Order


class Producers:
    """Spreads the jobs over the seconds, and goes on until that many were acknowledged."""

    def __init__(self, app: App, seed: int, jobs: int, seconds: float, stop: threading.Event) -> None:
        self.orders: list[Order] = []
        self._app, self._seed, self._jobs, self._seconds, self._stop = app, seed, jobs, seconds, stop
        self._acknowledged = [0, 0, 0]  # by each producer
        self._to_cancel: queue.PriorityQueue[tuple[float, int, Order, Job]] = queue.PriorityQueue()
        self._recent: list[deque[Order]] = [deque(maxlen=3) for _ in self._acknowledged]  # to wait for
        self._began = time.monotonic()
        self._finished: set[int] = set()

    @property
    def duties(self) -> list[Callable[[], None]]:
        return [self._send_singly, self._send_concurrently, self._send_in_bulk, self._cancel]

    @property
    def are_done(self) -> bool:
        return len(self._finished) == len(self._acknowledged)

    def _send_singly(self) -> None:
        for [order] in self._batches(0, largest=1, share=0.04):
            with suppress(StoreUnavailable):
                self._note(0, order, self._app.enqueue(**_request(order, order)))

    def _send_concurrently(self) -> None:
        async def send(order: Order) -> None:
            with suppress(StoreUnavailable):
                self._note(1, order, await self._app.aenqueue(**_request(order, order)))

        async def send_all() -> None:
            for batch in self._batches(1, largest=60, share=0.16):
                await asyncio.gather(*map(send, batch))

        asyncio.run(send_all())

    def _send_in_bulk(self) -> None:
        for batch in self._batches(2, largest=500, share=None):
            with suppress(StoreUnavailable):
                jobs = self._app.enqueue_many(self._app.prepare(**_request(order, batch[0])) for order in batch)
                for order, job in zip(batch, jobs, strict=True):
                    self._note(2, order, job)

    def _batches(self, producer: int, largest: int, share: float | None) -> Iterator[list[Order]]:
        """One without a share makes up for the others, so that a slow disk does not stretch the run."""
        rng, counts = Random(f"{self._seed} producer {producer}"), self._acknowledged
        orders = mix.orders(rng, itertools.count(producer, len(counts)))
        try:
            while sum(counts) < self._jobs and not self._stop.is_set():
                due = self._jobs * (time.monotonic() - self._began) / self._seconds
                if counts[producer] > due * share if share else sum(counts) > due:
                    time.sleep(0.005)
                    continue
                batch = list(itertools.islice(orders, rng.randint(1, largest)))
                for order in batch:
                    if order.task == "merge":
                        order.after = [parent.id for parent in self._recent[producer]]
                        order.arguments = {"parents": [parent.number for parent in self._recent[producer]]}
                self.orders.extend(batch)
                yield batch
                if batch[0].id is None:
                    time.sleep(0.05)
        finally:
            self._finished.add(producer)

    def _note(self, producer: int, order: Order, job: Job) -> None:
        if job.duplicate:
            order.duplicate_of = job.id
            return
        order.id = job.id
        self._acknowledged[producer] += 1
        if order.task in ("aquick", "sleepy", "asleepy", "keyed") and order.cancel_after is None:
            self._recent[producer].append(order)
        if order.cancel_after is not None:
            self._to_cancel.put((time.monotonic() + order.cancel_after, order.number, order, job))

    def _cancel(self) -> None:
        while not (self._stop.is_set() or (self.are_done and self._to_cancel.empty())):
            if self._to_cancel.empty() or self._to_cancel.queue[0][0] > time.monotonic():
                time.sleep(0.005)
                continue
            *_, order, job = self._to_cancel.get()
            with suppress(StoreUnavailable):
                order.cancel_answer = job.cancel()
                order.cancel_answered_at = time.monotonic()


def _request(order: Order, first_of_call: Order) -> dict:
    order.call, order.sent_at = first_of_call.number, time.monotonic()
    options = {"delay": order.delay} if order.delay else {}
    options |= {"after": order.after} if order.after else {}
    return {"name": order.task, "arguments": {"number": order.number, **order.arguments}, **options}
