"""Which annotations can be carried, and the types that msgspec needs our help with."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, datetime
from pathlib import PurePath
from typing import Annotated, Any, NamedTuple, Union, get_args, get_origin, get_type_hints

import msgspec
from msgspec import inspect as types

from stoker.codec import models
from stoker.codec.changes import compares_every_field

_NO_KEY_FORM = (
    types.BoolType,
    types.DataclassType,
    types.FrozenSetType,
    types.NamedTupleType,
    types.StructType,
    types.TupleType,
    types.VarTupleType,
)
_ALIASES = ("__supertype__", "__value__")  # of a NewType, and of a `type` statement
_MODULE_PREFIX = re.compile(r"('[^']*')|(?:[A-Za-z_]\w*\.|<locals>\.)+")


class Traits(NamedTuple):
    is_untyped: bool  # a part of it is Any, where nothing rebuilds a value's class
    has_loose_equality: bool  # `==` is too weak a proof that a value arrives unchanged
    depth: float  # no value that fits it is nested deeper


def _is_path(kind: object) -> bool:
    return isinstance(kind, type) and issubclass(kind, PurePath)


def encode_other(value: Any) -> object:
    if models.is_model(type(value)):
        return models.dump_model(value)
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, date) and not getattr(value, "__dict__", None):  # such as pendulum's and freezegun's
        return datetime.isoformat(value) if isinstance(value, datetime) else date.isoformat(value)
    raise TypeError(f"a {type(value).__name__} has no JSON form")


def decode_other(kind: Any, value: object) -> object:
    if models.is_model(kind):
        return models.load_model(kind, value)
    return kind(value) if _is_path(kind) else value


def _parts(info: object, seen: set[int]) -> Iterator[object]:
    if isinstance(info, tuple):
        for item in info:
            yield from _parts(item, seen)
    elif isinstance(info, types.Type | types.Field) and id(info) not in seen:
        seen.add(id(info))
        yield info
        yield from _parts(msgspec.structs.astuple(info), seen)


def traits_of(annotation: Any) -> Traits:
    """Raises TypeError if the annotation cannot be carried at all."""
    info = types.type_info(annotation)
    parts = list(_parts(info, set()))
    for part in parts:
        _check_carried(part)
    return Traits(any(map(_is_untyped, parts)), any(map(_has_loose_equality, parts)), _depth(info, {}))


def _depth(info: object, known: dict[int, float]) -> float:
    if isinstance(info, tuple):
        return max([_depth(item, known) for item in info], default=0)
    if not isinstance(info, types.Type | types.Field):
        return 0
    if id(info) not in known:
        known[id(info)] = math.inf  # which is what a type finds that holds itself
        if not isinstance(info, types.AnyType | types.RawType | types.CustomType):
            known[id(info)] = 1 + _depth(msgspec.structs.astuple(info), known)
    return known[id(info)]


def _check_carried(part: object) -> None:
    if isinstance(part, types.DictType | types.FrozenDictType) and isinstance(part.key_type, _NO_KEY_FORM):
        raise TypeError("the keys of a dict must have a form as text, as str, int, UUID, enums and dates do")
    if isinstance(part, types.CustomType):
        if models.is_model(part.cls):
            models.check_pydantic()
        elif part.cls is not object and not _is_path(part.cls):
            raise TypeError(f"{describe(part.cls)} has no JSON form")


def _is_untyped(part: object) -> bool:
    if isinstance(part, types.CustomType):
        return part.cls is object or (models.is_model(part.cls) and models.has_untyped_fields(part.cls))
    return isinstance(part, types.AnyType)


def _has_loose_equality(part: object) -> bool:
    if isinstance(part, types.TimeType):  # with a named zone, a time equals a naive one
        return True
    if not isinstance(part, types.DataclassType | types.StructType | types.CustomType):
        return False
    kind: Any = getattr(part.cls, "__origin__", part.cls)
    return not (compares_every_field(kind) or _is_path(kind) or kind.__eq__ is object.__eq__)


def admits_class(annotation: Any, value: object) -> bool:
    """Whether the value is of a class that the annotation names, whatever else may be wrong with it."""
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin in (Annotated, Union):
        return any(admits_class(part, value) for part in (parts[:1] if origin is Annotated else parts))
    kind = origin or annotation
    if isinstance(kind, type) and issubclass(kind, dict):  # isinstance refuses a TypedDict
        kind = dict
    with suppress(TypeError):  # Any, a Literal and the like
        return kind is not object and isinstance(value, (int, float) if kind is float else kind)
    return False


def foreign_constraints(annotation: Any) -> list[object]:
    """Pydantic's constraints and validators that stand outside any model, where nothing would apply them."""
    holders = [
        getattr(part.cls, "__origin__", part.cls)
        for part in _parts(types.type_info(annotation), set())
        if isinstance(part, types.DataclassType | types.NamedTupleType | types.StructType | types.TypedDictType)
    ]
    pending, seen = [annotation], {}
    for holder in holders:
        if not hasattr(holder, "__pydantic_fields__"):
            with suppress(NameError):
                pending += get_type_hints(holder, include_extras=True).values()
    while pending:
        if id(part := pending.pop()) not in seen:
            seen[id(part)] = part
            pending += [*get_args(part), *[getattr(part, name) for name in _ALIASES if hasattr(part, name)]]
    marks = [*part.__metadata__ for part in seen.values() if get_origin(part) is Annotated]
    return [*models.constraints_in(mark) for mark in marks]


def describe(annotation: Any) -> str:
    if isinstance(annotation, type):
        return annotation.__name__
    return _MODULE_PREFIX.sub(lambda found: found[1] or "", str(annotation))
