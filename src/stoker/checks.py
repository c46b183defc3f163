"""Checks on the small values that users pass: durations, instants, counts and names."""

import difflib
import reprlib
from collections.abc import Callable, Collection
from datetime import UTC, datetime, timedelta
from typing import Any

from stoker.errors import ConfigError
from stoker.signatures import outline

Duration = float | timedelta

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_LONGEST = timedelta(days=36_525).total_seconds()
_LAST_INSTANT = (datetime.max.replace(tzinfo=UTC) - _EPOCH) // _MICROSECOND
_LONGEST_NAME = 200


class _Short(reprlib.Repr):
    def __init__(self) -> None:
        super().__init__()
        self.maxother = 100  # room for an aware datetime

    def repr_int(self, x: int, level: int) -> str:
        # Python refuses to print a very long one.
        return f"{x.bit_length():,} bits" if x.bit_length() > 1000 else super().repr_int(x, level)


_short = _Short().repr


def shown(value: object) -> str:
    """A value's type and a short form of it, for an error message."""
    return "None" if value is None else f"{type(value).__name__} ({_short(value)})"


def seconds(what: str, value: object, *, allow_zero: bool = True) -> float:
    number = value.total_seconds() if isinstance(value, timedelta) else value
    if isinstance(number, bool) or not isinstance(number, int | float):
        raise ConfigError(f"{what} should be seconds or a timedelta, got {shown(value)}.")
    if not 0 <= number <= _LONGEST or (number == 0 and not allow_zero):
        least = "0" if allow_zero else "above 0"
        raise ConfigError(f"{what} should be from {least} seconds to 100 years, got {shown(value)}.")
    return float(number)


def instant(what: str, value: object) -> int:
    """An aware datetime as microseconds since the epoch."""
    if not isinstance(value, datetime):
        raise ConfigError(f"{what} should be a datetime, got {shown(value)}.")
    if value.utcoffset() is None:
        raise ConfigError(f"{what} is a naive datetime ({value}). Give it a time zone, such as tzinfo=UTC.")
    return min(max((value - _EPOCH) // _MICROSECOND, 1), _LAST_INSTANT)


def as_datetime(microseconds: int) -> datetime:
    return _EPOCH + timedelta(microseconds=microseconds)


def whole(what: str, value: object, least: int = 1, most: int = 2**31 - 1) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not least <= value <= most:
        raise ConfigError(f"{what} should be a whole number from {least:,} to {most:,}, got {shown(value)}.")
    return int(value)


def flag(what: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise ConfigError(f"{what} should be True or False, got {shown(value)}.")
    return value


def name(what: str, value: object) -> str:
    if not isinstance(value, str) or not 0 < len(value) <= _LONGEST_NAME or not value.isprintable():
        advice = " Give its .name." if isinstance(getattr(value, "name", None), str) else ""
        raise ConfigError(f"{what} should be 1 to {_LONGEST_NAME} printable characters, got {shown(value)}.{advice}")
    return "".join(value)  # a plain str, also from a StrEnum


def takes(what: str, function: Callable[..., Any], *parameters: str) -> None:
    """Refuse a function that could not be called with these arguments."""
    try:
        outline(function).bind(*parameters)
    except ValueError:  # a built-in that does not tell
        pass
    except TypeError:
        raise ConfigError(f"{what} should be a function of ({', '.join(parameters)}), got {shown(function)}.") from None


def one_of(what: str, value: object, known: Collection[str]) -> str:
    if isinstance(value, str) and value in known:
        return value
    nearest = difflib.get_close_matches(str(value), known, n=1)
    advice = f"Did you mean {str(nearest[0])!r}?" if nearest else f"Choose from: {', '.join(known) or 'none'}."
    raise ConfigError(f"{_short(value)} is not {what}. {advice}")
