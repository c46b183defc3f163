"""Everything that the checks may look at. All times are monotonic."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

from .ledger import Run


@dataclass(slots=True)
class Order:
    """One job, as its producer saw it."""

    number: int
    task: str
    arguments: dict = field(default_factory=dict)
    delay: float = 0
    cancel_after: float | None = None
    call: int = 0  # orders of one call are stored all or none
    sent_at: float = 0
    id: str | None = None  # None: the enqueue raised, or found a duplicate
    cancel_answer: bool | None = None  # None: it was not called, or it raised
    cancel_answered_at: float = 0
    after: list[str] = field(default_factory=list)
    duplicate_of: str | None = None


class StoredError(NamedTuple):
    type: str
    message: str
    at: float


@dataclass(slots=True)
class Stored:
    """One job, as the store has it at the end."""

    id: str
    number: int
    status: str
    attempt: int
    result: str | None = None
    errors: list[StoredError] = field(default_factory=list)
    started_at: float = 0

    def keeps(self, run: Run) -> bool:
        return run.tag == self.result or any(run.tag == error.message for error in self.errors)


class Kind(StrEnum):
    KILL_WORKER = "worker killed"
    KILL_CHILD = "child killed"
    TERMINATE = "worker terminated"
    FREEZE = "worker frozen"
    PAUSE = "queue paused"
    RESTART = "store restarted"
    CRASH = "store killed"
    RESET = "connections reset"
    SWALLOW = "replies swallowed"
    BLACK_HOLE = "black hole"
    WRITE_LOCK = "write lock held"


@dataclass
class Fault:
    kind: Kind
    began: float
    ended: float = 0
    worker: str | None = None  # "<seat>.<life>"; for a black hole, which outlasts a life, the seat alone
    pid: int | None = None
    exit_status: int | None = None


class Case(NamedTuple):
    """A job that is in the store, from all three sides."""

    order: Order
    job: Stored
    runs: list[Run]


@dataclass
class Evidence:
    store: str
    orders: list[Order]
    runs: list[Run]  # in order of starting
    stored: list[Stored]
    faults: list[Fault] = field(default_factory=list)
    leftovers: list[str] = field(default_factory=list)  # records that should have gone with their jobs
    incidents: list[str] = field(default_factory=list)  # what the harness saw go wrong as it ran

    @cached_property
    def runs_of(self) -> dict[int, list[Run]]:
        return grouped(self.runs, "number")

    @cached_property
    def copies_of(self) -> dict[int, list[Stored]]:
        return grouped(self.stored, "number")

    def cases(self) -> Iterator[Case]:
        for order in self.orders:
            if copies := self.copies_of.get(order.number):
                yield Case(order, copies[0], self.runs_of.get(order.number, []))


def grouped(items: Iterable, attribute: str) -> dict:
    groups = defaultdict(list)
    for item in items:
        groups[getattr(item, attribute)].append(item)
    return dict(groups)
