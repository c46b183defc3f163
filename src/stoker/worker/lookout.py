"""What a supervisor notes for others to see: its vital signs, its metrics, and queues that nobody serves."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress

from stoker.engine.records import live_workers
from stoker.errors import StokerError
from stoker.observe.backlog import earliest_waiting
from stoker.observe.outcomes import Outcomes
from stoker.observe.vitals import Vitals
from stoker.stores.rows import WAITING, Filter, Move
from stoker.twins import in_thread
lazy from stoker.app import App
lazy from stoker.worker.config import WorkerConfig

_GAUGES_EVERY = 10.0
_LEASES_BETWEEN_LOOKS = 6
_REST = 1_000  # times as long as a look took
_MOST_QUEUES = 20  # in one look
_MOST_WARNINGS = 100
_JOBS_PER_QUEUE = 20


class Lookout:
    def __init__(self, app: App, config: WorkerConfig) -> None:
        self.vitals = Vitals(config.lease, app.settings.timeout)
        self.duties = [self._keep_looking_for_strays, self._finish_history]
        self.duties += [self._keep_gauging] * app.metrics.has_statsd
        self._app, self._config = app, config
        self._outcomes: Outcomes | None = None
        self._warned_of: set[str] = set()
        self._looked_up_to = ""

    def begin(self) -> None:
        if self._config.is_scraped or self._app.metrics.has_statsd:
            self._outcomes = Outcomes(self._app, self._config.queues)
            self._app.metrics.timed(self._app.store)

    def count(self, stored: Sequence[Move]) -> None:
        self._app.history.count(stored)
        if stored and self._outcomes is not None:
            self._outcomes.count(stored)

    async def _finish_history(self) -> None:
        try:
            await asyncio.Event().wait()  # duties are cancelled once the last outcome is stored
        finally:
            await in_thread(self._app.history.finish)

    async def _keep_gauging(self) -> None:
        while True:
            await in_thread(self._app.metrics.send_gauges)
            await asyncio.sleep(_GAUGES_EVERY)

    async def _keep_looking_for_strays(self) -> None:
        await asyncio.sleep(self._config.lease)  # workers that started with us get time to show themselves
        while len(self._warned_of) < _MOST_WARNINGS:
            took = 0.0
            with suppress(StokerError):
                took = await in_thread(self._look_for_strays)
            await asyncio.sleep(max(self._config.lease * _LEASES_BETWEEN_LOOKS, min(took * _REST, 3600)))

    def _look_for_strays(self) -> float:
        """Warn of our tasks' jobs on queues that no worker serves, and say how long that took."""
        app, store = self._app, self._app.store
        served = {*worker.queues for worker in live_workers(store)}.union(self._config.queues)
        began = time.monotonic()
        # By queue alone: with names, some stores would read every job.
        waiting = {tally.group[0] for tally in store.tally(Filter(statuses=[WAITING]), ["queue"])}
        in_turn = sorted(waiting - served - self._warned_of, key=lambda queue: (queue <= self._looked_up_to, queue))
        for queue in in_turn[:_MOST_QUEUES]:
            self._looked_up_to = queue
            if ours := [row.name for row in earliest_waiting(store, queue, _JOBS_PER_QUEUE) if row.name in app.tasks]:
                self._warned_of.add(queue)
                app.logger.warning(
                    f"Jobs of {ours[0]} are waiting on the queue {queue!r}, which no live worker serves. "
                    "Check the name, or start a worker with it in --queues."
                )
        return time.monotonic() - began
