"""What the engine asks of a store.

A store gives atomicity and nothing else: the engine decides every id, time and outcome. Each call
blocks, is safe from any thread and after a fork, and is atomic unless it says otherwise. Within
`timeout` it returns or raises a StokerError. It connects and sets itself up on first use.

Pub/Sub only carries jobs. `Settings.keeps_jobs` is False there, and its store says what it does of all this.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from msgspec import Struct

from stoker.errors import ConfigError, StoreUnavailable, Unsupported
from stoker.stores.clock import Clock
from stoker.stores.rows import (
    WORKER_RECORDS,
    Claim,
    Exchanged,
    Filter,
    GroupField,
    Listed,
    Move,
    Order,
    Position,
    Row,
    Step,
    SumField,
    Tally,
    Write,
)
from stoker.stores.urls import hide_password


class Settings(Struct, frozen=True):
    url: str
    namespace: str = "stoker"
    timeout: float = 10.0
    pool_size: int = 10
    driver_options: Mapping[str, Any] = {}
    create: bool = True  # False: a store that was never set up is a ConfigError
    housekeeping: bool = True  # False: leave work that holds locks for long to other processes
    state: str = ""  # the URL of the store that keeps the records, where this one cannot

    def __repr__(self) -> str:
        return f"Settings({hide_password(self.url)!r}, namespace={self.namespace!r})"

    @property
    def keeps_jobs(self) -> bool:
        """Whether a job can be read and changed while it is queued, and after it has completed."""
        return not self.url.startswith("pubsub:")

    @property
    def keeps_records(self) -> bool:
        return self.keeps_jobs or bool(self.state)

    def need_jobs(self, what: str, advice: str = "Use a database or Redis for that.") -> None:
        if not self.keeps_jobs:
            raise Unsupported(f"{what} needs a store that keeps jobs, and {self.url} only carries them. {advice}")

    def need_records(self, what: str) -> None:
        if not self.keeps_records:
            raise Unsupported(
                f"{what} needs a store beside {self.url}, which only carries jobs. Name one with state=, as in "
                f'App("{self.url}", state="redis://host").'
            )


class PartlyAdded(StoreUnavailable):
    """From a store that cannot add atomically. `rows` are those that it certainly has."""

    def __init__(self, message: str, rows: list[Row]) -> None:
        super().__init__(message)
        self.rows = rows


class Watch(ABC):
    """Hints that there may be something new to claim. One thread uses it."""

    @abstractmethod
    def wait(self, timeout: float) -> bool:
        """Block until a hint comes or the time is up, and say whether one came.

        It never raises: it reconnects by itself, and a hint may be lost or spurious.
        """

    @abstractmethod
    def close(self) -> None: ...


class Store(ABC):
    max_value: int | None = None  # the most bytes in one job's arguments or result

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.label = hide_password(settings.url)
        self.clock = Clock(self.read_time)

    # What a worker needs.

    @abstractmethod
    def add(self, rows: Sequence[Row]) -> None:
        """Store new rows durably, in this order, exactly once even if a reply is lost.

        Their ids ascend. Each is WAITING, DELAYED or BLOCKED, with token 0 and no run behind it.
        """

    @abstractmethod
    def exchange(self, moves: Sequence[Move], claim: Claim | None = None) -> Exchanged:
        """Apply each move that is not stale, then claim.

        It may skip the sync to disk, and the moves and the claim may commit apart. It is not repeated after a
        lost reply: it raises StoreUnavailable, and the caller finds what it may have claimed through `held`.
        """

    @abstractmethod
    def heartbeat(self, worker: str, info: bytes, lease: float) -> list[str]:
        """Write the record WORKER_RECORDS + worker, to expire after `lease` seconds.

        Returns the workers that hold ACTIVE rows and have no such record. It also removes a bounded
        number of expired records. It gives up after a third of the lease, if that is under `timeout`.
        """

    @abstractmethod
    def held(self, worker: str) -> dict[str, int]:
        """The id and token of each ACTIVE row of this worker."""

    def leave(self, worker: str) -> None:
        """The worker has stored every outcome, and will make no more calls."""
        self.change([Step(writes=[Write(WORKER_RECORDS + worker, None)])])

    def consume(self, claim: Claim, accept: Callable[[list[Row]], int], *, drop: bool) -> Exchanged | None:
        """Claim rows and durably end them in one step: as COMPLETED at their `started_at`, or dropped.

        `accept` sees the rows as claimed, and says how many of the first to end. Those are returned, and the rest stay
        as they were. None comes if it takes none, and from a store whose reply could be lost with the rows.
        """
        return None

    def may_have_more(self, worker: str) -> bool:
        """Whether rows may be waiting although this worker's last claim took none."""
        return False

    @abstractmethod
    def watch(self, queues: Sequence[str]) -> Watch:
        """Listen for rows of these queues becoming waiting or delayed, and for deleted records.

        There need be no hint for a lane that had waiting rows already, so claim until it is empty.
        """

    # Looking and managing.

    @abstractmethod
    def get(self, ids: Sequence[str]) -> dict[str, Row]:
        """The rows that exist, by id."""

    @abstractmethod
    def find(self, where: Filter, order: Order, after: Position | None = None, first: int = 100) -> Iterator[list[Row]]:
        """Matching rows beyond a position, in order, in batches read as they are asked for.

        The first batch aims at `first` rows, and `next_batch_size` gives the rest. A batch may be
        short or empty. It is no snapshot, but a row that does not change meanwhile comes exactly once.
        """

    @abstractmethod
    def tally(self, where: Filter, by: Sequence[GroupField], sums: Sequence[SumField] = ()) -> list[Tally]:
        """Count and sum matching rows per group, in any order. No group is empty."""

    @abstractmethod
    def change(self, steps: Sequence[Step]) -> list[bool]:
        """Durably apply each step whose conditions hold, once even if a reply is lost; say which."""

    @abstractmethod
    def trim(self, queue: str, status: int, before: int, keep: int, limit: int) -> int:
        """Delete up to `limit` of a queue's rows with a finished status, oldest first; say how many.

        Only rows with `finished_at` < `before` go, and the newest `keep` of that status stay.
        """

    @abstractmethod
    def read(self, keys: Sequence[str]) -> dict[str, bytes]:
        """The records that exist, by key."""

    @abstractmethod
    def scan(self, prefix: str) -> dict[str, bytes]:
        """The records whose keys start with this text. It need not be a snapshot."""

    @abstractmethod
    def listing(self, prefix: str, after: str = "", limit: int = 1000) -> list[Listed]:
        """The next records under a prefix whose keys sort after `after`, in the order of their UTF-8 bytes.

        It includes those that have expired but are not yet removed. Fewer than `limit` means that it is the last page.
        """

    # The store itself.

    @abstractmethod
    def read_time(self) -> tuple[int, float]:
        """The store's own clock, and the seconds that the reading took, connecting aside."""

    @abstractmethod
    def open(self) -> list[str]:
        """Connect and bring the stored format up to date. Returns warnings about durability."""

    @abstractmethod
    def close(self) -> None:
        """Drop idle connections. The next call connects again."""

    def ping(self) -> None:
        """Raise unless the store answers."""
        self.read(["health"])

    def schema(self) -> str:
        """The statements that set this store up, for those who must run them by hand."""
        raise Unsupported(f"{self.label} has no SQL schema.")

    def add_within(
        self, connection: object, rows: Sequence[Row], reserve: Mapping[str, bytes] | None = None
    ) -> dict[str, bytes]:
        """Add rows inside the caller's open transaction, which is neither committed nor rolled back.

        It also creates those records of `reserve` that do not exist, and returns the others as they are,
        without keeping anyone from changing them. Either argument may be empty.
        """
        raise Unsupported(f"{self.label} cannot hold a job inside a transaction of yours.")

    async def aadd_within(
        self, connection: object, rows: Sequence[Row], reserve: Mapping[str, bytes] | None = None
    ) -> dict[str, bytes]:
        """The same, for a connection that may have to be awaited."""
        return self.add_within(connection, rows, reserve)

    def check_format(self, found: int, current: int) -> None:
        """Refuse a format that we may not use. `found` is 0 in a store that was never set up."""
        if found > current:
            raise ConfigError(
                f"{self.label} holds format {found}, and this version of Stoker reads up to format "
                f"{current}. Upgrade Stoker."
            )
        if not found and not self.settings.create:
            raise ConfigError(
                f"{self.label} holds no Stoker data in the namespace {self.settings.namespace!r}. "
                "Check the URL and the folder you are in."
            )


def next_batch_size(last: Sequence[Row], size: int) -> int:
    """Grow the batches of a long read, keeping each to a few megabytes."""
    weight = sum([len(row.payload) + len(row.result) + len(row.notes) for row in last])
    return max(1, min(size * 4, 1000, (4 << 20) * max(len(last), 1) // (weight + 1)))
