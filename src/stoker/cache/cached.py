"""A function whose results are cached."""

import functools
import inspect
from collections.abc import Callable, Coroutine
from contextlib import suppress
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, Concatenate, Protocol, Self, cast, overload

from stoker import checks
from stoker.cache.callers import Caller
from stoker.cache.loads import Load, Loads
from stoker.cache.shelf import MISSING
from stoker.codec import ValueCodec, result_codec
from stoker.errors import ConfigError, TooLarge
from stoker.loops import run_to_end
from stoker.signatures import awaits_import, declaring_scope
from stoker.threads import without_loop
from stoker.twins import in_thread
lazy from stoker.cache import Cache
lazy from stoker.cache.identity import qualified_name
lazy from stoker.cache.naming import naming

Args = tuple[Any, ...]
Kwargs = dict[str, Any]


class Cached[**P, R, T]:
    """R is what calling the function returns, so a coroutine for `async def`. T is the result."""

    def __init__(self, cache: Cache, function: Any, ttl: float, key: str | Callable[..., str] | None) -> None:
        self._binding = type(function)
        if isinstance(function, classmethod | staticmethod):
            function = function.__func__
        if not callable(function) or isinstance(function, type):
            raise ConfigError(
                f"cached should be given a function, got {checks.shown(function)}. Options go by keyword."
            )
        functools.update_wrapper(self, function, updated=())
        # With these, inspect takes it for the function, and frameworks know whether to await it.
        for attribute in ("__code__", "__defaults__", "__kwdefaults__", "__globals__", "__closure__"):
            with suppress(AttributeError):
                setattr(self, attribute, getattr(function, attribute))
        self.function: Callable[P, R] = function
        self.name = qualified_name(function if hasattr(function, "__qualname__") else type(function))
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise ConfigError(f"{self.name} is a generator, which cannot be cached. Return a list.")
        self._cache, self._ttl = cache, ttl
        self._is_async = inspect.iscoroutinefunction(function)
        self._key_of = naming(self.name, function, key)
        self._has_warned = False
        # An annotation may name a lazy import, or a class further down. Then it is checked on first use.
        if not awaits_import(function):
            with suppress(NameError):
                self._codec = result_codec(self.name, function, declaring_scope(function))
        if key is None:
            _claim_name(cache.declared, self.name, function)

    def __repr__(self) -> str:
        return f"<Cached {self.name}>"

    if not TYPE_CHECKING:

        @property
        def __class__(self) -> type:
            """In a model's body, pydantic takes whatever is not a function for a field."""
            return FunctionType if hasattr(self, "__code__") else type(self)

    @functools.cached_property
    def _codec(self) -> ValueCodec:
        try:
            return result_codec(self.name, self.function, {})
        except NameError as error:
            raise ConfigError(
                f"{self.name}: the result's annotation cannot be resolved: {error}. Stoker needs it at run time, "
                "so define or import it at the top level of the module."
            ) from None

    @overload
    def __get__(self, instance: None, owner: type[Any], /) -> Self: ...
    @overload
    def __get__[**Rest, Owner](
        self: Cached[Concatenate[Owner, Rest], R, T], instance: Owner, owner: type[Any] | None = None, /
    ) -> Cached[Rest, R, T]: ...
    def __get__(self, instance: Any, owner: Any = None, /) -> Any:
        if self._binding is classmethod:
            return _Method(self, owner)
        return self if instance is None or self._binding is staticmethod else _Method(self, instance)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        if self._is_async:
            return cast(R, self._acall(args, kwargs))
        cache, codec = self._cache, self._codec
        loads, key = cache.loads, self._key_of(args, kwargs)
        entry = loads.look(key)
        found: R | Load = loads.shelf.decoded(key, entry, codec)
        if found is MISSING:
            found = without_loop(loads.obtain(loads.blocking, key, entry, codec))
        if isinstance(found, Load):
            cache.misses += 1
            return cast(R, self._load(found, args, kwargs))
        cache.hits += 1
        return found

    async def _acall(self, args: Args, kwargs: Kwargs) -> Any:
        cache, codec = self._cache, self._codec
        loads, key = cache.loads, self._key_of(args, kwargs)
        caller = loads.awaiting
        found = await loads.obtain(caller, key, await loads.alook(caller, key), codec)
        if isinstance(found, Load):
            cache.misses += 1
            return await self._aload(found, args, kwargs)
        cache.hits += 1
        return found

    def _load(self, load: Load, args: Args, kwargs: Kwargs, must_store: bool = False) -> Any:
        try:
            with load.running():
                value = self.function(*args, **kwargs)
            without_loop(self._keep(load, value, must_store))
        except BaseException as error:
            without_loop(load.abandon(error))
            raise
        return value

    async def _aload(self, load: Load, args: Args, kwargs: Kwargs, must_store: bool = False) -> Any:
        try:
            with load.running():
                value = await cast(Any, self.function)(*args, **kwargs)
            await self._keep(load, value, must_store)
        except BaseException as error:
            await load.abandon(error)
            raise
        return value

    async def _keep(self, load: Load, value: object, must_store: bool) -> None:
        failure = await load.store(self._codec.encode(value), self._ttl)
        if failure and must_store:
            raise failure
        if isinstance(failure, TooLarge) and not self._has_warned:
            self._has_warned = True
            self._cache.logger.warning(f"{self.name}: {failure} Such results are returned, but not cached.")

    def key(self, /, *args: P.args, **kwargs: P.kwargs) -> str:
        """The key of this call."""
        return self._key_of(args, kwargs)

    def invalidate(self, /, *args: P.args, **kwargs: P.kwargs) -> None:
        """Forget the result of this call. A load of it that has begun is not stored."""
        self._cache.delete(self._key_of(args, kwargs))

    async def ainvalidate(self, /, *args: P.args, **kwargs: P.kwargs) -> None:
        await self._cache.adelete(self._key_of(args, kwargs))

    def warm(self, /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Run the function now, and store its result. Meanwhile others get the earlier one."""
        if self._is_async:
            return run_to_end(self.awarm(*args, **kwargs))
        loads = self._cache.loads
        load = without_loop(_seize(loads, loads.blocking, self._key_of(args, kwargs)))
        return cast(T, self._load(load, args, kwargs, must_store=True))

    async def awarm(self, /, *args: P.args, **kwargs: P.kwargs) -> T:
        if not self._is_async:
            return await in_thread(self.warm, *args, **kwargs)
        loads = self._cache.loads
        load = await _seize(loads, loads.awaiting, self._key_of(args, kwargs))
        return cast(T, await self._aload(load, args, kwargs, must_store=True))


async def _seize(loads: Loads, caller: Caller, key: str) -> Load:
    """Also from a load that is under way, as this one reads later."""
    while not (load := await loads.claim(caller, key, await caller.read(key))):
        pass
    return load


class _Method:
    """A cached function, bound to its first argument."""

    __slots__ = ("__func__", "__self__")

    def __init__(self, cached: Cached[..., Any, Any], instance: object) -> None:
        self.__func__, self.__self__ = cached, instance

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__func__(self.__self__, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name in ("key", "invalidate", "ainvalidate", "warm", "awarm"):
            return MethodType(getattr(self.__func__, name), self.__self__)
        if name == "__wrapped__":
            return MethodType(self.__func__.function, self.__self__)
        return getattr(object.__getattribute__(self, "__func__"), name)


def _claim_name(declared: dict[str, Any], name: str, function: Any) -> None:
    """The default key has only the name to tell one function from another."""
    function = inspect.unwrap(function)
    if not inspect.isfunction(function) or function.__name__ == "<lambda>":
        raise ConfigError(f"{name} is not a function with a name of its own. Give cached a key=.")
    if "<locals>" in name and _essence(declared.setdefault(name, function)) != _essence(function):
        raise ConfigError(f"Another function named {name} is cached, and they would share results. Give each a key=.")


def _essence(function: Any) -> object:
    return function.__code__, [id(cell) for cell in function.__closure__ or ()]


class CachedDecorator(Protocol):
    @overload
    def __call__[**P, T](
        self, function: Callable[P, Coroutine[Any, Any, T]], /
    ) -> Cached[P, Coroutine[Any, Any, T], T]: ...
    @overload
    def __call__[**P, T](self, function: Callable[P, T], /) -> Cached[P, T, T]: ...
