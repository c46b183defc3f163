"""Counting the jobs of a search, and then changing exactly those. Both run in the background.

    bulk:KEY       what was asked, and how far it has come
    bulk:KEY:N     the ids that were counted, a page at a time

They are in the store so that any process can show the count and take the confirmation. All of them expire.
"""

import secrets
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from stoker.engine import moves
from stoker.engine.formats import first_id_at
from stoker.engine.settle import Decide
from stoker.errors import InvalidArguments, NotFound
from stoker.search import Search
from stoker.stores.clock import SECOND
from stoker.stores.rows import DELAYED, FAILED, FINISHED, LIVE, Order, Step, Write
from stoker.threads import on_thread
from stoker.web.dashboard.finding import Criteria
from stoker.web.dashboard.foreground import giving_way
from stoker.web.replies import Refusal
lazy from stoker.app import App

_PREFIX = "bulk:"
_CONFIRM_WITHIN, _KEPT_FOR = 900 * SECOND, 7200 * SECOND
_SILENT_TOO_LONG = 60 * SECOND  # beyond the store's timeout
_REPORT_EVERY = 0.4
_turns = threading.BoundedSemaphore(4)


class Action(NamedTuple):
    decide: Decide
    fits: Sequence[int]
    usual: Sequence[int]  # for a search that names no status


ACTIONS = {
    "retry": Action(moves.retried, (*FINISHED, DELAYED), (FAILED,)),
    "cancel": Action(moves.cancelled, LIVE, LIVE),
    "delete": Action(moves.deleted, LIVE + FINISHED, LIVE + FINISHED),
}


class Bulk(Struct):
    key: str
    action: str
    criteria: Criteria
    asked_at: int
    touched_at: int = 0
    stage: Literal["counting", "ready", "running", "done", "stopped"] = "counting"
    count: int = 0
    tasks: list[tuple[str, int]] = []  # the most common
    pages: int = 0
    handled: int = 0
    changed: int = 0
    problem: str = ""

    def search(self) -> Search:
        action, search = ACTIONS[self.action], self.criteria.search()
        statuses = [status for status in search.where.statuses or action.usual if status in action.fits]
        where = replace(search.where, statuses=statuses, id_below=first_id_at(self.asked_at + SECOND))
        return Search(where, search.tests)

    def page_key(self, number: int) -> str:
        return f"{_PREFIX}{self.key}:{number}"

    def written(self, now: int) -> Write:
        self.touched_at = now
        return Write(_PREFIX + self.key, msgspec.json.encode(self), self.asked_at + _KEPT_FOR)


def begin(app: App, action: str, criteria: Criteria) -> tuple[Bulk, Future[None]]:
    app.settings.need_records("Changing many jobs from the dashboard")
    if not criteria.given:
        raise InvalidArguments("Choose a status, a queue or a search first, so that no job is hit by mistake.")
    bulk = Bulk(secrets.token_hex(12), action, criteria, app.store.clock.now())
    bulk.search()  # refuses what is wrong with it
    return bulk, _in_background(app, bulk, _count, {})


def load(app: App, key: str) -> Bulk:
    return _load(app, key)[0]


def _load(app: App, key: str) -> tuple[Bulk, bytes]:
    raw = app.store.read([_PREFIX + key]).get(_PREFIX + key) if key.isalnum() and len(key) == 24 else None
    if raw is None:
        raise NotFound("This confirmation has expired. Search again.")
    bulk, now = msgspec.json.decode(raw, type=Bulk), app.store.clock.now()
    is_silent = now - bulk.touched_at > _SILENT_TOO_LONG + app.settings.timeout * SECOND
    if bulk.stage in ("counting", "running") and is_silent:
        bulk.stage, bulk.problem = "stopped", "The server that was working on it has gone."
    elif bulk.stage == "ready" and now - bulk.touched_at > _CONFIRM_WITHIN:
        bulk.stage, bulk.problem = "stopped", "It was not confirmed within 15 minutes of the count."
    return bulk, raw


def confirm(app: App, key: str) -> Future[None] | None:
    """None if it is not ready, or was confirmed already."""
    bulk, raw = _load(app, key)
    if bulk.stage != "ready":
        return None
    return _in_background(app, replace(bulk, stage="running"), _change, {_PREFIX + key: raw})


def _save(app: App, bulk: Bulk, pages: Sequence[Write] = ()) -> None:
    app.store.change([Step(writes=[*pages, bulk.written(app.store.clock.now())])])


def _in_background(app: App, bulk: Bulk, work: Callable[[App, Bulk], None], expect: dict[str, bytes]) -> Future[None]:
    def run() -> None:
        try:
            if is_ours:
                work(app, bulk)
        except Exception as error:
            bulk.stage, bulk.problem = "stopped", Refusal.of(error, app.logger).message
            _save(app, bulk)
        finally:
            _turns.release()

    if not _turns.acquire(blocking=False):
        raise Refusal(429, "Several searches are being counted or changed already. Try again when one has ended.")
    try:
        (is_ours,) = app.store.change([Step(expect, [bulk.written(app.store.clock.now())])])
        return on_thread("bulk", run)
    except BaseException:
        _turns.release()
        raise


def _count(app: App, bulk: Bulk) -> None:
    search, tasks = bulk.search(), Counter[str]()
    unsaved: list[Write] = []
    report_at = time.monotonic() + _REPORT_EVERY
    for rows in giving_way(app.store.find(search.where, Order())):
        if found := search.narrow(rows):
            ids = " ".join([row.id for row in found]).encode()
            unsaved.append(Write(bulk.page_key(bulk.pages), ids, bulk.asked_at + _KEPT_FOR))
            bulk.pages, bulk.count = bulk.pages + 1, bulk.count + len(found)
            tasks.update([row.name for row in found])
        if time.monotonic() > report_at:
            _save(app, bulk, unsaved)
            unsaved, report_at = [], time.monotonic() + _REPORT_EVERY
    bulk.stage, bulk.tasks = "ready", tasks.most_common(6)
    _save(app, bulk, unsaved)


def _change(app: App, bulk: Bulk) -> None:
    decide = bulk.search().only_matching(ACTIONS[bulk.action].decide)
    for key in giving_way(map(bulk.page_key, range(bulk.pages))):
        if not (ids := app.store.read([key]).get(key, b"").decode().split()):
            raise NotFound("The list of the jobs that were counted has expired.")
        rows = app.store.get(ids)
        settled = app.jobs.settle([rows[job_id] for job_id in ids if job_id in rows], decide)
        bulk.handled, bulk.changed = bulk.handled + len(ids), bulk.changed + len(settled.applied)
        _save(app, bulk, [Write(key, None)])
    bulk.stage = "done"
    _save(app, bulk)
