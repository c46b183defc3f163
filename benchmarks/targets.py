"""What Stoker aims for, as ratios to figures of the same run."""

from dataclasses import dataclass

from benchmarks.measures import is_delay, measure_of
from benchmarks.results import Results
from benchmarks.systems import PEERS, STOKER


@dataclass(frozen=True)
class Target:
    store: str
    figure: str
    ratio: float
    rival: str | None = None  # None: the best of the peers
    on: str | None = None  # the rival's figure, where that is not the same one
    aim: float | None = None  # a higher ratio that is hoped for
    at: str | None = None  # the rival's store, where that is not the same one

    @property
    def rival_figure(self) -> str:
        return self.on or self.figure

    @property
    def rival_store(self) -> str:
        return self.at or self.store

    @property
    def rivals(self) -> list[str]:
        if self.rival:
            return [self.rival]
        measure = measure_of(self.rival_figure)
        return [peer.name for peer in PEERS if self.store in peer.stores and measure in peer.measures]


TARGETS = (
    Target("sqlite", "drain-async", 10, "huey", on="drain-def"),
    Target("redis", "drain-async", 3),
    Target("postgres", "drain-async", 2, "pgqueuer"),
    Target("postgres", "drain-nothing", 1, "graphile-worker", aim=2),
    Target("sqlite", "drain-def", 6, "huey"),
    Target("redis", "drain-def", 10, "dramatiq"),
    Target("postgres", "drain-def", 2, "pgqueuer", on="drain-async"),
    Target("redis", "drain-isolated", 2, "celery"),
    Target("sqlite", "bulk", 2, "taskito"),
    Target("redis", "bulk", 2),
    Target("postgres", "bulk", 2),
    Target("sqlite", "single", 1, "huey"),
    Target("redis", "single", 1),
    Target("postgres", "single", 2),
    Target("sqlite", "concurrent", 4, STOKER.name, on="single"),
    Target("redis", "concurrent", 3, on="single"),
    Target("postgres", "concurrent", 10, on="single"),
    *(Target(store, figure, 1) for store in ("sqlite", "redis", "postgres") for figure in ("pickup-p50", "pickup-p99")),
    *(
        Target(store, figure, 0.5, STOKER.name, at="postgres")
        for store in ("mysql", "mariadb", "mongo")
        for figure in ("drain-async", "bulk")
    ),
)


@dataclass(frozen=True)
class Verdict:
    target: Target
    rival: str
    ratio: float  # above 1, Stoker is the faster
    met: bool
    absent: list[str]  # rivals without a figure, one of which might have been the best


def judge(results: Results) -> list[Verdict]:
    """A verdict for each target that has a figure on both sides."""
    return [verdict for target in TARGETS if (verdict := _judge(target, results))]


def _judge(target: Target, results: Results) -> Verdict | None:
    ours = results.median(target.store, STOKER.name, target.figure)
    ratios = {
        rival: theirs / ours if is_delay(target.figure) else ours / theirs
        for rival in target.rivals
        if ours and (theirs := results.median(target.rival_store, rival, target.rival_figure))
    }
    if not ratios:
        return None
    best = min(ratios, key=ratios.__getitem__)
    absent = [rival for rival in target.rivals if rival not in ratios]
    return Verdict(target, best, ratios[best], ratios[best] >= target.ratio, absent)
