"""Async twins of the calls that reach the store. Stores block, so a twin runs its call on a thread."""

import contextvars
import functools
import os
import threading
from collections import deque
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any
lazy import asyncio

from stoker.threads import start_thread

_MOST_THREADS = 64


class _Threads:
    """Our own, so that a slow store does not use up the loop's.

    An executor would do, but it takes longer to hand over a call than a local store takes to answer it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._calls: deque[tuple[Callable[[], Any], asyncio.Future[Any]]] = deque()
        self._alarms: list[threading.Lock] = []  # of the idle threads; the last to rest is the first to be woken
        self._count = 0

    def submit[T](self, call: Callable[[], T]) -> asyncio.Future[T]:
        answer: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        with self._lock:
            if self._alarms:
                self._alarms.pop().release()
            elif self._count < _MOST_THREADS:
                start_thread("call", self._serve)
                self._count += 1
            self._calls.append((call, answer))
        return answer

    def _serve(self) -> None:
        alarm = threading.Lock()
        alarm.acquire()
        while True:
            with self._lock:
                work = self._calls.popleft() if self._calls else None
                if work is None:
                    self._alarms.append(alarm)
            if work:
                _run(*work)
                del work  # or its arguments would live for as long as we are idle
            else:
                alarm.acquire()


def _run[T](call: Callable[[], T], answer: asyncio.Future[T]) -> None:
    if answer.cancelled():
        return
    try:
        settle = functools.partial(answer.set_result, call())
    except BaseException as error:
        settle = functools.partial(answer.set_exception, RuntimeError(error) if type(error) is StopIteration else error)

    def deliver() -> None:
        if not answer.cancelled():
            settle()

    with suppress(RuntimeError):  # the loop has closed
        answer.get_loop().call_soon_threadsafe(deliver)


@functools.cache
def _threads(process: int) -> _Threads:
    return _Threads()  # one per process, as no thread survives a fork


async def in_thread[**P, T](call: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    return await _threads(os.getpid()).submit(functools.partial(contextvars.copy_context().run, call, *args, **kwargs))


def twin[**P, T](method: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    @functools.wraps(method)
    async def awaitable(*args: P.args, **kwargs: P.kwargs) -> T:
        return await in_thread(method, *args, **kwargs)

    awaitable.__name__ = f"a{method.__name__}"
    return awaitable
