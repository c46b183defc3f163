"""Which decoded values need no copy for each caller."""

import functools
import sys
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

from stoker.codec.changes import fields_of
from stoker.codec.models import is_model

_SCALARS = frozenset((type(None), bool, int, float, str, bytes, date, datetime, time, timedelta, Decimal, UUID))
_FROZEN = (tuple, frozenset, frozendict)
_OPEN_PARTS_OF_A_MODEL = ("__pydantic_extra__", "__pydantic_private__")


def size_if_immutable(value: object) -> int | None:
    """About how many bytes it takes in memory; or None, if any part of it can be changed."""
    size, parts, seen = 0, [value], set()
    while parts:
        part: Any = parts.pop()
        if id(part) in seen or isinstance(part, Enum):
            continue
        seen.add(id(part))
        size += sys.getsizeof(part)
        kind: Any = type(part)
        if kind in _SCALARS:
            continue
        if not _is_frozen(kind) or any(getattr(part, name, None) is not None for name in _OPEN_PARTS_OF_A_MODEL):
            return None
        attributes = getattr(part, "__dict__", {})
        size += sys.getsizeof(attributes) if attributes else 0
        parts += attributes.values()
        parts += part if isinstance(part, _FROZEN) else (fields_of(part) or {}).values()
        parts += part.values() if isinstance(part, frozendict) else ()
    return size


@functools.lru_cache(1000)
def _is_frozen(kind: Any) -> bool:
    if issubclass(kind, _FROZEN):
        return not kind.__dictoffset__
    # What a cached property works out is kept on the instance, frozen or not.
    if any(isinstance(member, functools.cached_property) for base in kind.__mro__ for member in vars(base).values()):
        return False
    if is_model(kind):
        return bool(kind.model_config.get("frozen"))
    settings = vars(kind).get("__dataclass_params__") or getattr(kind, "__struct_config__", None)
    return settings is not None and settings.frozen
