"""`app.cache`.

cached     a function whose results are cached; `naming` and `identity` give its calls their keys
asgi       the middleware for responses; `responses` has HTTP's rules
loads      one load per key; `callers` wait for it, and `leases` keep it theirs
outage     going without the cache while its store is down
keys       keys and patterns
shelf      what is asked of the place where entries lie
memory     a shelf in this process; `sharing` says which of its values need no copy
stored     a shelf in a store; `layout` has its records, and `room` keeps it within its bound
"""

import functools
import re
import threading
from collections.abc import Callable, Coroutine
from typing import Any, TypedDict, overload

from msgspec.structs import replace

from stoker import checks
from stoker.checks import Duration
from stoker.codec import ValueCodec
from stoker.errors import ConfigError
from stoker.forks import start_in_each_process
from stoker.logs import Logger
from stoker.stores import resolve_url, store_for
from stoker.stores.contract import Store
from stoker.stores.urls import hide_password
from stoker.threads import without_loop
from stoker.twins import twin
lazy from stoker.app import App
lazy from stoker.cache.cached import Cached, CachedDecorator
lazy from stoker.cache.callers import Caller
lazy from stoker.cache.keys import Pattern, checked_key
lazy from stoker.cache.loads import Loads
lazy from stoker.cache.memory import MemoryShelf
lazy from stoker.cache.shelf import MISSING, Entry, Shelf, Swap
lazy from stoker.cache.stored import StoredShelf

__all__ = ["Cache", "CacheStats", "Cached"]

Key = str | Callable[..., str] | None

_FOR_GOOD = 100 * 365 * 86_400.0  # a time all the same, so that the oldest of these entries is evicted first
_MEMORY = re.compile(r"memory://(?:\?max_items=([0-9]{1,10}))?", re.IGNORECASE)


class CacheStats(TypedDict):
    hits: int  # in this process
    misses: int
    entries: int
    bytes: int
    max_bytes: int


class Cache:
    """`hits` and `misses` count this process's calls. A call that waited for another's load is a hit."""

    def __init__(self, app: App, url: str | None) -> None:
        self._app = app
        self._url, self._max_items = _parsed(url)
        self._max_bytes, self._lease = 64 << 20, 5.0
        self.declared: dict[str, Any] = {}  # nested functions that are cached under their names
        self._own_store: Store | None = None
        start_in_each_process(self)

    def start_afresh(self) -> None:
        self.hits = self.misses = 0
        self._opening = threading.Lock()
        self._opened: tuple[Store, Loads] | None = None

    def __repr__(self) -> str:
        return f"<Cache {hide_password(self._url) if self._url else 'in the store of the app'}>"

    @property
    def logger(self) -> Logger:
        return self._app.logger

    @property
    def loads(self) -> Loads:
        """The cache's working parts, made anew once the app has another store."""
        home = self._app.store
        opened = self._opened
        if opened is None or opened[0] is not home:
            with self._opening:
                if (opened := self._opened) is None or opened[0] is not home:
                    opened = self._opened = home, Loads(self._shelf(home), self._lease, self.logger)
        return opened[1]

    def _check_store(self) -> None:
        if self._url is None:
            self._app.settings.need_records("The cache")

    def _shelf(self, home: Store) -> Shelf:
        self._check_store()
        if self._url == "memory://":
            return MemoryShelf(home.clock, self._max_bytes, self._max_items)
        if self._url is None or self._url == home.settings.url:
            return StoredShelf(home, home.clock, self._max_bytes)
        # The app's driver options are for another server, and no worker does this one's housekeeping.
        settings = replace(home.settings, url=self._url, state="", driver_options={}, housekeeping=True)
        if self._own_store is None or self._own_store.settings != settings:
            self._own_store = store_for(settings)
        return StoredShelf(self._own_store, home.clock, self._max_bytes)

    def configure(self, *, max_bytes: int | None = None, lease: Duration | None = None) -> None:
        """Set the size bound, or how soon the load of a process that died is taken over. Call it at start-up."""
        if max_bytes is not None:
            self._max_bytes = checks.whole("cache: max_bytes", max_bytes, least=1 << 16, most=1 << 40)
        if lease is not None:
            self._lease = checks.seconds("cache: lease", lease, allow_zero=False)
        self._opened = None

    def close(self) -> None:
        """Close idle connections."""
        if self._own_store is not None:
            self._own_store.close()

    # Values by key.

    @overload
    def get[T](self, key: str, *, type: type[T]) -> T | None: ...
    @overload
    def get[Default, T](self, key: str, default: Default, *, type: type[T]) -> T | Default: ...
    @overload
    def get(self, key: str, default: Any = None, *, type: Any = Any) -> Any: ...
    def get(self, key: str, default: Any = None, *, type: Any = Any) -> Any:
        """The value as plain JSON or as `type`; or `default`, if there is none of that type."""
        key = checked_key(key)
        return self._counted(key, self.loads.shelf.read(key), default, type)

    @overload
    async def aget[T](self, key: str, *, type: type[T]) -> T | None: ...
    @overload
    async def aget[Default, T](self, key: str, default: Default, *, type: type[T]) -> T | Default: ...
    @overload
    async def aget(self, key: str, default: Any = None, *, type: Any = Any) -> Any: ...
    async def aget(self, key: str, default: Any = None, *, type: Any = Any) -> Any:
        key = checked_key(key)
        return self._counted(key, await self.loads.awaiting.read(key), default, type)

    def _counted(self, key: str, entry: Entry | None, default: object, annotation: Any) -> Any:
        value = self.loads.shelf.decoded(key, entry, _codec(annotation))
        if value is MISSING:
            self.misses += 1
            return default
        self.hits += 1
        return value

    def set(self, key: str, value: object, ttl: Duration | None = 300, *, type: Any = Any) -> None:
        """Store plain JSON, or a value of `type`. With `ttl=None` it stays until it is evicted."""
        without_loop(self._set(self.loads.blocking, key, value, ttl, type))

    async def aset(self, key: str, value: object, ttl: Duration | None = 300, *, type: Any = Any) -> None:
        await self._set(self.loads.awaiting, key, value, ttl, type)

    async def _set(self, caller: Caller, key: str, value: object, ttl: Duration | None, annotation: Any) -> None:
        key, life, raw = checked_key(key), checked_ttl("cache: ttl", ttl), _codec(annotation).encode(value)
        if too_large := self.loads.shelf.oversize(raw):
            raise too_large
        await caller.swap(Swap(key, Entry(raw), life))

    def delete(self, key: str) -> None:
        """Remove a key. A load of it that has begun is not stored."""
        self.loads.shelf.swap([Swap(checked_key(key), None)])

    async def adelete(self, key: str) -> None:
        await self.loads.awaiting.swap(Swap(checked_key(key), None))

    def invalidate(self, pattern: str) -> int:
        """Delete every key that matches, where `*` stands for any text. Returns the number of values removed."""
        return self.loads.shelf.remove(Pattern(pattern))

    ainvalidate = twin(invalidate)

    def stats(self) -> CacheStats:
        """This lists every entry. `hits` and `misses` alone are attributes, and cost nothing."""
        entries, size = self.loads.shelf.measure()
        return CacheStats(hits=self.hits, misses=self.misses, entries=entries, bytes=size, max_bytes=self._max_bytes)

    astats = twin(stats)

    def ping(self) -> None:
        """Raise unless the cache's store takes a write. It counts as neither hit nor miss."""
        self.loads.outage.ping()

    aping = twin(ping)

    # Functions.

    @overload
    def cached[**P, T](
        self, function: Callable[P, Coroutine[Any, Any, T]], /, *, ttl: Duration | None = 300, key: Key = None
    ) -> Cached[P, Coroutine[Any, Any, T], T]: ...
    @overload
    def cached[**P, T](
        self, function: Callable[P, T], /, *, ttl: Duration | None = 300, key: Key = None
    ) -> Cached[P, T, T]: ...
    @overload
    def cached(self, /, *, ttl: Duration | None = 300, key: Key = None) -> CachedDecorator: ...
    def cached(self, function: Any = None, /, *, ttl: Duration | None = 300, key: Key = None) -> Any:
        """Cache a function, a coroutine or a method. `key` is a template, or a function of the same arguments."""
        life = checked_ttl("cached: ttl", ttl)
        self._check_store()
        if function is None:
            return lambda function: Cached(self, function, life, key)
        return Cached(self, function, life, key)


def checked_ttl(what: str, ttl: object) -> float:
    return _FOR_GOOD if ttl is None else checks.seconds(what, ttl, allow_zero=False)


@functools.lru_cache(1000)
def _codec(annotation: Any) -> ValueCodec:
    return ValueCodec("The value to cache", annotation)


def _parsed(url: object) -> tuple[str | None, int | None]:
    """The store's URL, and the most items that a cache in memory holds."""
    if url is None:
        return None, None
    if not isinstance(url, str):
        raise ConfigError(f"App: cache should be a URL such as 'memory://?max_items=1000', got {type(url).__name__}.")
    if found := _MEMORY.fullmatch(url.strip()):
        return "memory://", checks.whole("App: cache: max_items", int(found[1])) if found[1] else None
    if url.strip().lower().startswith("memory://"):
        raise ConfigError(f"App: cache should read like 'memory://?max_items=1000', got {hide_password(url)!r}.")
    if url.strip().lower().startswith("pubsub://"):
        raise ConfigError("App: cache cannot be on Pub/Sub, which keeps nothing by key. Name another store.")
    return resolve_url(url), None
