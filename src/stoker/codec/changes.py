"""Finding the part of a value that would not arrive as it was sent."""

from __future__ import annotations

import dataclasses
import marshal
import math
from collections.abc import Iterable
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any
from uuid import UUID

from stoker.codec.models import has_stock_equality, is_model

Change = tuple[Any, Any]

# Under Any these arrive as they are, or as unequal text.
_SCALARS = frozenset((type(None), bool, int, float, str, date, datetime, Decimal, UUID))


def is_plain(value: Any) -> bool:
    """Whether a value that arrives equal surely arrives unchanged. An enum that equals an int would not."""
    try:
        marshal.dumps(value, 2)  # takes the builtins and no subclass of one, and nothing is quicker at that
    except ValueError:
        if type(value) in (list, tuple):
            parts = value
        elif is_model(type(value)) and has_stock_equality(type(value)):
            parts = [*vars(value).values(), value.__pydantic_extra__]
        else:
            return False
    else:
        return True
    return all(is_plain(part) for part in parts if type(part) not in _SCALARS)


def fields_of(value: Any) -> dict[str, Any] | None:
    kind = type(value)
    if hasattr(kind, "__pydantic_private__"):
        extra, private = value.__pydantic_extra__ or {}, value.__pydantic_private__ or {}
        return {name: getattr(value, name, None) for name in kind.__pydantic_fields__} | extra | private
    if dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind)]
    elif hasattr(kind, "__attrs_attrs__"):
        names = [field.name for field in kind.__attrs_attrs__]
    elif hasattr(kind, "__struct_fields__"):
        names = kind.__struct_fields__
    else:
        return None
    return {name: getattr(value, name, None) for name in names}


def first_change(sent: Any, arrived: Any, strict: bool) -> Change | None:
    """With `strict`, the class of every part counts too. Without, only that of a part with fields."""
    if type(sent) is type(arrived) and is_plain(sent) and sent == arrived:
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
    kinds = (list, tuple, dict, set | frozenset)
    if not any(isinstance(sent, kind) and isinstance(arrived, kind) for kind in kinds) or len(sent) != len(arrived):
        return None
    pairs = list(zip(sent, arrived, strict=True))
    if isinstance(sent, list | tuple):
        return pairs
    equals = {key: key for key in arrived}
    pairs = [(key, equals.get(key, beside)) for key, beside in pairs]
    return pairs + [(sent[key], arrived[other]) for key, other in pairs if isinstance(sent, dict)]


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
                parts += (part if isinstance(part, dict) else fields_of(part) or {}).values()
    return False
