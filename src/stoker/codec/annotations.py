"""Which annotations can be carried, and the types that msgspec needs our help with."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

import msgspec
import msgspec.inspect


def _is_model(kind: object) -> bool:
    pydantic = sys.modules.get("pydantic")
    return pydantic is not None and isinstance(kind, type) and issubclass(kind, pydantic.BaseModel)


def _is_path(kind: object) -> bool:
    return isinstance(kind, type) and issubclass(kind, PurePath)


def encode_other(value: Any) -> object:
    if _is_model(type(value)):
        return msgspec.Raw(value.model_dump_json(round_trip=True, by_alias=False, warnings=False))
    if isinstance(value, PurePath):
        return str(value)
    raise TypeError(f"a {type(value).__name__} has no JSON form")


def decode_other(kind: Any, value: object) -> object:
    if _is_model(kind):
        # From JSON text, where a strict model too accepts a date as a string.
        return kind.model_validate_json(msgspec.json.encode(value), by_name=True)
    return kind(value) if _is_path(kind) else value


def _parts(info: object, seen: set[int]) -> Iterator[object]:
    if isinstance(info, tuple):
        for item in info:
            yield from _parts(item, seen)
    elif isinstance(info, msgspec.inspect.Type | msgspec.inspect.Field) and id(info) not in seen:
        seen.add(id(info))
        yield info
        yield from _parts(msgspec.structs.astuple(info), seen)


def has_untyped_parts(annotation: Any) -> bool:
    """Whether a part of it is Any. Raises TypeError if it cannot be carried at all."""
    untyped = False
    for part in _parts(msgspec.inspect.type_info(annotation), set()):
        if isinstance(part, msgspec.inspect.CustomType) and part.cls is not object:
            if not (_is_model(part.cls) or _is_path(part.cls)):
                raise TypeError(f"{describe(part.cls)} has no JSON form")
        else:
            untyped |= isinstance(part, msgspec.inspect.AnyType | msgspec.inspect.CustomType)
    return untyped


def describe(annotation: Any) -> str:
    if isinstance(annotation, type):
        return annotation.__name__
    return str(annotation).replace("typing.", "")
