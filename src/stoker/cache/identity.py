"""An argument as text that is the same in every process, and that no other value shares."""

import functools
import inspect
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any
from uuid import UUID
lazy import hashlib

from stoker.codec import MAX_DEPTH
from stoker.codec.changes import fields_of
from stoker.loading import module_name

LITERALS = frozenset((type(None), bool, int, float, str, bytes))
_BY_REPR = LITERALS | {complex, date, timedelta, Decimal, UUID, range}
_SHORT_INT = 2000  # bits; Python may refuse to print a longer one in decimal


class NoIdentity(Exception):
    def __init__(self, part: object) -> None:
        self.kind = type(part)


def qualified_name(named: Any) -> str:
    return f"{module_name(named.__module__)}.{named.__qualname__}"


def identity(value: Any, depth: int = MAX_DEPTH) -> str:
    """Raises NoIdentity, or RecursionError for a value that is nested too deeply."""
    kind = type(value)
    if kind in _BY_REPR:
        return hex(value) if kind is int and value.bit_length() > _SHORT_INT else repr(value)
    if not depth:
        raise RecursionError
    depth -= 1
    if kind is list or kind is tuple:
        return ("[%s]" if kind is list else "(%s)") % _joined(value, depth)
    if kind is dict or kind is frozendict:
        return "{%s}" % _pairs(value.items(), depth)  # noqa: UP031
    if kind is set or kind is frozenset:
        return f"set({','.join(sorted([identity(item, depth) for item in value]))})"
    if isinstance(value, type):
        return qualified_name(value)
    return f"{qualified_name(kind)}({_contents(value, depth)})"


def surroundings(function: Any) -> str:
    """What tells functions of one name apart: their wrappers, and the constants that they close over.

    It is hashed, since a constant may be a secret, and is empty if there are none.
    """
    wrappers: list[Any] = []
    innermost = inspect.unwrap(function, stop=wrappers.append)
    parts = [each.__code__.co_qualname for each in wrappers if inspect.isfunction(each)]
    for layer in filter(inspect.isfunction, [*wrappers, innermost]):
        for name, cell in zip(layer.__code__.co_freevars, layer.__closure__ or (), strict=True):
            with suppress(ValueError, RecursionError, NoIdentity):  # the first is for a cell that is still empty
                if _is_constant(value := cell.cell_contents):
                    parts.append(f"{name}={identity(value)}")
    return "@" + hashlib.blake2b(repr(parts).encode(), digest_size=8).hexdigest() if parts else ""


def _is_constant(value: Any) -> bool:
    if type(value) in (tuple, frozenset):
        return all(map(_is_constant, value))
    if type(value) is frozendict:
        return all(map(_is_constant, value.items()))
    return type(value) in _BY_REPR or issubclass(type(value), Enum)


def _contents(value: Any, depth: int) -> str:
    if hasattr(type(value), "__cache_key__"):
        return identity(value.__cache_key__(), depth)
    if isinstance(value, Enum):
        return value.name or identity(value.value, depth)  # a combination of flags may have no name
    if isinstance(value, datetime | time):
        return f"{value.isoformat()} {getattr(value.tzinfo, 'key', '')}".rstrip()
    if isinstance(value, PurePath | UUID | date):
        return repr(str(value))
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return _joined(value, depth)
    if (fields := fields_of(value)) is None:
        raise NoIdentity(value)
    # State beside the declared fields tells two objects apart as well.
    others = {name: part for name, part in getattr(value, "__dict__", {}).items() if not _is_derived(value, name)}
    return _pairs((others | fields).items(), depth)


def _is_derived(value: object, name: str) -> bool:
    return name == "__orig_class__" or isinstance(getattr(type(value), name, None), functools.cached_property)


def _joined(items: Iterable[object], depth: int) -> str:
    return ",".join([identity(item, depth) for item in items])


def _pairs(items: Iterable[tuple[object, object]], depth: int) -> str:
    return ",".join(sorted([f"{identity(key, depth)}:{identity(part, depth)}" for key, part in items]))
