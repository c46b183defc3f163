"""A message that a client holds."""

from contextlib import AbstractContextManager, nullcontext, suppress
from datetime import datetime
from types import EllipsisType
from typing import Any, Self

from stoker import checks
from stoker.checks import Duration, as_datetime
from stoker.engine.settle import Decide
from stoker.errors import LeaseLost
from stoker.job import Job
from stoker.messages.leases import NEVER, Lease
from stoker.stores.rows import ACTIVE, Row
lazy from stoker.messages.calls import MessageCalls

DEFAULT_LEASE = 300.0


def lease_seconds(lease: Duration | None) -> float | None:
    return None if lease is None else checks.seconds("lease", lease, allow_zero=False)


def _not_hiding(error: BaseException | None) -> AbstractContextManager[None]:
    return nullcontext() if error is None else suppress(LeaseLost)


class Delivery:
    """Once it is committed, rolled back or failed, or its lease has run out, each of its calls raises LeaseLost."""

    __slots__ = ("_holds", "_lease", "_queue", "_row", "data", "key")

    def __init__(self, queue: MessageCalls, row: Row, data: Any, key: str, lease: float | None) -> None:
        self.data = data
        self.key = key
        self._queue, self._holds, self._row, self._lease = queue, queue.holds, row, lease

    def __repr__(self) -> str:
        return f"<Delivery of {self.id} from {self._queue.name}>"

    @property
    def id(self) -> str:
        """The same for every delivery of one message."""
        return self._row.id

    @property
    def attempt(self) -> int:
        return self._row.attempt

    @property
    def expires_at(self) -> datetime | None:
        lease = Lease.on(self._row)
        return None if lease is None or lease.until == NEVER else as_datetime(lease.until)

    @property
    def job(self) -> Job[Any]:
        """The message's record, with its errors and times."""
        return Job(self._queue.app, self._row)

    def commit(self) -> None:
        """The message is done with."""
        self._change(self._holds.committed)

    async def acommit(self) -> None:
        await self._achange(self._holds.committed)

    def rollback(self) -> None:
        """Give the message its place in the queue again, without spending an attempt."""
        self._change(self._holds.rolled_back)

    async def arollback(self) -> None:
        await self._achange(self._holds.rolled_back)

    def fail(self, why: str | BaseException = "") -> None:
        """Spend an attempt. The message comes again after its backoff, or has failed for good."""
        self._change(self._holds.failing(why))

    async def afail(self, why: str | BaseException = "") -> None:
        await self._achange(self._holds.failing(why))

    def extend(self, lease: Duration | EllipsisType | None = ...) -> None:
        """Hold the message for this long from now, or for as long again as it was taken for."""
        self._change(self._extending(lease))

    async def aextend(self, lease: Duration | EllipsisType | None = ...) -> None:
        await self._achange(self._extending(lease))

    def _extending(self, lease: Duration | EllipsisType | None) -> Decide:
        return self._holds.extending(self._lease if isinstance(lease, EllipsisType) else lease_seconds(lease))

    def _change(self, decide: Decide) -> None:
        self._row = self._holds.change(self.key, decide, self._row)

    async def _achange(self, decide: Decide) -> None:
        self._row = await self._holds.achange(self.key, decide, self._row)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._row.status == ACTIVE:
            with _not_hiding(error):
                self._change(self._outcome(error))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._row.status == ACTIVE:
            with _not_hiding(error):
                await self._achange(self._outcome(error))

    def _outcome(self, error: BaseException | None) -> Decide:
        if error is None:
            return self._holds.committed
        # Ctrl-C or a cancelled coroutine is no fault of the message's.
        return self._holds.failing(error) if isinstance(error, Exception) else self._holds.rolled_back
