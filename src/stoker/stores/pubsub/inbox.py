"""The messages that one worker has pulled: those that it holds as jobs, and those that it has yet to claim.

A second delivery of a message is taken to mean that a worker was lost with it. So we never give one back as it is:
we publish it again, and then acknowledge it. The exception is a delayed job, which Pub/Sub has to be asked to
deliver later. It is published again once it is due, so that its count starts afresh. A message of a newer format
is put off in the same way, and is never due.
"""

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from msgspec import Struct

from stoker.stores.clock import SECOND, Clock
from stoker.stores.pubsub import wire
from stoker.stores.pubsub.carrier import LONGEST_LEASE, Carrier, Receipt
from stoker.stores.pubsub.link import Call, Code, request_for
from stoker.stores.pubsub.routes import FIRST_LEASE, Pair
from stoker.stores.rows import ACTIVE, DELAYED, WAITING, Claim, Exchanged, Row

LOST = "(unknown)"  # the worker of a row that was delivered before, until the engine takes it back

_MOST_PER_PULL = 1_000
_WORTH_PULLING_AHEAD = 50
_PATIENCE = 0.1  # for a pull that has just been sent
_KEPT_UNCLAIMED = 2.0
_KEPT_UNTIL_DUE = 3 * SECOND
_NEWER_PUT_OFF = 6 * SECOND
_MOST_BYTES_KEPT = 32 << 20
_LONG_PULL, _EMULATED_PULL = 20.0, 2.0
_QUIET_AFTER = 5.0
# A long delay is published again before a dead-letter policy (5 deliveries at least) or a short retention can end it.
_MOST_DEFERRALS, _LONGEST_DEFERRED = 3, 1_800 * SECOND


class Hold(Struct, gc=False, eq=False):
    row: Row
    receipts: tuple[Receipt, ...]  # one for each delivery of this job that we have
    since: float
    renewed_at: float = 0
    is_fresh: bool = True  # this is its first delivery


class Inbox:
    """One thread claims, and any may call the rest. `ring` is called when a claim may find more."""

    def __init__(self, carrier: Carrier, clock: Clock, ring: Callable[[], None]) -> None:
        self.held: dict[str, Hold] = {}
        self._carrier, self._link, self._clock, self._ring = carrier, carrier.link, clock, ring
        self._lock = threading.RLock()
        self._arrived = threading.Event()
        self._pulls: dict[Pair, tuple[str, Call, float]] = {}
        self._unclaimed: dict[str, deque[Hold]] = {}
        self._sleeping: list[Hold] = []
        self._deferrals: dict[int, list[Receipt]] = {}
        self._settling: list[dict[str, Hold]] = []
        self._leaving: list[Hold] = []  # to be published again
        self._done: list[Receipt] = []
        self._unsure: set[Pair] = set()  # the subscriptions that have yet to come back empty
        self._seen: set[Pair] = set()
        self._refused: set[str] = set()  # the queues that we have warned of
        self._sizes: dict[str, int] = {}  # of the last payload of each queue

    # Claiming.

    def pull_ahead(self, queues: Sequence[str], limit: int) -> None:
        """While jobs are quick, the next ones can be on their way as the last are acknowledged."""
        if limit >= _WORTH_PULLING_AHEAD and queues and not any(self._unclaimed.values()):
            self._pull(queues[0], limit)

    def claim(self, claim: Claim, queues: Sequence[str]) -> Exchanged:
        found, deadline = Exchanged([], []), time.monotonic() + _PATIENCE
        self._collect()
        self._take(claim, queues, found)
        for queue in queues:
            if self._unclaimed.get(queue) or (room := claim.limit - len(found.claimed)) <= 0:
                continue
            self._arrived.clear()
            # In turn, so that a worker with little room does not pull from every queue what only one can fill.
            if self._pull(queue, room) and not found.claimed and self._arrived.wait(deadline - time.monotonic()):
                self._collect()
                self._take(claim, queues, found)
            if found.claimed:
                self._ring()  # a short claim does not show that there is no more
                break
        with self._lock:
            found.next_due = min([hold.row.run_at for hold in self._sleeping], default=0)
        return found

    def _pull(self, queue: str, count: int) -> bool:
        """Say whether it sent a request. One for an empty queue stays open until a message comes."""
        count = max(min(count, _MOST_PER_PULL, _MOST_BYTES_KEPT // (self._sizes.get(queue, 0) + 1)), 1)
        idle = [pair for pair in self._carrier.routes.of(queue).sources if pair not in self._pulls]
        for pair in idle:
            self._carrier.routes.ready(pair)
            request = request_for("Pull", subscription=pair.subscription, max_messages=count)
            timeout = _EMULATED_PULL if self._link.emulator else _LONG_PULL
            with self._lock:
                self._pulls[pair] = queue, self._link.start("Pull", request, timeout, self._on_reply), time.monotonic()
                if pair not in self._seen:
                    self._seen.add(pair)
                    self._unsure.add(pair)
        return bool(idle)

    def _on_reply(self) -> None:
        self._arrived.set()
        self._ring()

    def _collect(self, *, must_succeed: bool = True) -> None:
        with self._lock:
            for pair, (queue, call, _) in list(self._pulls.items()):
                if not call.future.done() or not (must_succeed or call.future.code() == Code.OK):
                    continue
                del self._pulls[pair]
                if (code := call.future.code()) == Code.OK and call.future.result().received_messages:
                    self._sort(queue, pair, call.future.result().received_messages)
                elif code == Code.OK or (code == Code.DEADLINE_EXCEEDED and not self._link.emulator):
                    self._unsure.discard(pair)
                else:
                    self._carrier.routes.forget()
                    self._unsure.add(pair)
                    raise self._link.translated(call.future.exception(), "Pull", call.request, self._link.timeout)
            self._wake()

    def _sort(self, queue: str, pair: Pair, deliveries: Iterable[Any]) -> None:
        unclaimed = self._unclaimed.setdefault(queue, deque())
        subscription, since, now = pair.subscription, time.monotonic(), self._clock.estimate()
        room = -1
        for delivery in deliveries:
            row = wire.unpacked(delivery.message, queue)
            hold = Hold(row, ((subscription, delivery.ack_id),), since, 0, delivery.delivery_attempt <= 1)
            if (version := wire.format_of(row)) > wire.FORMAT:
                self._refuse(queue, version)
                row.run_at = now + _NEWER_PUT_OFF
            elif row.status != DELAYED or row.run_at <= now:
                self._line_up(hold, unclaimed)
                self._unsure.add(pair)
                continue
            if room < 0:
                room = max(_MOST_BYTES_KEPT - sum([len(each.row.payload) + 1000 for each in self._sleeping]), 0)
            if row.run_at - now <= _KEPT_UNTIL_DUE and room > len(row.payload):
                self._sleeping.append(hold)
                room = max(room - len(row.payload) - 1000, 0)
            elif (
                delivery.delivery_attempt > _MOST_DEFERRALS
                or now - delivery.message.publish_time.ToMicroseconds() > _LONGEST_DEFERRED
            ):
                self._leaving.append(hold)
            else:
                seconds = min(max((row.run_at - now) // SECOND - 1, 1), LONGEST_LEASE)
                self._deferrals.setdefault(seconds, []).extend(hold.receipts)
        self._sizes[queue] = len(row.payload)

    def _refuse(self, queue: str, version: int) -> None:
        if queue not in self._refused:
            self._refused.add(queue)
            logging.getLogger("stoker").warning(
                f"The queue {queue!r} holds jobs of format {version}, and this version of Stoker reads up to format "
                f"{wire.FORMAT}. They wait for a worker that can read them. Upgrade Stoker."
            )

    def _line_up(self, hold: Hold, unclaimed: deque[Hold]) -> None:
        was_delayed, hold.row.status = hold.row.status == DELAYED, WAITING
        if hold.is_fresh:
            unclaimed.append(hold)
        elif was_delayed:
            self._leaving.append(hold)
        else:
            self._hold(hold, LOST, 1, self._clock.estimate())

    def _hold(self, hold: Hold, worker: str, token: int, now: int) -> bool:
        row = hold.row
        if row.id in self.held:  # delivered again while it runs; its one outcome settles both
            self.held[row.id].receipts += hold.receipts
            return False
        row.status, row.worker, row.token, row.started_at = ACTIVE, worker, token, now
        row.attempt, row.finished_at = row.attempt + 1, 0
        self.held[row.id] = hold
        return True

    def _wake(self) -> None:
        now = self._clock.estimate()
        if due := [hold for hold in self._sleeping if hold.row.run_at <= now]:
            self._sleeping = [hold for hold in self._sleeping if hold.row.run_at > now]
            for hold in sorted(due, key=lambda hold: hold.row.run_at):
                hold.renewed_at, hold.since = hold.renewed_at or hold.since, time.monotonic()
                self._line_up(hold, self._unclaimed[hold.row.queue])

    def _take(self, claim: Claim, queues: Sequence[str], found: Exchanged) -> None:
        claimed, now, size = found.claimed, self._clock.estimate(), 0
        with self._lock:
            for queue in queues:
                unclaimed = self._unclaimed.get(queue)
                while unclaimed and len(claimed) < claim.limit and size < claim.max_bytes:
                    hold = unclaimed.popleft()
                    if self._hold(hold, claim.worker, claim.token, now):
                        claimed.append(hold.row)
                        size += len(hold.row.payload)

    def may_have_more(self) -> bool:
        with self._lock:
            now = time.monotonic()
            silent = {pair for pair, (_, call, sent_at) in self._pulls.items() if now - sent_at > _QUIET_AFTER}
            return bool(self._unsure - silent or self.held or self._has_loose_ends())

    def _has_loose_ends(self) -> bool:
        return bool(self._settling or self._leaving or any(self._unclaimed.values()))

    # Letting go.

    @contextmanager
    def settling(self, rows: Iterable[Row], finished: set[str]) -> Iterator[Collection[str]]:
        """Gives the ids of the rows that we hold under these tokens. Those in `finished` by the end are let go.

        Meanwhile they do not count as held: what is published for them may come straight back, and must not be
        taken for a repeat and acknowledged with them.
        """
        held = self.held
        with self._lock:
            holds = {row.id: held.pop(row.id) for row in rows if row.id in held and held[row.id].row.token == row.token}
            self._settling.append(holds)
        try:
            yield holds.keys()
        finally:
            with self._lock:
                self._settling = [others for others in self._settling if others is not holds]
                for job_id, hold in holds.items():
                    if job_id in finished:
                        self._done += hold.receipts
                    elif (newer := held.setdefault(job_id, hold)) is not hold:
                        newer.receipts += hold.receipts

    def expect_more(self) -> None:
        """We have published, so an empty reply to an earlier pull proves nothing."""
        with self._lock:
            self._unsure |= self._seen

    def flush(self) -> None:
        """Tell Pub/Sub all that it is owed. What fails is kept for the next call."""
        with self._lock:
            leaving, self._leaving = self._leaving, []
            done, self._done = self._done, []
            deferrals, self._deferrals = self._deferrals, {}
        try:
            if leaving:
                self._carrier.publish([hold.row for hold in leaving])
                self.expect_more()
                done += [*hold.receipts for hold in leaving]
                leaving = []
            self._carrier.acknowledge(done)
            done = []
            for seconds in list(deferrals):
                self._carrier.defer(deferrals[seconds], seconds)
                del deferrals[seconds]
        finally:
            with self._lock:
                self._leaving += leaving
                self._done += done
                for seconds, receipts in deferrals.items():
                    self._deferrals.setdefault(seconds, []).extend(receipts)

    def renew(self, lease: float) -> None:
        """Extend every lease that a fifth has gone of, and give back what this worker has found no room for."""
        self._collect(must_succeed=False)
        now = time.monotonic()
        with self._lock:
            for unclaimed in self._unclaimed.values():
                while unclaimed and now - unclaimed[0].since > _KEPT_UNCLAIMED:
                    self._leaving.append(unclaimed.popleft())
            holds = [*some.values() for some in (self.held, *self._settling)] + self._waiting()
        if due := [hold for hold in holds if now - (hold.renewed_at or hold.since) >= min(lease, FIRST_LEASE) / 5]:
            receipts = [*hold.receipts for hold in due]
            self._carrier.defer(receipts, math.ceil(lease), min(lease / 3, self._link.timeout))
            for hold in due:
                hold.renewed_at = now
        if self._leaving or self._deferrals:
            self.flush()

    def _waiting(self) -> list[Hold]:
        return [*self._sleeping, *(hold for unclaimed in self._unclaimed.values() for hold in unclaimed)]

    def close(self) -> None:
        """Give back all that has not been claimed."""
        for _, call, _ in list(self._pulls.values()):
            if self._link.emulator:  # it would go on to fill a cancelled pull
                call.future.exception()
            call.future.cancel()
        self._collect(must_succeed=False)
        with self._lock:
            self._leaving += self._waiting()
            self._sleeping, self._unclaimed = [], {}
            # As they are, since a new message would hide a loss that has not been counted.
            self._deferrals[0] = [*hold.receipts for hold in self.held.values()]
        self.flush()
