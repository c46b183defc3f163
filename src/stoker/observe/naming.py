"""Users' metrics: checking their names, labels and values, and putting them in forms that every server takes."""

import functools
import math
import re
from collections.abc import Iterable, Mapping
from decimal import Decimal
from enum import Enum
from numbers import Real
from uuid import UUID

from stoker import checks
from stoker.errors import ConfigError, InvalidArguments
from stoker.masking import scrubbed
from stoker.observe.registry import Kind, Labels, Metric

_MOST_LABELS = 16
_MOST_BUCKETS = 50
_LONGEST_VALUE = 200
_LABEL = re.compile(r"(?!__)[A-Za-z_][A-Za-z0-9_]{0,99}")
_RESERVED = ("le", "quantile", "overflow")
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")


def metric_named(name: object, kind: Kind, buckets: tuple[float, ...] = ()) -> Metric:
    dotted = re.sub(r"[^\w.-]", "_", checks.name("A metric's name", name), flags=re.ASCII)
    plain = re.sub(r"[.-]", "_", _HUMP.sub("_", dotted)).lower()
    plain = plain.removesuffix("_total") if kind == "counter" else plain
    if plain.partition("_")[0] == "stoker":
        raise ConfigError(f"The metric {name!r} needs another name: those under 'stoker' are Stoker's own.")
    return Metric(plain if plain[:1].isalpha() else f"_{plain}", dotted, kind, f"The {kind} {dotted}.", buckets)


def number(name: object, value: object) -> float:
    try:
        if (type(value) in (int, float) or isinstance(value, Real | Decimal)) and math.isfinite(value):  # type: ignore[arg-type]
            return float(value)  # type: ignore[arg-type]
    except OverflowError, ValueError:
        pass
    raise InvalidArguments(f"The metric {name!r} takes finite numbers, got {checks.shown(value)}.")


def bounds(name: object, buckets: object) -> tuple[float, ...]:
    given = [bound for bound in buckets if bound != math.inf] if isinstance(buckets, Iterable) else []
    if not 0 < len(given) <= _MOST_BUCKETS:
        raise ConfigError(
            f"The buckets of {name!r} should be 1 to {_MOST_BUCKETS} numbers, got {checks.shown(buckets)}."
        )
    return tuple(sorted({number(name, bound) for bound in given}))


def labelled(name: object, labels: object, more: Mapping[str, object]) -> Labels:
    if labels is not None:
        if not isinstance(labels, dict | Mapping):
            raise InvalidArguments(f"The labels of {name!r} should be a dict, got {checks.shown(labels)}.")
        more = {**labels, **more}
    if len(more) > _MOST_LABELS:
        raise InvalidArguments(f"The metric {name!r} can have up to {_MOST_LABELS} labels, got {len(more):,}.")
    pairs = {_label_name(label): _label_value(label, value) for label, value in more.items()}
    # To Prometheus, an empty label is no label.
    return tuple(sorted([pair for pair in pairs.items() if pair[1]]))


@functools.lru_cache(1000)
def _label_name(label: object) -> str:
    if not isinstance(label, str) or not _LABEL.fullmatch(label) or label.lower() in _RESERVED:
        raise InvalidArguments(
            f"A label's name should be letters, digits and _, and none of {', '.join(_RESERVED)}; "
            f"got {checks.shown(label)}."
        )
    return _HUMP.sub("_", label).lower()


def _label_value(label: str, value: object) -> str:
    if type(value) is str and value.isascii() and "://" not in value:
        return value[:_LONGEST_VALUE]
    value = value.value if isinstance(value, Enum) else value
    if not isinstance(value, str | Real | Decimal | UUID | None):
        raise InvalidArguments(f"The label {label!r} should be text or a number, got {checks.shown(value)}.")
    text = "" if value is None else str(value).lower() if isinstance(value, bool) else scrubbed(str(value))
    return text[:_LONGEST_VALUE].encode(errors="backslashreplace").decode()
