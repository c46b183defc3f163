"""Which fault comes when. Tracks run side by side, so faults of different tracks overlap."""

from collections.abc import Iterator
from dataclasses import dataclass
from random import Random

from .evidence import Kind
from .settings import LEASE, PROCESSES, STORE_TIMEOUT

_DURATIONS = {
    Kind.FREEZE: (1.3 * LEASE, 2.2 * LEASE),
    Kind.PAUSE: (0.3, 1.5),
    Kind.RESTART: (0, 0.5 * LEASE),
    Kind.CRASH: (0, 1.2 * LEASE),
    Kind.BLACK_HOLE: (0.8 * LEASE, 2 * LEASE),
    Kind.WRITE_LOCK: (0.5 * LEASE, 1.3 * STORE_TIMEOUT),
}


@dataclass(frozen=True)
class Plan:
    kind: Kind
    after: float  # the calm before it
    seconds: float
    seat: int
    luck: float  # from 0 to 1, for any other choice


@dataclass(frozen=True)
class Track:
    kinds: tuple[Kind, ...]
    calm: tuple[float, float]

    def plans(self, seed: int) -> Iterator[Plan]:
        """Without end, in rounds that each hold every kind."""
        rng = Random(f"{seed} {self.kinds[0]}")
        while True:
            for kind in rng.sample(self.kinds, len(self.kinds)):
                seconds = rng.uniform(*_DURATIONS.get(kind, (0, 0)))
                yield Plan(kind, rng.uniform(*self.calm), seconds, rng.randrange(len(PROCESSES)), rng.random())


def tracks_for(store: str) -> list[Track]:
    workers = Track((Kind.KILL_WORKER, Kind.KILL_CHILD, Kind.TERMINATE, Kind.FREEZE), (0.3, 1.5))
    queues = Track((Kind.PAUSE,), (4, 10))
    # Some calms outlast the lease, since no worker is declared dead until the store has been up that long.
    if store == "sqlite":
        return [workers, queues, Track((Kind.WRITE_LOCK,), (2 * LEASE, 5 * LEASE))]
    server = Track((Kind.RESTART, Kind.CRASH, Kind.RESET, Kind.SWALLOW, Kind.BLACK_HOLE), (0.3, 2 * LEASE))
    return [workers, queues, server]
