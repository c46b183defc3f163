"""The geometry of the charts. Each is 100 high and 10 wide for every bucket, and is stretched to fit."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property

from stoker.observe.history import Bucket, Span

_NOTHING = (0, 0, 0)
_THINNEST = 1.5  # so that one failure beside a million is still seen


def ceiling(highest: int) -> int:
    """A round number for the top of an axis, whose half is whole too."""
    unit: int = 10 ** max(int(math.log10(max(highest, 1))), 0)
    tops = (unit * tenths // 10 for tenths in (10, 12, 16, 20, 30, 40, 50, 60, 80, 100))
    return next(top for top in tops if top >= highest and top % 2 == 0)


def bars(layers: Sequence[Sequence[int]], top: int) -> list[str]:
    """An SVG path for each layer, stacked from the bottom."""
    paths, floors = [], [100.0] * len(layers[0])
    for layer in layers:
        steps = []
        for place, count in enumerate(layer):
            if count:
                height = max(100 * count / top, _THINNEST)
                steps.append(f"M{place * 10 + 1.2:g} {floors[place]:.1f}v-{height:.1f}h7.6v{height:.1f}z")
                floors[place] -= height
        paths.append("".join(steps))
    return paths


class Chart:
    def __init__(self, layers: Mapping[str, Sequence[int]]) -> None:
        self.layers = layers
        self.columns = list(zip(*layers.values(), strict=True))
        self.top = ceiling(max(map(sum, self.columns)))
        self.totals = {name: sum(counts) for name, counts in layers.items()}
        self.paths = dict(zip(layers, bars(list(layers.values()), self.top), strict=True))


class Series:
    """The history of one queue, or of all."""

    def __init__(self, span: Span, buckets: Mapping[int, Bucket], queue: str = "") -> None:
        self.span, self.starts = span, list(buckets)
        if queue:
            counts: list[Sequence[int]] = [bucket.queues.get(queue, _NOTHING) for bucket in buckets.values()]
        else:
            counts = [list(map(sum, zip(_NOTHING, *b.queues.values(), strict=True))) for b in buckets.values()]
        self.completed, self.retried, self.failed = zip(*counts, strict=True)

    @cached_property
    def throughput(self) -> Chart:
        return Chart({"completed": self.completed})

    @cached_property
    def failures(self) -> Chart:
        return Chart({"failed": self.failed, "retried": self.retried})

    @cached_property
    def outline(self) -> Chart:
        return Chart({"completed": self.completed, "failed": self.failed})
