"""Cron expressions. cronsim matches the time on the wall, and we turn that into real time."""

import re
from bisect import bisect_left
from datetime import UTC, datetime, timedelta, tzinfo
from functools import lru_cache
from itertools import islice
lazy import difflib
lazy import zoneinfo
lazy from zoneinfo import ZoneInfo

lazy from cronsim import CronSim, CronSimError

from stoker import checks
from stoker.errors import ConfigError
from stoker.stores.clock import SECOND

_SHORTHANDS = {
    "@yearly": "0 0 1 1 *", "@annually": "0 0 1 1 *", "@monthly": "0 0 1 * *", "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *", "@midnight": "0 0 * * *", "@hourly": "0 * * * *",
}  # fmt: skip
# By cronsim's names: what each field takes, and how many values it has.
_FIELDS = {
    "second": ("0-59", 60),
    "minute": ("0-59", 60),
    "hour": ("0-23", 24),
    "day-of-month": ("1-31, L or LW, and a day that its months have", 31),
    "month": ("1-12 or JAN-DEC", 12),
    "day-of-week": ("0-7 or SUN-SAT, as in 1-5, 5L or MON#2", 7),
}
_LONGEST_EXPRESSION = 1_000
_EPOCH = datetime(1970, 1, 1)
_ONE_SECOND = timedelta(seconds=1)


def zone_name(what: str, value: object) -> str:
    """The IANA name of a zone that was given by name or as a ZoneInfo."""
    name = "UTC" if value is UTC else getattr(value, "key", value)
    if not isinstance(name, str):
        raise ConfigError(f"{what} should be a name such as 'Europe/Paris', got {checks.shown(value)}.")
    name = "UTC" if name.strip().upper() == "UTC" else name.strip()
    try:
        if name != "localtime":  # it differs from one host to the next
            _zone(name)
            return name
    except LookupError, ValueError, OSError:
        pass
    known = {zone.lower(): zone for zone in zoneinfo.available_timezones() - {"localtime"}}
    nearest = difflib.get_close_matches(name[:100].lower(), known, n=1)
    advice = f"Did you mean {known[nearest[0]]!r}?" if nearest else "Use a name such as 'Europe/Paris'."
    raise ConfigError(f"{what} {name[:100]!r} is not a known time zone. {advice}")


@lru_cache(maxsize=1_000)
def _zone(name: str) -> tzinfo:
    if name == "UTC":
        return UTC
    return ZoneInfo(name)


def _matches(fields: str, wall: int = 0, *, reverse: bool = False) -> CronSim:
    return CronSim(fields, _EPOCH + timedelta(seconds=wall), reverse)


@lru_cache(maxsize=20_000)
def _parse(expression: str) -> tuple[str, bool]:
    """The fields as cronsim takes them, and whether they name fixed times of day."""
    if expression.lower() == "@reboot":
        raise ConfigError("The cron expression '@reboot' names no time. Use run_on_start=True.")
    if expression.startswith("@"):
        return _parse(_SHORTHANDS[checks.one_of("a cron shorthand", expression.lower(), _SHORTHANDS)])
    parts, what = expression.upper().split(), f"The cron expression {expression!r}"
    if len(parts) not in (5, 6):
        raise ConfigError(
            f"{what} should have 5 fields (minute, hour, day-of-month, month, day-of-week), or 6 with the second "
            f"first, and has {len(parts)}."
        )
    given = dict(zip(list(_FIELDS)[-len(parts) :], parts, strict=True))
    parts[-1] = re.sub(r"\b(?!SUN|0)(\w+)-(?:SUN|0)\b", r"\1-7", parts[-1])  # as in SAT-SUN
    fields = " ".join(parts)
    try:
        matches = _matches(fields)
    except CronSimError as error:
        field = str(error).removeprefix("Bad ")
        raise ConfigError(f"{what} has a bad {field} field, {given[field]!r}. It takes {_FIELDS[field][0]}.") from None
    for field, text in given.items():
        if any(int(step) > _FIELDS[field][1] for step in re.findall(r"/(\d+)", text)):
            raise ConfigError(
                f"{what} has a step longer than its {field} field, {text!r}. For an interval, use every=."
            )
    if next(matches, None) is None:
        raise ConfigError(f"{what} never comes: no date fits its day-of-month, month and day-of-week fields.")
    is_wild = given["minute"].startswith("*") or given["hour"].startswith("*") or len(matches.hours) == 24
    return fields, not is_wild


# Below, times are whole seconds since the epoch: a `wall` as the zone's clocks show it, others in UTC.


def _readings(zone: tzinfo, wall: int) -> tuple[int, int]:
    """When the clocks show this. The first is earlier if they do so twice, and later if they skip it."""
    naive = _EPOCH + timedelta(seconds=wall)
    return int(naive.replace(tzinfo=zone).timestamp()), int(naive.replace(tzinfo=zone, fold=1).timestamp())


def _offset(zone: tzinfo, moment: int) -> int:
    return (datetime.fromtimestamp(moment, zone).utcoffset() or timedelta()) // _ONE_SECOND


def _change_between(zone: tzinfo, early: int, late: int) -> int:
    """The first moment after the clocks are changed."""
    before = _offset(zone, early)
    return early + bisect_left(range(early, late), True, key=lambda moment: _offset(zone, moment) != before)


@lru_cache(maxsize=4_096)
def _tick_after(fields: str, is_fixed: bool, zone: tzinfo, moment: int) -> int:
    def match_after(wall: int) -> int:
        return (next(_matches(fields, wall)) - _EPOCH) // _ONE_SECOND

    offset = _offset(zone, moment)
    wall = moment + offset
    first, second = _readings(zone, wall)
    if first < second:  # we are in an hour that comes twice
        change = _change_between(zone, first, second)
        if is_fixed and moment >= change:
            wall = change + _offset(zone, first) - 1
        elif not is_fixed and moment < change <= match_after(wall) - offset:
            moment, wall = change - 1, change + _offset(zone, second) - 1
    while True:
        first, second = _readings(zone, match_after(wall))
        if first <= second:
            return first if first > moment else second
        change = _change_between(zone, second, first)
        if is_fixed:
            return change
        wall = change + _offset(zone, change) - 1


class Cron:
    """Five fields, six with seconds first, or a shorthand such as @daily, read in a time zone.

    A fixed time that daylight saving skips comes at the end of the gap, and one that it repeats comes once.
    With a wildcard for the hour or the minute, ticks follow real time.
    """

    __slots__ = ("_fields", "_is_fixed", "_zone", "expression", "timezone")

    def __init__(self, expression: str, timezone: str | tzinfo = "UTC") -> None:
        if not isinstance(expression, str) or len(expression) > _LONGEST_EXPRESSION:
            raise ConfigError(
                f"A cron expression should be a str of up to {_LONGEST_EXPRESSION:,} characters, such as '0 9 * * *', "
                f"got {checks.shown(expression)}."
            )
        self.expression = " ".join(expression.split())
        self._fields, self._is_fixed = _parse(self.expression)
        self.timezone = zone_name("timezone", timezone)
        self._zone = _zone(self.timezone)

    def __repr__(self) -> str:
        return f"Cron({self.expression!r}, {self.timezone!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Cron) and (other._fields, other.timezone) == (self._fields, self.timezone)

    def __hash__(self) -> int:
        return hash((self._fields, self.timezone))

    @property
    def description(self) -> str:
        """The expression in words."""
        return _matches(self._fields).explain()

    def next_after(self, instant: datetime) -> datetime:
        """The first tick that is later than this, in UTC."""
        return checks.as_datetime(self.tick_after(checks.instant("Cron.next_after: the instant", instant)))

    # The same in the store's microseconds.

    def tick_after(self, moment: int) -> int:
        try:
            return _tick_after(self._fields, self._is_fixed, self._zone, moment // SECOND) * SECOND
        except OverflowError, ValueError, StopIteration:
            raise ConfigError(f"{self!r} has no tick after {checks.as_datetime(moment)}.") from None

    def before_last(self, count: int, moment: int) -> int:
        """A time that leaves about `count` ticks until this moment. Daylight saving may make it more or fewer."""
        wall = moment // SECOND + _offset(self._zone, moment // SECOND)
        *_, oldest = islice(_matches(self._fields, wall + 1, reverse=True), count)
        return min(_readings(self._zone, (oldest - _EPOCH) // _ONE_SECOND)) * SECOND - 1
