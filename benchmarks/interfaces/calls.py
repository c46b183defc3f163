"""What is timed: one line of the table each, spelt for every interface that has it."""

import itertools
import os
from collections.abc import Callable
from typing import Any, NamedTuple

from benchmarks.filling import RARE_TASK
from benchmarks.interfaces.scene import Scene
from benchmarks.interfaces.shop import app, task
from stoker import Job


class Call(NamedTuple):
    """`s` is the scene, `x` is what `before` gave, and `on(thing)` has either its sync methods or their twins."""

    label: str
    python: Callable[[Scene, Any, Any], Any] | None  # of s, on and x
    http: str = ""  # the method and the path, formatted with s and x
    cli: str = ""  # likewise
    before: Callable[[Scene], Any] = lambda s: None  # each time, and not timed
    body: Callable[[Scene, Any], Any] | None = None  # of s and x
    django: str = ""  # a method of `interfaces.Django`
    at_once: int = 1


def _job(s: Scene, x: object) -> dict[str, Any]:
    return {"name": "order", "arguments": s.arguments}


def _schedule(s: Scene, name: str) -> dict[str, Any]:
    return {"name": name, "task": "order", "cron": "0 9 * * *", "arguments": s.arguments}


_names = (f"schedule{os.getpid()}-{number}" for number in itertools.count())

# fmt: off
PARTS = {
    "look": [
        Call("get", lambda s, on, x: on(app.jobs).get(x), "GET /api/jobs/{x}", "jobs show {x}",
             lambda s: s.completed, django="get_result"),
        Call("result", lambda s, on, x: on(x).result(), before=lambda s: Job(app, s.completed)),
        Call("first page", lambda s, on, x: on(app.jobs).query(), "GET /api/jobs", "jobs"),
        Call("deep page", lambda s, on, x: on(app.jobs).query(cursor=x), "GET /api/jobs?page[cursor]={x}",
             "jobs --cursor {x}", lambda s: s.deep_cursor),
        Call("a queue's failed", lambda s, on, x: on(app.jobs).query(queue="queue0", status="failed"),
             "GET /api/jobs?filter[queue]=queue0&filter[status]=failed", before=Scene.filled),
        Call("page by end", lambda s, on, x: on(app.jobs).query(sort="-finished_at"),
             "GET /api/jobs?sort=-finished_at"),
        Call("page of old cancelled", lambda s, on, x: on(app.jobs).query(status="cancelled"),
             "GET /api/jobs?filter[status]=cancelled"),
        Call("counts", lambda s, on, x: on(s.queue).counts(), "GET /api/queues/queue0"),
        Call("list queues", lambda s, on, x: on(app).queues(), "GET /api/queues", "queues"),
        Call("peek", lambda s, on, x: on(s.queue).peek()),
        Call("health", lambda s, on, x: on(app.health).report(), "GET /health"),
        Call("metrics", None, "GET /metrics"),
    ],
    "scan": [  # what no index serves
        Call("page by priority", lambda s, on, x: on(app.jobs).query(sort="-priority"), "GET /api/jobs?sort=-priority"),
        Call("page of a rare task", lambda s, on, x: on(app.jobs).query(name=RARE_TASK),
             f"GET /api/jobs?filter[name]={RARE_TASK}"),
        Call("aggregate by task", lambda s, on, x: on(app.jobs).aggregate(["name", "status"]),
             "GET /api/jobs/aggregate?by=name,status", "stats"),
        Call("search all by argument", lambda s, on, x: on(app.jobs).aggregate(arguments={"order_id": 1234}),
             "GET /api/jobs/aggregate?filter[arguments][order_id]=1234", "jobs --arg order_id=1234"),
    ],
    "enqueue": [
        Call("enqueue", lambda s, on, x: on(task).enqueue(7, s.note), "POST /api/jobs", "enqueue order --file {x}",
             lambda s: s.file(1), _job, "enqueue"),
        Call("enqueue, 64 at once", lambda s, on, x: on(task).enqueue(7, s.note), "POST /api/jobs",
             before=Scene.clear, body=_job, at_once=64),
        Call("enqueue, then commit", None, django="enqueue_in_transaction"),
        Call("enqueue many", lambda s, on, x: on(app).enqueue_many(s.many()), "", "enqueue order --file {x}",
             lambda s: s.clear() or s.file(s.count), django="enqueue_many_in_transaction"),
    ],
    "manage": [
        Call("cancel", lambda s, on, x: on(x).cancel(), "POST /api/jobs/{x.id}/cancel", "jobs cancel {x.id}",
             Scene.waiting),
        Call("retry", lambda s, on, x: on(x).retry(), "POST /api/jobs/{x.id}/retry", "", Scene.cancelled),
        Call("delete", lambda s, on, x: on(x).delete(), "DELETE /api/jobs/{x.id}", "", Scene.waiting),
        Call("cancel many", lambda s, on, x: on(app.jobs).cancel(queue="new"),
             "POST /api/jobs/cancel?filter[queue]=new", "jobs cancel --queue new", Scene.many_waiting),
        Call("retry many", lambda s, on, x: on(app.jobs).retry(queue="new", status="cancelled"),
             "POST /api/jobs/retry?filter[queue]=new&filter[status]=cancelled", "", Scene.many_cancelled),
        Call("delete many", lambda s, on, x: on(app.jobs).delete(queue="new"), "DELETE /api/jobs?filter[queue]=new",
             "", Scene.many_waiting),
        Call("pause", lambda s, on, x: on(s.queue).pause(), "POST /api/queues/queue0/pause", "queues pause queue0",
             lambda s: s.queue.resume()),
    ],
    "messages": [
        Call("pop", lambda s, on, x: on(s.inbox).pop(default=False), "GET /pop", before=Scene.pushed),
        Call("take", lambda s, on, x: on(s.inbox).take(), "GET /tpop", before=Scene.pushed),
        Call("commit", lambda s, on, x: on(s.inbox).commit(x.key), "GET /commit/{x.key}", before=Scene.taken),
        Call("length", lambda s, on, x: on(s.inbox).length(), "GET /length", before=Scene.pushed),
        Call("push", lambda s, on, x: on(s.inbox).push(s.arguments), "POST /push",
             body=lambda s, x: {"data": s.arguments}),
    ],
    "schedules": [
        Call("create a schedule", lambda s, on, x: on(app.schedules).create(**_schedule(s, x)), "POST /api/schedules",
             before=lambda s: next(_names), body=_schedule),
        Call("page of schedules", lambda s, on, x: on(app.schedules).query(limit=10),
             "GET /api/schedules?page[size]=10"),
    ],
    "cache": [
        Call("cache set", lambda s, on, x: on(app.cache).set("order", s.arguments)),
        Call("cache get", lambda s, on, x: on(app.cache).get("order", False), before=Scene.cached),
    ],
}
# fmt: on
