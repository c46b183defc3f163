"""Pydantic models. Pydantic is never imported here: an app that has models has imported it."""

import sys
from typing import Any

import msgspec


def is_model(kind: object) -> bool:
    pydantic = sys.modules.get("pydantic")
    return pydantic is not None and isinstance(kind, type) and pydantic.BaseModel in kind.__mro__


def has_stock_equality(kind: Any) -> bool:
    return kind.__eq__ is sys.modules["pydantic"].BaseModel.__eq__


def dump_model(model: Any) -> msgspec.Raw:
    return msgspec.Raw(model.__pydantic_serializer__.to_json(model, round_trip=True, by_alias=False, warnings=False))


def load_model(kind: Any, value: object) -> object:
    # From JSON text, where a strict model too accepts a date as a string.
    return kind.model_validate_json(msgspec.json.encode(value), by_name=True)


def check_pydantic() -> None:
    version = sys.modules["pydantic"].VERSION
    if tuple(map(int, version.split(".")[:2])) < (2, 11):
        raise TypeError(f"models need pydantic 2.11 or later, and this is {version}")


def constraints_in(mark: Any) -> list[object]:
    """What pydantic would check for this part of an `Annotated`. A Field may do no more than describe."""
    if type(mark).__module__.partition(".")[0] not in ("pydantic", "annotated_types"):
        return []
    return list(getattr(mark, "metadata", [mark]))


def has_untyped_fields(kind: Any) -> bool:
    return _mentions_any(kind.__pydantic_core_schema__ if kind.__pydantic_complete__ else {"type": "any"})


def _mentions_any(schema: object) -> bool:
    if not isinstance(schema, dict):
        return isinstance(schema, list | tuple) and any(map(_mentions_any, schema))
    if schema.get("type") == "any" or schema.get("extra_fields_behavior") == "allow":
        return True
    return any(_mentions_any(part) for key, part in schema.items() if key not in ("default", "metadata"))
