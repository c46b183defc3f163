"""What a queue offers for messages. None of it touches a task's jobs."""

import math
from collections.abc import Iterable, Mapping
from datetime import datetime
from functools import cached_property
from typing import Any, TypedDict, Unpack, overload

from stoker import checks
from stoker.bridge import Bridges
from stoker.checks import Duration
from stoker.codec import ValueCodec, check_size
from stoker.engine.formats import message_name
from stoker.errors import InvalidArguments, StokerError
from stoker.job import Job
from stoker.messages.delivery import DEFAULT_LEASE, Delivery, lease_seconds
from stoker.options import JobOptions, checked, supported
from stoker.prepared import Envelope, Prepared
from stoker.stores.rows import MESSAGE_LANE
from stoker.twins import in_thread, twin
lazy from stoker.app import App
lazy from stoker.messages import keeping
lazy from stoker.messages.claims import Ask, Claims
lazy from stoker.messages.holds import Holds
lazy from stoker.messages.leases import NEVER, Lease, Leases
lazy from stoker.messages.pace import Pace
lazy from stoker.messages.subscribers import SubscriberDecorator, SubscriberOptions, subscribe

_DATA = ValueCodec("A message's data", Any)
_ADVICE_FOR_TASKS = " Annotate its type to send more than plain JSON."


class PushOptions(TypedDict, total=False):
    priority: int
    delay: Duration | None
    run_at: datetime | None
    attempts: int
    connection: object


def _patience(wait: Duration | None) -> float:
    return math.inf if wait is None else checks.seconds("wait", wait)


def _as_json(data: object) -> bytes:
    try:
        return _DATA.encode(data)
    except InvalidArguments as refusal:
        raise type(refusal)(str(refusal).removesuffix(_ADVICE_FOR_TASKS)) from None


class MessageCalls:
    def __init__(self, app: App, name: str) -> None:
        self.app = app
        self.name = name
        self.pace: Pace | None = None  # of its subscriber
        self._envelope: Envelope | None = None
        self._shared_at = -1  # the app's revision when its Keep was last made known

    @cached_property
    def leases(self) -> Leases:
        self.app.settings.need_jobs("Taking, counting or clearing messages", "Give the queue a subscriber.")
        return Leases(self.app, self.name)

    @cached_property
    def claims(self) -> Claims:
        return Claims(self.leases)

    @cached_property
    def holds(self) -> Holds:
        return Holds(self.leases)

    # Pushing.

    def push(self, data: Any, **options: Unpack[PushOptions]) -> Job[Any]:
        """Store any plain JSON value. When this returns, it is as durable as the store allows."""
        job = self.app.producer.send([self.prepare_json(_as_json(data), options)])[0]
        if self._must_share_keeps(options):
            self._share_keeps()
        return job

    async def apush(self, data: Any, **options: Unpack[PushOptions]) -> Job[Any]:
        job = (await self.app.producer.asend([self.prepare_json(_as_json(data), options)]))[0]
        if self._must_share_keeps(options):
            await in_thread(self._share_keeps)
        return job

    def push_many(self, items: Iterable[Any], **options: Unpack[PushOptions]) -> list[Job[Any]]:
        """Store up to 50,000 messages or 64 MiB, in this order, all or none."""
        jobs = self.app.enqueue_many(self._prepare_many(items, options))
        if self._must_share_keeps(options):
            self._share_keeps()
        return jobs

    async def apush_many(self, items: Iterable[Any], **options: Unpack[PushOptions]) -> list[Job[Any]]:
        jobs = await self.app.aenqueue_many(self._prepare_many(items, options))
        if self._must_share_keeps(options):
            await in_thread(self._share_keeps)
        return jobs

    def _must_share_keeps(self, options: Mapping[str, Any]) -> bool:
        """Once, and never beside a caller's transaction, whose locks our write might wait for."""
        if self._shared_at == self.app.revision or options.get("connection") is not None:
            return False
        self._shared_at = self.app.revision
        return self.app.settings.keeps_jobs and bool(keeping.declared(self.app, self.name))

    def _share_keeps(self) -> None:
        try:
            keeping.agreed(self.app, self.name)
        except StokerError:  # the push itself has succeeded, and the next one tries again
            self._shared_at = -1

    def prepare_json(self, data: bytes, options: Mapping[str, Any] | None = None) -> Prepared[Any]:
        """A message for `app.enqueue_many`, from JSON text that is known to be valid."""
        return self._seal(self._address(options), data)

    def _prepare_many(self, items: Iterable[Any], options: Mapping[str, Any]) -> Iterable[Prepared[Any]]:
        if not isinstance(items, Iterable) or isinstance(items, str | bytes | Mapping):
            raise InvalidArguments(f"push_many takes a list or other iterable of values, got {checks.shown(items)}.")
        envelope = self._address(options)
        return (self._seal(envelope, _as_json(data)) for data in items)

    def _seal(self, envelope: Envelope, data: bytes) -> Prepared[Any]:
        check_size("A message's data", data, self.app.max_payload)
        return Prepared(envelope, b'{"data":%b}' % data)

    def _address(self, options: Mapping[str, Any] | None) -> Envelope:
        if not options and self._envelope is not None and self._envelope.revision == self.app.revision:
            return self._envelope
        given = checked("push", options or {}, PushOptions)
        checked("push", {"attempts": given.get("attempts", 1)}, JobOptions)  # refuses a function
        supported(self.app.settings, "push", given)
        envelope = Envelope.of(self.app, message_name(self.name), given | {"queue": self.name})
        envelope.lane = MESSAGE_LANE
        if not options:
            self._envelope = envelope
        return envelope

    # Taking.

    def pop(self, wait: Duration | None = 0, default: Any = None) -> Any:
        """The next message's data, committed at once; or `default` if none comes within `wait`."""
        return ask.data if self.claims.get(ask := Ask(holds=False), _patience(wait)) else default

    async def apop(self, wait: Duration | None = 0, default: Any = None) -> Any:
        return ask.data if await self.claims.aget(ask := Ask(holds=False), _patience(wait)) else default

    def take(self, wait: Duration | None = 0, lease: Duration | None = DEFAULT_LEASE) -> Delivery | None:
        """Hold the next message until it is committed, rolled back or failed, or its lease runs out."""
        self.claims.get(ask := Ask(holds=True, lease=lease_seconds(lease)), _patience(wait))
        return self._delivery(ask)

    async def atake(self, wait: Duration | None = 0, lease: Duration | None = DEFAULT_LEASE) -> Delivery | None:
        await self.claims.aget(ask := Ask(holds=True, lease=lease_seconds(lease)), _patience(wait))
        return self._delivery(ask)

    def _delivery(self, ask: Ask) -> Delivery | None:
        return None if ask.got is None else Delivery(self, ask.got.new, ask.data, ask.key, ask.lease)

    # By a delivery's key, from any process. A stale or used key raises LeaseLost and changes nothing.

    def commit(self, key: str) -> None:
        self.holds.change(key, self.holds.committed)

    async def acommit(self, key: str) -> None:
        await self.holds.achange(key, self.holds.committed)

    def rollback(self, key: str) -> None:
        self.holds.change(key, self.holds.rolled_back)

    async def arollback(self, key: str) -> None:
        await self.holds.achange(key, self.holds.rolled_back)

    def fail(self, key: str, why: str | BaseException = "") -> None:
        self.holds.change(key, self.holds.failing(why))

    afail = twin(fail)

    def extend(self, key: str, lease: Duration | None = DEFAULT_LEASE) -> None:
        self.holds.change(key, self.holds.extending(lease_seconds(lease)))

    aextend = twin(extend)

    # The whole queue.

    def length(self) -> int:
        """How many messages wait. Those that are delayed or held do not count."""
        return self.holds.length()

    async def alength(self) -> int:
        return (await self._counting.submit([None]))[0]

    @cached_property
    def _counting(self) -> Bridges[None, int]:
        return Bridges(lambda callers: [self.length()] * len(callers), lambda caller: 0)

    def in_progress(self) -> list[Delivery]:
        """What clients hold, in queue order."""
        deliveries = []
        for row in self.holds.held():
            if lease := Lease.on(row):
                seconds = None if lease.until == NEVER else DEFAULT_LEASE
                deliveries.append(Delivery(self, row, Job(self.app, row).data, lease.key_for(row), seconds))
        return deliveries

    ain_progress = twin(in_progress)

    def commit_all(self) -> int:
        """Commit every message that a client holds. Says how many."""
        return self.holds.commit_all()

    acommit_all = twin(commit_all)

    def rollback_all(self) -> int:
        """Give every message that a client holds its place again. Says how many."""
        return self.holds.rollback_all()

    arollback_all = twin(rollback_all)

    def clear(self) -> int:
        """Delete every unfinished message, held or not. Says how many."""
        return self.holds.clear()

    aclear = twin(clear)

    @overload
    def subscribe[Handler](self, handler: Handler, /, **options: Unpack[SubscriberOptions]) -> Handler: ...
    @overload
    def subscribe(self, /, **options: Unpack[SubscriberOptions]) -> SubscriberDecorator: ...
    def subscribe(self, handler: Any = None, /, **options: Any) -> Any:
        """Have workers pass each message to a function, or to an object's `handle` method."""
        if handler is None:
            return lambda handler: self.subscribe(handler, **options)
        self.pace = subscribe(self.app, self.name, handler, options)
        return handler
