"""What a worker does besides running jobs: heartbeats, schedules, rescuing dead workers' jobs, and retention."""

import asyncio
import os
import socket
import threading
import time
from collections.abc import Callable
from functools import partial

import msgspec

from stoker.checks import as_datetime
from stoker.engine import moves, unlinking
from stoker.engine.formats import LEASE_HOLDER
from stoker.engine.records import RunningInfo, WorkerInfo
from stoker.engine.retention import prune
from stoker.engine.settle import decide_and_settle
from stoker.errors import StokerError
from stoker.logs import Logger
from stoker.messages import keeping
from stoker.schedules.firing import Firing
from stoker.stores.clock import SECOND
from stoker.stores.rows import ACTIVE, WORKER_RECORDS, Move, Row
from stoker.twins import in_thread
lazy from stoker.worker.config import WorkerConfig
lazy from stoker.worker.desk import Desk

_RETENTION_EVERY = 5.0
_REMIND_EVERY = 30.0
_NOTICES_EVERY = 0.5
_NOTICES_WHILE_UNUSED = 1.0


class Presence:
    """The record that says that a worker is alive."""

    def __init__(self, desk: Desk, config: WorkerConfig) -> None:
        self._desk, self._config = desk, config
        self._started_at = 0
        self._lock = threading.Lock()  # a beat that is under way must not land after we leave
        self._has_left = False

    def beat(self, running: list[RunningInfo], *, stopping: bool) -> list[str]:
        """Returns the workers that hold jobs and have no such record."""
        desk, config = self._desk, self._config
        now = desk.store.clock.now()
        self._started_at = self._started_at or now
        info = WorkerInfo(
            desk.worker, socket.gethostname(), os.getpid(), desk.lanes.queues, config.processes, config.concurrency,
            as_datetime(self._started_at), as_datetime(now), stopping, running,
        )  # fmt: skip
        with self._lock:
            if self._has_left:
                return []
            absent = desk.store.heartbeat(desk.worker, msgspec.json.encode(info), config.lease)
        return [worker for worker in absent if not worker.startswith(LEASE_HOLDER)]

    def leave(self) -> None:
        with self._lock:
            self._has_left = True
        self._desk.store.leave(self._desk.worker)


class Contact:
    """Whether the store answers, logged when that changes."""

    def __init__(self, logger: Logger) -> None:
        self._logger = logger
        self._failing: set[str] = set()
        self._lost_at = self._logged_at = 0.0

    @property
    def is_lost(self) -> bool:
        return bool(self._failing)

    def failed(self, activity: str, error: StokerError) -> None:
        now = time.monotonic()
        if not self._failing:
            self._lost_at, self._logged_at = now, -_REMIND_EVERY
        self._failing.add(activity)
        if now - self._logged_at >= _REMIND_EVERY:
            self._logged_at = now
            self._logger.warning(f"The store is unavailable; the worker keeps trying. {activity} failed: {error}")

    def worked(self, activity: str) -> None:
        if activity in self._failing:
            self._failing.remove(activity)
            if not self._failing:
                self._logger.warning(f"The store is back, after {time.monotonic() - self._lost_at:.1f} s.")


class Upkeep:
    def __init__(
        self,
        desk: Desk,
        config: WorkerConfig,
        contact: Contact,
        running: Callable[[], list[RunningInfo]],
        on_news: Callable[[list[Move]], None],
    ) -> None:
        self.presence = Presence(desk, config)
        self.is_stopping = False
        self.safe_until = 0.0  # no job may start later, since by then we may be taken for dead
        self._desk, self._lease, self._contact = desk, config.lease, contact
        self._running, self._on_news = running, on_news
        self._in_touch_since = self._beat_at = 0.0
        self._dead: asyncio.Queue[list[str]] = asyncio.Queue(1)
        self.duties = [self._keep_rescuing, self._keep_up_to_date, self._keep_tidying]
        self._firing, self._is_burst = Firing(desk.app, desk.worker), config.burst
        if not config.burst and desk.app.settings.keeps_records:
            self.duties.append(self._keep_firing)

    async def begin(self) -> None:
        """What must be done before the first claim."""
        await self._beat()
        if not self._desk.app.settings.keeps_records:
            return
        await in_thread(self._firing.begin, lasting=0 if self._is_burst else None)
        if self._is_burst:
            await in_thread(self._firing.fire_all)
            await self._beat()  # that may have taken a while

    async def _beat(self) -> None:
        sent_at = time.monotonic()
        absent = await in_thread(self.presence.beat, self._running(), stopping=self.is_stopping)
        now = time.monotonic()
        was_unsafe = now >= self.safe_until
        if now - self._beat_at > self._lease / 2:
            self._in_touch_since = now
        self._beat_at, self.safe_until = now, sent_at + self._lease * 0.8
        # After an outage everyone looks dead. Each gets a whole lease to show otherwise.
        if absent and now - self._in_touch_since >= self._lease and not self._dead.full():
            self._dead.put_nowait(absent)
        if was_unsafe:
            self._on_news([])

    async def keep_beating(self) -> None:
        while True:
            await asyncio.sleep(min(self._lease / 8, 1))
            try:
                await self._beat()
                self._contact.worked("A heartbeat")
            except StokerError as error:
                self._beat_at = 0
                self._contact.failed("A heartbeat", error)

    async def _keep_firing(self) -> None:
        firing, clock = self._firing, self._desk.store.clock
        look_at = time.monotonic() + _NOTICES_EVERY
        while not self.is_stopping:
            if firing.next_due <= clock.estimate():
                if (made := await self.attempt("Firing schedules", firing.fire)) is None:
                    await asyncio.sleep(_NOTICES_EVERY)
                elif made:
                    self._on_news([])
            if time.monotonic() >= look_at:
                await self.attempt("Looking for changed schedules", firing.catch_up)
                look_at = time.monotonic() + (_NOTICES_EVERY if firing.is_in_use else _NOTICES_WHILE_UNUSED)
            wait = min((firing.next_due - clock.estimate()) / SECOND, look_at - time.monotonic())
            # The loop's timer may fire a moment early.
            await asyncio.sleep(wait + 0.001 if wait > 0 else 0)

    async def _keep_rescuing(self) -> None:
        while True:
            for worker in await self._dead.get():
                if rescued := await self.attempt("A rescue", partial(self._rescue, worker)):
                    self._desk.app.logger.warning(f"Worker {worker} is dead. Took back its {len(rescued)} jobs.")
                    self._on_news(rescued)

    def _rescue(self, worker: str) -> list[Move]:
        app, store = self._desk.app, self._desk.store
        held = store.held(worker)
        rescued: list[Move] = []

        def take_back(row: Row, now: int) -> Move | None:
            if row.status != ACTIVE or row.worker != worker:
                return None
            return app.retaining(moves.interrupted(row, now, f"Its worker ({worker}) was lost", lost=True))

        ids = sorted(held)
        while ids and not (app.settings.keeps_records and store.read([WORKER_RECORDS + worker])):
            batch, ids = ids[:500], ids[500:]
            rescued += decide_and_settle(store, list(store.get(batch).values()), take_back).moves
        return rescued

    async def _keep_up_to_date(self) -> None:
        while True:
            await asyncio.sleep(1)
            # Left to a heartbeat, this could wait on a silent connection for longer than the lease.
            await self.attempt("Reading the store's clock", self._desk.store.clock.renew_early)
            if await self.attempt("Looking for changes", self._desk.catch_up):
                self._on_news([])

    async def _keep_tidying(self) -> None:
        while True:
            await self.tidy()
            await asyncio.sleep(max(_RETENTION_EVERY, len(self._desk.lanes.queues) / 10))

    async def tidy(self) -> None:
        app = self._desk.app
        if not app.settings.keeps_jobs:
            return
        while (linked := await self.attempt("Retention", self._desk.intake.link_for_others)) and linked.seen:
            self._on_news(linked.endings)
        if linked is None:
            return
        for queue in self._desk.lanes.queues:
            if (policy := await self.attempt("Retention", partial(keeping.for_worker, app, queue))) is None:
                continue
            batches = prune(app.store, queue, policy)
            while await self.attempt("Retention", partial(next, batches, 0)):
                pass
        while await self.attempt("Retention", partial(unlinking.tidy, app.store)):
            pass
        await self.attempt("Retention", self._desk.lanes.forget_empty)

    async def attempt[T](self, activity: str, call: Callable[[], T]) -> T | None:
        try:
            return await in_thread(call)
        except StokerError as error:
            if not self._contact.is_lost:
                self._desk.app.logger.warning(f"{activity} failed, and will be tried again: {error}")
            return None
