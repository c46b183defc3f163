"""A hit through a caching decorator: Stoker beside cashews and diskcache, in one process.

    python -m benchmarks.cache [--store redis] [--rounds 5] [--seconds 0.2]

Unless the peers can be imported, it runs itself in an environment that it installs under `benchmarks/.peers/`.
All are at their defaults. Each round times Stoker and then the peer; the ratio is the median of the rounds' ratios.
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
from typing import Any

from benchmarks import environments, machine
from benchmarks.stores import STORES
from benchmarks.systems import System
from stoker import App

_FOR_SERVERS = (".[redis,postgres,mysql,mongo]", "trustme")
PEERS = System("cache", (), (), ("--editable", *_FOR_SERVERS, "cashews", "diskcache"), "defaults")
KEYS = 200
SIZES = {"100 B": 1, "20 kB": 200}  # rows in a result
# The store, the peer, whether the function is a coroutine, and how many call it at once.
CASES = [
    ("memory", "cashews", True, 1),
    ("redis", "cashews", True, 1),
    ("redis", "cashews", True, 4),
    ("redis", "cashews", True, 50),
    ("sqlite", "diskcache", False, 1),
]

Rows = list[dict[str, Any]]
Decorator = Callable[[Any], Any]


def rows(user: int, count: int) -> Rows:
    return [
        {"id": user + row, "name": f"product {row} of user {user}", "price": 9.99, "tags": ["a", "b"], "stocked": True}
        for row in range(count)
    ]


@contextmanager
def decorators(store: str) -> Iterator[tuple[Decorator, Decorator]]:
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
            peer = cashews.Cache()
            peer.setup("mem://" if store == "memory" else url)
            theirs = peer(ttl=3600)
        yield app.cache.cached(ttl=3600), theirs


async def timer(decorate: Decorator, is_async: bool, callers: int, count: int) -> Callable[[float], Awaitable[float]]:
    """Fill the cache, and give a function that measures hits per second."""
    loads = []

    def plain(user: int, page: int = 0) -> Rows:
        loads.append(user)
        return rows(user, count)

    async def coroutine(user: int, page: int = 0) -> Rows:
        return plain(user, page)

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


async def compare(store: str, is_async: bool, callers: int, count: int, options: argparse.Namespace) -> str:
    with decorators(store) as both:
        timers = [await timer(decorate, is_async, callers, count) for decorate in both]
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
        home = environments.install(PEERS, environments.find_python())
        return subprocess.call([home.interpreter, "-m", "benchmarks.cache", *sys.argv[1:]], env=home.variables)

    print(f"{machine.describe()}; Python {sys.version.split()[0]}\nHits per second")
    print(f"{'store':<8}{'calls':<14}{'result':<8}{'peer':<10}{'Stoker':>10}{'peer':>10}{'ratio':>7}")
    for store, peer, is_async, callers in CASES:
        for size, count in SIZES.items():
            if options.store in (None, store):
                figures = asyncio.run(compare(store, is_async, callers, count, options))
                calls = f"{'async' if is_async else 'def'}, {callers}"
                print(f"{store:<8}{calls:<14}{size:<8}{peer:<10}{figures}", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
