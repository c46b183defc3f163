"""Intervals, and which of the ticks that have come get a job."""

from collections import deque
from functools import lru_cache

from msgspec import Struct

from stoker.engine.ticks import Spec
from stoker.schedules.cron import Cron
from stoker.stores.clock import SECOND

MAX_CATCH_UP = 1_000
# A tick is on time, and not missed, while it is no later than this.
_LATE_FOR_THE_LAST = 60 * SECOND
_LATE_FOR_OTHERS = 5 * SECOND
_LATE_FOR_A_NEWCOMER = SECOND  # or a worker that starts just then would skip what another is about to fire

_UNITS = {"day": 86_400 * SECOND, "hour": 3_600 * SECOND, "minute": 60 * SECOND}
_cron = lru_cache(maxsize=20_000)(Cron)


class Interval(Struct, frozen=True):
    """Ticks stay on a grid through `anchor`, however late each is fired."""

    every: int
    anchor: int

    @property
    def description(self) -> str:
        unit = next((unit for unit, length in _UNITS.items() if self.every % length == 0), "second")
        count = self.every / _UNITS.get(unit, SECOND)
        return f"Every {unit}" if count == 1 else f"Every {count:,.12g} {unit}s"

    def tick_after(self, moment: int) -> int:
        return moment + self.every - (moment - self.anchor) % self.every

    def before_last(self, count: int, moment: int) -> int:
        return moment - count * self.every


Timing = Cron | Interval


def timing_of(spec: Spec, anchor: int) -> Timing:
    return Interval(spec.every, anchor) if spec.every > 0 else _cron(spec.cron, spec.timezone)


def _last_ticks(timing: Timing, first: int, now: int, most: int) -> list[int]:
    """The last of the ticks from `first` until now. The time that it takes does not grow with the outage."""
    if timing.tick_after(first) > now:
        return [first]
    reach = most
    while True:
        tick = start = max(first, timing.tick_after(timing.before_last(reach, now)))
        ticks = deque[int](maxlen=most)
        while tick <= now:
            ticks.append(tick)
            tick = timing.tick_after(tick)
        if len(ticks) == most or start == first:
            return list(ticks)
        reach *= 2


def ticks_to_run(timing: Timing, missed: str, first: int, now: int, watched_since: int) -> list[int]:
    """Of the ticks from `first` until now. For "all", one more than MAX_CATCH_UP shows that some are left out."""
    if missed == "all":
        return _last_ticks(timing, first, now, MAX_CATCH_UP + 1)
    (last,) = _last_ticks(timing, first, now, 1)
    on_time_from = max(first, watched_since, now - _LATE_FOR_OTHERS)
    if last > on_time_from:
        return _last_ticks(timing, timing.tick_after(on_time_from - 1), now, MAX_CATCH_UP)
    was_watched = last >= watched_since - (_LATE_FOR_A_NEWCOMER if last == first else 0)
    return [last] if missed == "latest" or (was_watched and now - last <= _LATE_FOR_THE_LAST) else []
