"""A worker inside the caller's process: the same supervisor on one thread, and the same runner beside it."""

import asyncio
import socket
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Self

from stoker.errors import ConfigError
from stoker.loading import address_of
from stoker.logs import log_error
from stoker.loops import run_to_end
from stoker.threads import on_thread
from stoker.twins import in_thread
from stoker.worker.config import WorkerConfig
from stoker.worker.crew import cells_for
from stoker.worker.protocol import Board
from stoker.worker.runner import Runner
from stoker.worker.supervisor import Supervisor
lazy from stoker.app import App


class EmbeddedWorker:
    """With `async with`, coroutines run on the caller's event loop; with `with`, on a thread of their own.

    Leaving the block lets running jobs finish, for up to the grace.
    """

    def __init__(self, app: App, config: WorkerConfig) -> None:
        self._app, self._config = app, config
        self._shift: _Shift | None = None

    def _begin(self) -> _Shift:
        if self._shift is not None:
            raise ConfigError("This worker is already running.")
        self._shift = _Shift(self._app, self._config)
        return self._shift

    def __enter__(self) -> Self:
        shift = self._begin()
        self._runner_done = on_thread("runner", lambda: run_to_end(shift.serve()))
        try:
            shift.ready.result()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        shift, self._shift = self._shift, None
        if shift is not None:
            shift.stop()
            with suppress(TimeoutError):  # a coroutine that blocks its loop can only be left behind
                self._runner_done.result(timeout=1)

    async def __aenter__(self) -> Self:
        shift = self._begin()
        self._serving = asyncio.create_task(shift.serve())
        try:
            await in_thread(shift.ready.result)
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        shift, self._shift = self._shift, None
        if shift is not None:
            await in_thread(shift.stop)
            await self._serving


class _Shift:
    """One run of an embedded worker, from its start to its stop."""

    def __init__(self, app: App, config: WorkerConfig) -> None:
        self.ready: Future[None] = Future()
        self._app, self._config = app, config
        self._board = Board(bytearray(Board.size(cells_for(config))))
        self._supervisors_end, self._runners_end = socket.socketpair()
        self._stop: Future[Callable[[], object]] = Future()
        self._supervised = on_thread("supervisor", lambda: run_to_end(self._supervise()))

    def _fail(self, error: BaseException) -> bool:
        """Raise it from the `with`, if that is still waiting."""
        with suppress(InvalidStateError):
            self.ready.set_exception(error)
            return True
        return False

    async def serve(self) -> None:
        try:
            await Runner(self._app, self._runners_end, self._board, on_abandoned=lambda: None).serve()
        except Exception as error:
            if not self._fail(error) and self.ready.exception() is None:
                raise
        finally:
            with suppress(OSError):
                self._runners_end.shutdown(socket.SHUT_RDWR)
            self._runners_end.close()

    async def _supervise(self) -> None:
        loop = asyncio.get_running_loop()
        try:
            address = None if self._app.url == "memory://" else address_of(self._app)
            supervisor = Supervisor(self._app, self._config, address)
            self._stop.set_result(lambda: loop.call_soon_threadsafe(supervisor.stop))
            await supervisor.run(lambda: self.ready.set_result(None), (self._supervisors_end, self._board))
        except Exception as error:
            if not self._fail(error) and self.ready.exception() is None:
                log_error(self._app.logger, "The worker has stopped", error)
                raise
        finally:
            self._supervisors_end.close()
            with suppress(InvalidStateError):
                self._stop.set_result(lambda: None)

    def stop(self) -> None:
        with suppress(RuntimeError):  # it has stopped by itself
            self._stop.result()()
        self._supervised.result()
