"""Every call of the cache, on small and large values.

    python -m benchmarks.cache_calls [--store memory,sqlite,redis,postgres]

Each figure is the median time of a call, from one coroutine. "pattern" invalidates one of 2,000 entries by its prefix,
and "stats" lists them all. "page" is a GET through the middleware, to an application that takes no time.
"""

import argparse
import asyncio
import inspect
import itertools
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from benchmarks.stores import STORES
from stoker import App, Cache
from stoker.cache.asgi import CacheMiddleware

SIZES = {"100 B": 100, "10 kB": 10_000, "900 kB": 900_000}
ENTRIES = 2000
HEADERS = [(b"host", b"shop.example"), (b"user-agent", b"Mozilla/5.0"), (b"accept", b"*/*"), (b"referer", b"/")]


def calls_of(cache: Cache, size: int) -> dict[str, Callable[[int], object]]:
    """Each takes a number that no call has had before."""
    text = "x" * size

    @cache.cached(key="load:{number}")
    def load(number: int) -> str:
        return text

    @cache.cached(key="aload:{number}")
    async def aload(number: int) -> str:
        return text

    async def site(scope: Any, receive: Any, send: Any) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"%d" % size)]})
        await send({"type": "http.response.body", "body": text.encode()})

    async def ignore(*message: object) -> Any: ...

    def page(number: int) -> object:
        return middleware({"type": "http", "method": "GET", "path": f"/{number}", "headers": HEADERS}, ignore, ignore)

    middleware = CacheMiddleware(site, cache=cache, routes={"/*": 600})
    return {
        "set": lambda number: cache.set("one", text),
        "get": lambda number: cache.get("one"),
        "delete": lambda number: cache.delete("one"),
        "miss": load,
        "async miss": aload,
        "page miss": page,
        "page hit": lambda number: page(-size),
    }


async def microseconds(call: Callable[[int], object], numbers: itertools.count[int]) -> str:
    times, until = [], time.perf_counter() + 0.05
    while len(times) < 5 or time.perf_counter() < until:
        began = time.perf_counter()
        if inspect.isawaitable(pending := call(next(numbers))):
            await pending
        times.append(time.perf_counter() - began)
    return f"{statistics.median(times) * 1e6:>12,.0f}"


async def measure(name: str, cache: Cache) -> None:
    numbers = itertools.count()
    await asyncio.gather(*(cache.aset(f"user:{number}:name", number) for number in range(ENTRIES)))
    pattern = await microseconds(lambda number: cache.invalidate(f"user:{number % ENTRIES}:*"), numbers)
    await asyncio.gather(*(cache.aset(f"user:{number}:name", number) for number in range(ENTRIES)))
    stats = await microseconds(lambda number: cache.stats(), numbers)
    print(f"\n{name}: pattern {pattern.strip()}, stats {stats.strip()}")
    print(" " * 8 + "".join(f"{call:>12}" for call in calls_of(cache, 0)))
    for label, size in SIZES.items():
        cache.invalidate("*")
        print(f"{label:<8}" + "".join([await microseconds(call, numbers) for call in calls_of(cache, size).values()]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--store", default="memory,sqlite,redis,postgres", help=f"memory, {', '.join(STORES)}")
    print("Microseconds")
    for name in parser.parse_args().store.split(","):
        with ExitStack() as stack:
            url, folder = "memory://", Path(stack.enter_context(tempfile.TemporaryDirectory()))
            if name != "memory":
                url = stack.enter_context(stack.enter_context(STORES[name](sys.executable)).fresh(folder))
            app = App(url, cache=url)
            stack.callback(app.close)
            asyncio.run(measure(name, app.cache))


if __name__ == "__main__":
    main()
