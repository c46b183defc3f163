"""A worker's start and end."""

import asyncio
import socket
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from stoker.errors import StokerError, Unsupported
from stoker.stores.rows import Row
from stoker.threads import start_thread
from stoker.twins import in_thread
from stoker.worker import protocol
from stoker.worker.config import WorkerConfig
from stoker.worker.dispatcher import CANNOT_ISOLATE
from stoker.worker.exchanger import Exchanger
from stoker.worker.plans import plan_for
from stoker.worker.protocol import Board
lazy from stoker.app import App

_TIME_TO_DIE = 0.8
_TIME_TO_TIDY = 5.0
_TIME_TO_GIVE_UP = 3.0  # after a second signal, on a store that does not answer


class Supervisor:
    """Make and run it on one event loop, which it should have to itself. All its state lives on that loop."""

    def __init__(self, app: App, config: WorkerConfig, address: str | None) -> None:
        self._app, self._config, self._loop = app, config, asyncio.get_running_loop()
        self._can_isolate = address is not None
        self._tasks: set[asyncio.Task[None]] = set()
        self._broken: asyncio.Future[None] = self._loop.create_future()
        self._stopping = asyncio.Event()
        self._grace_ends = self._give_up_at = float("inf")
        self._exchanger = exchanger = Exchanger(app, config, address, self._spawn, self.stop)
        self.crew, self._upkeep, self._lookout = exchanger.crew, exchanger.upkeep, exchanger.lookout
        self._vitals = self._lookout.vitals

    async def run(self, on_ready: Callable[[], object], runner: tuple[socket.socket, Board] | None = None) -> bool:
        """Work until stopped, and say whether every outcome was stored. `runner` is one inside this process."""
        self._app.health.workers.append(self._vitals)
        life = self._loop.create_task(self._live(on_ready, runner))
        try:
            endings: list[asyncio.Future[Any]] = [life, self._broken]
            await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
            if self._broken.done():
                self._broken.result()
            return life.result()
        finally:
            self._app.health.workers.remove(self._vitals)
            self._exchanger.stop_claiming()
            for station in self.crew.stations:
                station.kill()
            for task in (life, *self._tasks):
                task.cancel()
            await asyncio.gather(life, *self._tasks, return_exceptions=True)

    def stop(self, *, at_once: bool = False) -> None:
        """Claim no more, and give running jobs the grace to finish; or interrupt them at once."""
        now = time.monotonic()
        self._grace_ends = min(self._grace_ends, now if at_once else now + self._config.grace)
        if at_once:
            self._give_up_at = min(self._give_up_at, now + _TIME_TO_GIVE_UP)
        self._exchanger.stop_claiming()
        self._stopping.set()

    def _spawn(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        def finished(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            if not task.cancelled() and (error := task.exception()) and not self._broken.done():
                self._broken.set_exception(error)

        task = self._loop.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(finished)
        return task

    # Starting and ending.

    async def _live(self, on_ready: Callable[[], object], runner: tuple[socket.socket, Board] | None) -> bool:
        starting = self._spawn(self._start(runner))
        await asyncio.wait([starting, self._spawn(self._until_stopping())], return_when=asyncio.FIRST_COMPLETED)
        if not starting.done():
            return True
        starting.result()
        self._vitals.begin()
        on_ready()
        upkeep = self._upkeep
        beating = self._spawn(upkeep.keep_beating())
        exchanger = self._exchanger
        for duty in (exchanger.keep_exchanging, exchanger.keep_admitting, *upkeep.duties, *self._lookout.duties):
            self._spawn(duty())
        start_thread("watch", exchanger.listen)
        await self._stopping.wait()
        is_settled = await self._wind_down()
        beating.cancel()
        if is_settled:
            await self._until(self._spawn(self._sign_off()).done, self._app.settings.timeout)
        return is_settled

    async def _until_stopping(self) -> None:
        await self._stopping.wait()

    async def _start(self, runner: tuple[socket.socket, Board] | None) -> None:
        app = self._app
        for task in app.tasks.values():
            task.signature  # noqa: B018 - fails now if an annotation cannot be resolved
        own_queues = {name: app.policy(name).queue for name in app.tasks}
        served = [Row("", queue, name, b"") for name, queue in own_queues.items() if queue in self._config.queues]
        isolated = [row.name for row in served if plan_for(app, row).isolated]
        if isolated and not self._can_isolate:
            raise Unsupported(CANNOT_ISOLATE.format(task=isolated[0]))
        if not app.tasks:
            app.logger.warning("The app has no tasks. Import the modules that declare them where the app is made.")
        if runner is not None:
            self.crew.adopt(*runner)
        self._lookout.begin()
        self.crew.staff()
        self.crew.grow_pool(bool(isolated))
        self._spawn(self._exchanger.keep_ticking())
        for warning in await in_thread(app.store.open):
            app.logger.warning(warning)
        await in_thread(self._exchanger.desk.catch_up)
        await self.crew.started
        await self._upkeep.begin()

    async def _wind_down(self) -> bool:
        crew, ledger, logger = self.crew, self._exchanger.ledger, self._app.logger
        self._exchanger.dispatcher.take_back(list(ledger.tickets.values()))
        for station in crew.stations:
            station.send(protocol.Recall())
        if running := len(crew.running()):
            logger.info(f"Stopping. Waiting up to {self._config.grace:g} s for {running} running jobs.")
        await self._until(lambda: not ledger.tickets or time.monotonic() >= self._grace_ends)
        if ledger.tickets:
            logger.warning(f"Interrupting {len(ledger.tickets)} jobs, which go back to their queues.")
            crew.is_cut_short = True
            for station in crew.stations:
                if station.tickets:
                    station.stop(_TIME_TO_DIE)
            await self._until(lambda: not ledger.tickets)
        if not (is_settled := await self._until(self._exchanger.is_all_stored, self._app.settings.timeout)):
            logger.error("The store could not be told about every job. Another worker will take them back.")
        is_hurried = crew.is_cut_short and not crew.has_events
        time_to_tidy = _TIME_TO_DIE if is_hurried else max(self._grace_ends - time.monotonic(), _TIME_TO_TIDY)
        await self._until(lambda: not crew.has_events, time_to_tidy)
        crew.dismiss(time_to_tidy)
        await self._until(lambda: not crew.stations)
        return is_settled

    async def _sign_off(self) -> None:
        with suppress(StokerError):
            await in_thread(self._upkeep.presence.leave)
        if self._config.burst:  # it may never have run long enough to get round to this
            await self._upkeep.tidy()

    async def _until(self, condition: Callable[[], bool], at_most: float = float("inf")) -> bool:
        deadline = time.monotonic() + at_most
        while not condition():
            if time.monotonic() >= min(deadline, self._give_up_at):
                return False
            await asyncio.sleep(0.002)
        return True
