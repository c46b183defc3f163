"""Running one health check under its timeout."""

import inspect
import threading
import time
import weakref
from collections.abc import Awaitable, Callable, Collection, Mapping
from concurrent.futures import Future
from typing import Any, NamedTuple
lazy import asyncio
lazy import traceback

import msgspec

from stoker.errors import Unsupported
from stoker.forks import start_in_each_process
from stoker.loops import new_loop
from stoker.masking import masked, scrubbed
from stoker.threads import on_thread

Result = dict[str, Any]
type Loop = asyncio.AbstractEventLoop

_MOST_STUCK = 3
_LONGEST_ERROR = 500
_LONGEST_DETAILS = 64 << 10


def unhealthy(error: str) -> Result:
    text = scrubbed(error)[:_LONGEST_ERROR]
    return {"status": "unhealthy", "error": text.encode(errors="backslashreplace").decode()}


class Attempt(NamedTuple):
    future: Future[Result | None]  # None: there is nothing to check on this store
    deadline: float
    timeout: float

    def time_left(self) -> float:
        return max(self.deadline - time.monotonic(), 0)

    def result(self) -> Result | None:
        try:
            return self.future.result(self.time_left())
        except TimeoutError:
            return _timed_out(self.timeout)


def _timed_out(timeout: float) -> Result:
    return unhealthy(f"It timed out after {timeout:g} s.")


class Check:
    """Callers that ask at once share an attempt, so neither they nor a check that hangs can use up threads."""

    def __init__(
        self, function: Callable[[], object], timeout: float, probes: Collection[str], *, is_ours: bool = False
    ) -> None:
        self.function, self.timeout, self.probes, self.is_ours = function, timeout, probes, is_ours
        start_in_each_process(self)

    def start_afresh(self) -> None:
        self._lock = threading.Lock()
        self._running: list[Attempt] = []
        self._idle_loops: list[Loop] = []

    def start(self, loop: Loop | None = None) -> Attempt:
        """A coroutine runs on `loop`, or else on a loop that this check keeps."""
        with self._lock:
            running = self._running = [attempt for attempt in self._running if not attempt.future.done()]
            if not running or time.monotonic() >= running[-1].deadline + self._pause(len(running)):
                future = on_thread("check", lambda: self._run(loop))
                running.append(Attempt(future, time.monotonic() + self.timeout, self.timeout))
            return running[-1]

    def _pause(self, stuck: int) -> float:
        """It doubles with each run that hangs, so threads stay few and a recovery is still seen."""
        return 0 if stuck < _MOST_STUCK else self.timeout * (2 << (stuck - _MOST_STUCK))

    def _run(self, loop: Loop | None) -> Result | None:
        began = time.monotonic()
        try:
            value = self.function()
            if inspect.isawaitable(value):
                value = self._wait_for(value, loop)
            result = _result_of(value)
        except BaseException as error:
            if self.is_ours and isinstance(error, Unsupported):
                return None
            result = _raised(error)
        if (took := time.monotonic() - began) > self.timeout:  # so that all who ask get the same answer
            return _timed_out(self.timeout)
        return {"status": result["status"], "latency_ms": round(took * 1000, 2), **result}

    def _wait_for(self, pending: Awaitable[object], loop: Loop | None) -> object:
        async def finish() -> object:
            try:
                async with asyncio.timeout(self.timeout + 0.01):
                    return await pending
            except BaseException as error:  # SystemExit would end the caller's loop
                return _raised(error)

        if loop is not None:
            return asyncio.run_coroutine_threadsafe(finish(), loop).result()
        # The same loop each time, as a client that the check keeps is tied to the one that it first ran on.
        with self._lock:
            if not self._idle_loops:
                self._idle_loops.append(fresh := new_loop())
                weakref.finalize(self, _close, fresh)
            own = self._idle_loops.pop()
        try:
            return own.run_until_complete(finish())
        finally:
            self._idle_loops.append(own)


def _close(loop: Loop) -> None:
    if not loop.is_running():
        loop.close()


def _raised(error: BaseException) -> Result:
    message = str(traceback.TracebackException(type(error), error, None))  # which survives a faulty __str__
    return unhealthy(f"{type(error).__name__}: {message}" if message else type(error).__name__)


def _result_of(value: object) -> Result:
    if not isinstance(value, Mapping):
        return unhealthy("It returned False.") if value is False else {"status": "healthy"}
    raw = msgspec.json.encode({str(key): item for key, item in value.items()}, enc_hook=str)
    details = {"details": "left out for their size"} if len(raw) > _LONGEST_DETAILS else msgspec.json.decode(raw)
    result: Result = masked(details)
    return result | {"status": "unhealthy" if value.get("status") == "unhealthy" else "healthy"}
