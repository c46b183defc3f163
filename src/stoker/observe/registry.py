"""The series of one process. Their number is capped, whatever labels they are given."""

import random
import threading
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable
from operator import add
from typing import Literal

from msgspec import Struct

from stoker.forks import start_in_each_process

Kind = Literal["counter", "gauge", "histogram"]
Labels = tuple[tuple[str, str], ...]

OVERFLOW: Labels = (("overflow", "true"),)
MOST_NAMES = 200  # of the user's
_MOST_SAMPLES = 200
_SUFFIXES = {"counter": ("", "_total"), "gauge": ("",), "histogram": ("", "_bucket", "_count", "_sum")}
_dice = random.Random()


class Metric(Struct, frozen=True, array_like=True, gc=False):
    name: str  # for Prometheus, without "_total"
    dotted: str  # for StatsD
    kind: Kind
    help: str
    buckets: tuple[float, ...] = ()
    most_series: int = 500

    @property
    def is_ours(self) -> bool:
        return self.name.startswith("stoker_")


class Series(Struct, array_like=True, gc=False):
    value: float = 0.0  # of a histogram: the sum
    counts: list[int] = []  # per bucket, and then beyond the last
    samples: list[float] = []  # some of the values, for StatsD


Change = tuple[Metric, Labels, Series]


def _empty(metric: Metric) -> Series:
    return Series(0.0, [0] * (len(metric.buckets) + 1) if metric.buckets else [])


def _add(metric: Metric, series: Series, more: Series) -> None:
    series.value = more.value if metric.kind == "gauge" else series.value + more.value
    if more.counts:
        series.counts = list(map(add, series.counts, more.counts, strict=True))


def _mix_samples(series: Series, more: Series) -> None:
    """Keep samples of both, each in proportion to the values that it stands for."""
    kept, old, new = series.samples, sum(series.counts), sum(more.counts)
    if old + new <= _MOST_SAMPLES or not old:
        kept += more.samples
        return
    share = min(int(_MOST_SAMPLES * new / (old + new) + _dice.random()), len(more.samples))
    room = max(_MOST_SAMPLES - len(kept), 0)
    fresh = _dice.sample(more.samples, share)
    for place, value in zip(
        _dice.sample(range(len(kept)), min(max(share - room, 0), len(kept))), fresh[room:], strict=False
    ):
        kept[place] = value
    kept += fresh[:room]


class Registry:
    """Safe from any thread. It can also keep what has changed, for the one who passes that on."""

    def __init__(self, warn: Callable[[str], object]) -> None:
        self.on_change: Callable[[], object] | None = None  # called for the first change since they were taken
        self.keeps_changes = self.keeps_samples = False
        self._warn = warn
        start_in_each_process(self)  # what a parent has counted is the parent's to report

    def start_afresh(self) -> None:
        self._lock = threading.RLock()  # a signal handler or a finalizer may record too
        self._families: dict[str, tuple[Metric, dict[Labels, Series]]] = {}
        self._owners: dict[str, Metric] = {}  # by every name that it takes in a scrape
        self._changes: dict[tuple[str, Labels], Change] = {}
        self._users_names = 0
        self._warned: set[str] = set()

    def _warn_once(self, message: str) -> None:
        if message not in self._warned and len(self._warned) < MOST_NAMES:
            self._warned.add(message)
            self._warn(message)

    def conflict(self, metric: Metric) -> str | None:
        """Why this metric cannot stand beside those that exist."""
        for suffix in _SUFFIXES[metric.kind]:
            other = self._owners.get(metric.name + suffix, metric)
            if (other.name, other.kind) != (metric.name, metric.kind):
                return f"The {metric.kind} {metric.dotted!r} clashes with the {other.kind} {other.dotted!r}."
            if other.buckets != metric.buckets:
                return f"The histogram {metric.dotted!r} already has other buckets."
        return None

    def _admit(self, metric: Metric) -> dict[Labels, Series] | None:
        if conflict := self.conflict(metric):
            self._warn_once(f"{conflict} It is left out.")
            return None
        if metric.name not in self._families:
            if not metric.is_ours and self._users_names >= MOST_NAMES:
                self._warn_once(f"There are {MOST_NAMES} metrics, and more are left out. Put what varies in a label.")
                return None
            self._users_names += not metric.is_ours
            self._families[metric.name] = metric, {}
            self._owners.update({metric.name + suffix: metric for suffix in _SUFFIXES[metric.kind]})
        return self._families[metric.name][1]

    def _find(self, metric: Metric, labels: Labels) -> tuple[Series | None, Series | None]:
        """The series to add to, if it is not left out; and its change, if those are kept."""
        known = self._families.get(metric.name)
        family = known[1] if known and (known[0] is metric or known[0] == metric) else self._admit(metric)
        if family is None:
            return None, None
        if (series := family.get(labels)) is None:
            if len(family) >= metric.most_series:
                labels = OVERFLOW
                self._warn_once(
                    f"The metric {metric.dotted!r} has {metric.most_series:,} sets of labels. "
                    'Any more are counted together, as overflow="true".'
                )
            series = family.get(labels) or family.setdefault(labels, _empty(metric))
        if not self.keeps_changes:
            return series, None
        if (change := self._changes.get((metric.name, labels))) is None:
            change = self._changes[metric.name, labels] = metric, labels, _empty(metric)
            if len(self._changes) == 1 and self.on_change is not None:
                self.on_change()
        return series, change[2]

    def record(self, metric: Metric, labels: Labels, value: float) -> None:
        with self._lock:
            series, change = self._find(metric, labels)
            if series is None:
                return
            series.value = value if metric.kind == "gauge" else series.value + value
            if change is not None:
                change.value = value if metric.kind == "gauge" else change.value + value
            if metric.buckets:
                series.counts[bucket := bisect_left(metric.buckets, value)] += 1
                if change is not None:
                    change.counts[bucket] += 1
                    if self.keeps_samples:
                        if len(change.samples) < _MOST_SAMPLES:
                            change.samples.append(value)
                        elif (place := int(_dice.random() * sum(change.counts))) < _MOST_SAMPLES:
                            change.samples[place] = value

    def record_many(self, metric: Metric, labels: Labels, times: list[int], per_second: int) -> None:
        """For a histogram of seconds, at a cost per batch and hardly any per time. It sorts `times`."""
        times.sort()
        if times[0] < 0:  # clocks differ
            times = [max(time, 0) for time in times]
        buckets = metric.buckets
        first, last = bisect_left(buckets, times[0] / per_second), bisect_left(buckets, times[-1] / per_second)
        counts, start = [0] * (len(buckets) + 1), 0
        for bucket in range(first, last):
            end = bisect_right(times, round(buckets[bucket] * per_second), start)
            counts[bucket], start = end - start, end
        counts[last] = len(times) - start
        step = len(times) // _MOST_SAMPLES + 1
        samples = [time / per_second for time in times[_dice.randrange(step) :: step]] if self.keeps_samples else []
        self.merge([(metric, labels, Series(sum(times) / per_second, counts, samples))])

    def merge(self, changes: Iterable[Change]) -> None:
        with self._lock:
            for metric, labels, more in changes:
                series, change = self._find(metric, labels)
                if series is not None:
                    _add(metric, series, more)
                if change is not None:
                    if more.samples:
                        _mix_samples(change, more)
                    _add(metric, change, more)

    def declare(self, metric: Metric, labels: Labels = ()) -> None:
        """Show a series at zero, so that its first increase counts."""
        self.merge([(metric, labels, _empty(metric))])

    def take_changes(self) -> list[Change]:
        if not self._changes:
            return []
        with self._lock:
            taken, self._changes = self._changes, {}
        return list(taken.values())

    def totals(self) -> list[Change]:
        with self._lock:
            return [
                (metric, labels, Series(series.value, series.counts.copy()))
                for metric, family in list(self._families.values())
                for labels, series in list(family.items())
            ]
