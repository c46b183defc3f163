"""Which annotations can be carried, and the types that msgspec needs our help with."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator
from datetime import date, datetime
from pathlib import PurePath
from typing import Any, NamedTuple

import msgspec
from msgspec import inspect as types

from stoker.codec import models

_NO_KEY_FORM = (
    types.BoolType,
    types.DataclassType,
    types.FrozenSetType,
    types.NamedTupleType,
    types.StructType,
    types.TupleType,
    types.VarTupleType,
)
_MODULE_PREFIX = re.compile(r"('[^']*')|(?:[A-Za-z_]\w*\.|<locals>\.)+")


class Traits(NamedTuple):
    """Why `==` may be too weak a proof that a value arrives unchanged."""

    is_untyped: bool  # a part of it is Any, where nothing rebuilds a value's class
    has_loose_equality: bool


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
    parts = list(_parts(types.type_info(annotation), set()))
    for part in parts:
        _check_carried(part)
    return Traits(any(map(_is_untyped, parts)), any(map(_has_loose_equality, parts)))


def _check_carried(part: object) -> None:
    if isinstance(part, types.DictType) and isinstance(part.key_type, _NO_KEY_FORM):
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
    if models.is_model(kind):
        return not models.has_stock_equality(kind)
    if dataclasses.is_dataclass(kind) and not all(field.compare for field in dataclasses.fields(kind)):
        return True
    # A generated __eq__ comes from no file.
    code = getattr(kind.__eq__, "__code__", None)
    return code is not None and code.co_filename != "<string>" and not _is_path(kind)


def describe(annotation: Any) -> str:
    if isinstance(annotation, type):
        return annotation.__name__
    return _MODULE_PREFIX.sub(lambda found: found[1] or "", str(annotation))
