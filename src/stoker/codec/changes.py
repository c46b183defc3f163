"""Finding the part of a value that would not arrive as it was sent."""

import dataclasses
import functools
import marshal
import math
from collections.abc import Callable, Iterable
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

from msgspec import Struct, UnsetType

from stoker.codec.models import has_stock_equality, is_model

Change = tuple[Any, Any]

# Under Any these arrive as they are, or as something unequal. UnsetType stands for an argument that was not given.
_SCALARS = {type(None), bool, int, float, str, bytes, date, datetime, timedelta, timezone, Decimal, UUID, UnsetType}
_DICTS = (dict, frozendict)


def is_plain(value: Any) -> bool:
    """Whether a value that arrived equal surely arrived unchanged. An enum that equals an int may not have."""
    try:
        marshal.dumps(value, 2)  # takes the builtins and no subclass of one, and nothing is quicker at that
    except ValueError:
        parts = value if type(value) in (list, tuple) else [value]
    else:
        return True
    # All the parts of one class are opened together, so there is one call for a level, not one for each part.
    for kind in set(map(type, parts)) - _SCALARS:
        if (opened := _opener(kind)) is None:
            return False
        if not is_plain([*opened(part) for part in parts if type(part) is kind]):
            return False
    return True


@functools.lru_cache(1000)
def _opener(kind: Any) -> Callable[[Any], Iterable[Any]] | None:
    """What gives the parts of a value, if its class equals only its own kind with equal parts."""
    if kind in (list, tuple, set, frozenset):
        return iter
    if kind is dict:
        return lambda value: (*value, *value.values())
    if kind is time:  # with a named zone, it equals a naive one
        return lambda value: (value.tzinfo,)
    if issubclass(kind, Enum):
        return (lambda value: ()) if kind.__eq__ is object.__eq__ else None
    if not compares_every_field(kind):
        return None
    if is_model(kind):
        return lambda value: (*vars(value).values(), value.__pydantic_extra__)
    names = _field_names(kind) or ()
    return lambda value: [getattr(value, name, None) for name in names]


def compares_every_field(kind: Any) -> bool:
    """Whether this is a class with fields, whose `==` compares all of them and the class."""
    if is_model(kind):
        return has_stock_equality(kind)
    if issubclass(kind, Struct):
        return kind.__struct_config__.eq and kind.__eq__ is Struct.__eq__
    if not dataclasses.is_dataclass(kind) or not all(field.compare for field in dataclasses.fields(kind)):
        return False
    # A generated __eq__ comes from no file. One that is inherited knows only the fields of its own class.
    code = getattr(vars(kind).get("__eq__"), "__code__", None)
    return code is not None and code.co_filename == "<string>"


def fields_of(value: Any) -> dict[str, Any] | None:
    kind: Any = type(value)
    if hasattr(kind, "__pydantic_private__"):
        extra, private = value.__pydantic_extra__ or {}, value.__pydantic_private__ or {}
        return {name: getattr(value, name, None) for name in kind.__pydantic_fields__} | extra | private
    names = _field_names(kind)
    return None if names is None else {name: getattr(value, name, None) for name in names}


@functools.lru_cache(1000)
def _field_names(kind: Any) -> Iterable[str] | None:
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    if hasattr(kind, "__attrs_attrs__"):
        return [field.name for field in kind.__attrs_attrs__]
    return getattr(kind, "__struct_fields__", None)


def first_change(sent: Any, arrived: Any, strict: bool) -> Change | None:
    """With `strict`, the class of every part counts too. Without, only that of a part with fields."""
    if type(sent) is type(arrived) and sent == arrived and is_plain(sent):
        return None
    fields = fields_of(sent)
    if type(sent) is not type(arrived):
        is_widened = type(sent) is int and isinstance(arrived, float | Decimal)
        if fields is not None or (strict and not is_widened):
            return sent, arrived
    if fields is not None:
        return first_change(fields, fields_of(arrived), strict)
    if isinstance(sent, datetime | time) and isinstance(arrived, datetime | time):
        return None if _reading(sent) == _reading(arrived) else (sent, arrived)
    if (pairs := _paired_parts(sent, arrived)) is not None:
        return next(filter(None, (first_change(*pair, strict) for pair in pairs)), None)
    return None if sent == arrived else (sent, arrived)


def _reading(moment: datetime | time) -> object:
    # Python calls a time in the repeated hour of one zone unequal to any time of another.
    return moment.replace(tzinfo=None), moment.utcoffset(), moment.tzinfo is None


def _paired_parts(sent: Any, arrived: Any) -> Iterable[Change] | None:
    """None unless they are collections of one kind and size."""
    kinds = (list, tuple, _DICTS, set | frozenset)
    if not any(isinstance(sent, kind) and isinstance(arrived, kind) for kind in kinds) or len(sent) != len(arrived):
        return None
    pairs = list(zip(sent, arrived, strict=True))
    if isinstance(sent, list | tuple):
        return pairs
    equals = {key: key for key in arrived}
    pairs = [(key, equals.get(key, beside)) for key, beside in pairs]
    return pairs + [(sent[key], arrived[other]) for key, other in pairs if isinstance(sent, _DICTS)]


def has_nan(value: Any) -> bool:
    seen: dict[int, object] = {}
    parts = [value]
    while parts:
        part = parts.pop()
        if (isinstance(part, float) and not math.isfinite(part)) or (isinstance(part, Decimal) and part.is_nan()):
            return True
        if id(part) not in seen:
            seen[id(part)] = part
            if isinstance(part, list | tuple | set | frozenset):
                parts += part
            else:
                parts += (part if isinstance(part, _DICTS) else fields_of(part) or {}).values()
    return False
