"""A filled store, and the things that a call needs to find in it."""

import json
from functools import cached_property
from pathlib import Path

from benchmarks.filling import fill, note_for
from benchmarks.interfaces.shop import app, task
from stoker import Delivery, Job, Prepared


class Scene:
    def __init__(self, folder: Path, stored: int, queues: int, payload: int) -> None:
        self.folder, self.note = folder, note_for(payload)
        self.count = min(1000, 10_000_000 // payload)
        self.arguments = {"order_id": 7, "note": self.note}
        self.queue, self.inbox = app.any_queue("queue0"), app.any_queue("messages")
        fill(app, stored, queues, payload)

    @cached_property
    def completed(self) -> str:
        return app.jobs.query(status="completed", limit=1)[0].id

    @cached_property
    def deep_cursor(self) -> str | None:
        """Past every job that waits."""
        return app.jobs.query(status="completed", limit=1).next_cursor

    def filled(self) -> None:
        app.settings.need_jobs("A filled store")

    def file(self, lines: int) -> Path:
        (path := self.folder / "jobs.jsonl").write_text(f"{json.dumps(self.arguments)}\n" * lines)
        return path

    def many(self) -> list[Prepared[None]]:
        return [task.prepare(number, self.note) for number in range(self.count)]

    def clear(self) -> None:
        """So that the store does not grow from call to call."""
        if app.settings.keeps_jobs:
            app.jobs.delete(queue=["new", "messages"])
            self.queue.resume()

    def waiting(self) -> Job[None]:
        return task.enqueue(7, self.note)

    def cancelled(self) -> Job[None]:
        (job := self.waiting()).cancel()
        return job

    def many_waiting(self) -> None:
        self.clear()
        app.enqueue_many(self.many())

    def many_cancelled(self) -> None:
        self.many_waiting()
        app.jobs.cancel(queue="new")

    def pushed(self) -> None:
        app.settings.need_jobs("Taking a message")
        self.inbox.push(self.arguments)

    def taken(self) -> Delivery | None:
        self.pushed()
        return self.inbox.take()

    def cached(self) -> None:
        app.cache.set("order", self.arguments)
