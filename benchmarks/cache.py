"""A hit through a caching decorator: Stoker beside cashews and diskcache, in one process.

    python -m benchmarks.cache [--store redis] [--rounds 5] [--seconds 0.2]

Unless the peers can be imported, it runs itself in an environment that it installs under `benchmarks/.peers/`.
Each round times Stoker and then the peer; the ratio is the median of the rounds' ratios.

The peers are at their defaults. In memory, cashews then hands every caller the same object, so one caller's change
reaches the next. "copying" is cashews with `pickle_type=default`, which keeps callers apart as Stoker does.
"""

import argparse
import asyncio
import importlib.util
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import environments, machine
from benchmarks.stores import STORES
from benchmarks.systems import System
from stoker import App

_FOR_SERVERS = (".[redis,postgres,mysql,mongo]", "trustme")
PEERS = System("cache", (), (), ("--editable", *_FOR_SERVERS, "cashews", "diskcache"), "defaults")
KEYS = 200
# The store, the peer, whether the function is a coroutine, and how many call it at once.
CASES = [
    ("memory", "cashews", True, 1),
    ("memory", "copying", True, 1),
    ("redis", "cashews", True, 1),
    ("redis", "cashews", True, 4),
    ("redis", "cashews", True, 50),
    ("sqlite", "diskcache", False, 1),
]

Decorator = Callable[[Any], Any]


class Product(NamedTuple):
    id: int
    name: str
    price: float
    tags: tuple[str, ...]
    stocked: bool


def rows(user: int, count: int) -> list[dict[str, Any]]:
    return [
        {"id": user + row, "name": f"product {row} of user {user}", "price": 9.99, "tags": ["a", "b"], "stocked": True}
        for row in range(count)
    ]


def frozen_rows(user: int, count: int) -> tuple[Product, ...]:
    return tuple(Product(**row | {"tags": tuple(row["tags"])}) for row in rows(user, count))


# What makes a result, and how many rows it has.
RESULTS = {"100 B": (rows, 1), "20 kB": (rows, 200), "20 kB, frozen": (frozen_rows, 200)}


@contextmanager
def decorators(store: str, peer: str) -> Iterator[tuple[Decorator, Decorator]]:
    """Stoker's and the peer's, on an empty store."""
    import cashews
    import diskcache

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        url = "memory://" if store == "memory" else stack.enter_context(STORES[store](sys.executable).fresh(folder))
        app = App(url, cache=url)
        stack.callback(app.close)
        if store == "sqlite":
            theirs = stack.enter_context(diskcache.Cache(folder / "diskcache")).memoize(expire=3600)
        else:
            cache, in_memory = cashews.Cache(), "mem://?pickle_type=default" if peer == "copying" else "mem://"
            cache.setup(in_memory if store == "memory" else url)
            theirs = cache(ttl=3600)
        yield app.cache.cached(ttl=3600), theirs


async def timer(decorate: Decorator, is_async: bool, callers: int, result: str) -> Callable[[float], Awaitable[float]]:
    """Fill the cache, and give a function that measures hits per second."""
    loads, (make, count) = [], RESULTS[result]

    def plain(user: int, page: int = 0) -> Any:
        loads.append(user)
        return make(user, count)

    async def coroutine(user: int, page: int = 0) -> Any:
        return plain(user, page)

    plain.__annotations__["return"] = coroutine.__annotations__["return"] = make.__annotations__["return"]
    cached = decorate(coroutine if is_async else plain)

    async def call_each(first: int = 0, step: int = 1) -> None:
        for user in range(first, KEYS, step):
            await cached(user) if is_async else cached(user)

    async def rate(seconds: float) -> float:
        hits, began = 0, time.perf_counter()
        while (took := time.perf_counter() - began) < seconds:
            await asyncio.gather(*(call_each(first, callers) for first in range(callers)))
            hits += KEYS
        if len(loads) != KEYS:
            raise SystemExit(f"{len(loads)} loads for {KEYS} keys: not every call was a hit")
        return hits / took

    await call_each()
    await rate(0.01)
    return rate


async def compare(store: str, peer: str, is_async: bool, callers: int, result: str, options: argparse.Namespace) -> str:
    with decorators(store, peer) as both:
        timers = [await timer(decorate, is_async, callers, result) for decorate in both]
        rounds = [[await rate(options.seconds) for rate in timers] for _ in range(options.rounds)]
    ours, theirs = (statistics.median(rates) for rates in zip(*rounds, strict=True))
    return f"{ours:>10,.0f}{theirs:>10,.0f}{statistics.median(a / b for a, b in rounds):>7.2f}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--store", choices=sorted({case[0] for case in CASES}))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.2, help="for each system in each round")
    options = parser.parse_args()
    if not all(map(importlib.util.find_spec, ("cashews", "diskcache"))):
        home = environments.install(PEERS, sys.executable)
        return subprocess.call([home.interpreter, "-m", "benchmarks.cache", *sys.argv[1:]], env=home.variables)

    print(f"{machine.describe()}; Python {sys.version.split()[0]}\nHits per second")
    print(f"{'store':<8}{'calls':<14}{'result':<15}{'peer':<10}{'Stoker':>10}{'peer':>10}{'ratio':>7}")
    for store, peer, is_async, callers in CASES:
        for result in RESULTS:
            if options.store in (None, store):
                figures = asyncio.run(compare(store, peer, is_async, callers, result, options))
                calls = f"{'async' if is_async else 'def'}, {callers}"
                print(f"{store:<8}{calls:<14}{result:<15}{peer:<10}{figures}", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
