"""Event loops of our own."""

import contextvars
from collections.abc import Callable, Coroutine
from typing import Any
lazy import asyncio
lazy from concurrent.futures import ThreadPoolExecutor


def new_loop() -> asyncio.AbstractEventLoop:
    try:
        import uvloop
    except ImportError:
        return asyncio.new_event_loop()
    return uvloop.new_event_loop()


def outside_any_loop[T](call: Callable[..., T], *args: object) -> T:
    """Call something that runs a loop: on this thread, unless that is running one already."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(contextvars.copy_context().run, call, *args).result()
    return call(*args)


def run_to_end[T](coroutine: Coroutine[Any, Any, T]) -> T:
    def run() -> T:
        with asyncio.Runner(loop_factory=new_loop) as runner:
            return runner.run(coroutine)

    return outside_any_loop(run)
