"""The dead-letter topic. To look at it is to pull all that it holds, and then to give that back."""

from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from msgspec import Struct

from stoker.stores.pubsub import wire
from stoker.stores.pubsub.carrier import Carrier, Receipt
from stoker.stores.pubsub.link import Code, request_for
from stoker.stores.rows import FAILED, Row

MOST_ROWS = 50_000
_MOST_BYTES = 256 << 20
_LEASE = 60
_QUIET_AFTER = 5.0
_SOURCE = "CloudPubSubDeadLetterSourceSubscription"


class Letters(Struct):
    rows: dict[str, Row] = {}
    receipts: dict[str, list[Receipt]] = {}  # by job id, also of those that were not wanted
    format: int = wire.FORMAT  # the newest that was met


class DeadLetters:
    def __init__(self, carrier: Carrier) -> None:
        self._carrier, self._link, self._routes = carrier, carrier.link, carrier.routes

    @contextmanager
    def matching(self, is_wanted: Callable[[Row], bool], most: int = MOST_ROWS) -> Iterator[Letters]:
        """Hold the failed jobs. Those whose receipts are left in the answer are given back at the end."""
        letters, size = Letters(), 0
        self._routes.forget()  # so that it asks: silence in answer to a pull does not show that the service is up
        subscription = self._routes.ready(self._routes.dead).subscription
        try:
            while len(letters.rows) < most and size < _MOST_BYTES and (deliveries := self._pull(subscription)):
                known = len(letters.receipts)
                for delivery in deliveries:
                    row = self._failed(delivery.message)
                    letters.receipts.setdefault(row.id, []).append((subscription, delivery.ack_id))
                    letters.format = max(letters.format, version := wire.format_of(row))
                    # A job that ran twice has failed twice. Every look must pick the same one, in whatever order
                    # they come, or a change that was decided from one look would be refused by the next for ever.
                    is_latest = row.token >= letters.rows.get(row.id, row).token
                    if version == wire.FORMAT and is_latest and is_wanted(row):
                        letters.rows[row.id] = row
                        size += len(row.payload) + len(row.notes)
                self._carrier.defer([(subscription, delivery.ack_id) for delivery in deliveries], _LEASE)
                if len(letters.receipts) == known and len(deliveries) > 1:  # the first leases have run out
                    break
            yield letters
        finally:
            self._carrier.defer([*receipts for receipts in letters.receipts.values()], 0)

    def with_ids(self, ids: Collection[str]) -> AbstractContextManager[Letters]:
        wanted = set(ids)
        return self.matching(lambda row: row.id in wanted, len(wanted))

    def _pull(self, subscription: str) -> Any:
        request = request_for("Pull", subscription=subscription, max_messages=1_000)
        if self._link.emulator:
            request.return_immediately = True  # the service itself would often answer that with nothing
            return self._link.call("Pull", request).received_messages
        reply = self._link.call("Pull", request, _QUIET_AFTER, excused=[Code.DEADLINE_EXCEEDED])
        return reply and reply.received_messages

    def _failed(self, message: Any) -> Row:
        source = message.attributes.get(_SOURCE, "").rpartition("/")[2]
        is_ours = wire.ATTRIBUTE in message.attributes
        row = wire.unpacked(message, "" if is_ours else self._routes.queue_of(source) or "unknown")
        row.queue = row.queue or "unknown"
        row.status, row.finished_at = FAILED, row.finished_at or message.publish_time.ToMicroseconds()
        # The same for each copy of one failure, and another if the job has been retried and has failed again.
        row.token = row.finished_at
        return row
