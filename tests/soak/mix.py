"""Which jobs are enqueued."""

from collections.abc import Iterable, Iterator
from random import Random

from .evidence import Order
from .settings import GRACE, LEASE
from .tasks import ATTEMPTS


def _keyed(rng: Random) -> dict:
    # A few customers get most of the jobs, so that some are always parked.
    return {"seconds": rng.uniform(0.002, 0.02), "customer": int(30 * rng.random() ** 1.5)}


# Parts in 10,000; the task; and the order's arguments, delay and time until it is cancelled.
_MIX = [
    (4610, "quick", lambda rng: ({},)),
    (4605, "aquick", lambda rng: ({},)),
    (200, "quick", lambda rng: ({}, rng.uniform(1, 3))),
    (60, "sleepy", lambda rng: ({"seconds": rng.uniform(0.005, 0.1)},)),
    (60, "asleepy", lambda rng: ({"seconds": rng.uniform(0.005, 0.1)},)),
    (2, "sleepy", lambda rng: ({"seconds": rng.uniform(GRACE, 1.5 * LEASE)},)),
    (2, "asleepy", lambda rng: ({"seconds": rng.uniform(GRACE, 1.5 * LEASE)},)),
    (100, "flaky", lambda rng: ({"failures": rng.randint(1, 2)},)),
    (6, "flaky", lambda rng: ({"failures": ATTEMPTS},)),
    (15, "isolated", lambda rng: ({"seconds": rng.uniform(0, 0.2)},)),
    (15, "once", lambda rng: ({"seconds": rng.uniform(0, 0.2)},)),
    (100, "keyed", lambda rng: (_keyed(rng),)),
    (40, "narrow", lambda rng: ({"seconds": rng.uniform(0.002, 0.03)},)),
    (15, "rated", lambda rng: ({},)),
    (50, "ordered", lambda rng: ({"failures": rng.choice([0, 0, 0, 1]), "customer": rng.randrange(12)},)),
    (40, "unique", lambda rng: ({"seconds": rng.uniform(0.002, 0.05), "customer": rng.randrange(30)},)),
    (40, "merge", lambda rng: ({"parents": []},)),  # whoever sends it picks them
    (10, "quick", lambda rng: ({}, 0, 0)),
    (10, "quick", lambda rng: ({}, 1, rng.uniform(0.5, 1.5))),
    (10, "asleepy", lambda rng: ({"seconds": 0.3}, 0, rng.uniform(0, 0.5))),
    (10, "keyed", lambda rng: (_keyed(rng), 0, rng.uniform(0, 0.2))),
]
_DECK = [(task, details) for parts, task, details in _MIX for _ in range(parts)]


def orders(rng: Random, numbers: Iterable[int]) -> Iterator[Order]:
    for number in numbers:
        task, details = rng.choice(_DECK)
        yield Order(number, task, *details(rng))
