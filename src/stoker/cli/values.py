"""Times, sizes, lists and name=value pairs, as people type them. Click reports a ValueError as a usage error."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Any

import click

from stoker.search import put_at

_NUMBER = r"(\d+(?:\.\d*)?|\.\d+) ?"
_DURATION = re.compile(_NUMBER + "(ms|s|m|h|d|)")
_SECONDS = {"ms": 0.001, "": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400}
_SIZE = re.compile(_NUMBER + "(?:([KMG])(?:I?B)?|B)")


def duration(text: str | float) -> float:
    if not (match := _DURATION.fullmatch(str(text))):
        raise ValueError(f"{text!r} is not seconds, or a duration such as 90s, 15m, 2h or 7d.")
    return float(match[1]) * _SECONDS[match[2]]


def size(text: str) -> int:
    # A bare number is refused: 512 could be meant as megabytes or as bytes.
    if len(text) > 30 or not (match := _SIZE.fullmatch(text.upper())):
        raise ValueError(f"{text!r} is not a size with its unit, such as 512MB or 2GB.")
    return int(float(match[1]) * (1 << 10 * " KMG".index(match[2] or " ")))


def instant(text: str) -> datetime:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise ValueError(f"{text!r} is not a time such as 2030-01-31T09:00:00Z.") from None
    if moment.tzinfo is None:
        raise ValueError(f"{text!r} has no time zone. Write it as {moment.isoformat()}Z, or with an offset.")
    return moment


def instant_or_age(text: str) -> datetime:
    # With a unit, or 20300131 would pass for seconds.
    if _DURATION.fullmatch(text) and text[-1].isalpha():
        return datetime.now(UTC) - timedelta(seconds=min(duration(text), 100 * 365 * 86_400))
    return instant(text)


def listed(texts: Iterable[str]) -> list[str] | None:
    """The values of an option that may be repeated, or hold several with commas between."""
    return [item.strip() for text in texts for item in text.split(",")] or None


def pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not name or not equals:
        raise ValueError(f"{text!r} is not name=value.")
    return name, value


def nested(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Arguments from pairs whose names may be paths, as order.id is."""
    arguments: dict[str, Any] = {}
    for path, value in pairs:
        if not put_at(arguments, path.split("."), value):
            raise click.UsageError(f"The argument {path!r} is given twice.")
    return arguments
