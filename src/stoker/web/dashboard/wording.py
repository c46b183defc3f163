"""Numbers and times in words. Templates have these as filters."""

from datetime import UTC, datetime

from stoker import checks
from stoker.stores.clock import SECOND

Moment = datetime | int  # a row's times are microseconds

_UNITS = ((86_400, "d"), (3600, "h"), (60, "min"), (1, "s"))


def number(count: int) -> str:
    return f"{count:,}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def compact(count: int) -> str:
    size, letter = next((unit for unit in ((10**6, "M"), (1000, "k")) if count >= unit[0]), (1, ""))
    return f"{count / size:g}{letter}"


def duration(microseconds: int, parts: int = 2) -> str:
    seconds = max(microseconds, 0) / SECOND
    if seconds < 1:
        return f"{int(seconds * 1000)} ms"
    if seconds < 10 and parts > 1:
        return f"{seconds:.1f} s"
    words, left = [], int(seconds)
    for size, unit in [unit for unit in _UNITS if unit[0] <= seconds][:parts]:
        count, left = divmod(left, size)
        words += [f"{count:,} {unit}"] * bool(count)
    return " ".join(words)


def relative(moment: Moment, now: int) -> str:
    ahead = (moment if isinstance(moment, int) else checks.instant("A time", moment)) - now
    if abs(ahead) < SECOND:
        return "just now" if ahead <= 0 else "now"
    return f"in {duration(ahead, 1 if ahead < 60 * SECOND else 2)}" if ahead > 0 else f"{duration(-ahead, 1)} ago"


def utc(moment: Moment, form: str = "%Y-%m-%d %H:%M:%S UTC") -> str:
    return (checks.as_datetime(moment) if isinstance(moment, int) else moment.astimezone(UTC)).strftime(form)


FILTERS = (number, counted, compact, duration, relative, utc)
