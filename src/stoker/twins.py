"""Async twins of the calls that reach the store. Stores block, so a twin runs its call on a thread."""

from __future__ import annotations

import asyncio
import contextvars
import functools
import os
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


@functools.cache
def _threads(process: int) -> ThreadPoolExecutor:
    # Our own, so that a slow store does not use up the loop's; one per process, as none survives a fork.
    return ThreadPoolExecutor(64, thread_name_prefix="stoker")


async def in_thread(call: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    work = functools.partial(contextvars.copy_context().run, call, *args, **kwargs)
    return await asyncio.get_running_loop().run_in_executor(_threads(os.getpid()), work)


def twin(method: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    @functools.wraps(method)
    async def awaitable(*args: P.args, **kwargs: P.kwargs) -> T:
        return await in_thread(method, *args, **kwargs)

    awaitable.__name__ = f"a{method.__name__}"
    return awaitable
