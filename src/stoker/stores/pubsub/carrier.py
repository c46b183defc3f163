"""Publishing, acknowledging and deferring, in requests of the sizes that Pub/Sub takes."""

import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from stoker.errors import StokerError
from stoker.stores.contract import PartlyAdded
from stoker.stores.pubsub import wire
from stoker.stores.pubsub.link import Call, Code, Link, Missing, request_for
from stoker.stores.pubsub.routes import Pair, Routes
from stoker.stores.rows import FAILED, Row

Receipt = tuple[str, str]  # a subscription, and the ack id of one delivery

LONGEST_LEASE = 600
_MOST_MESSAGES = 1_000
_MOST_RECEIPTS = 1_000
_MOST_IN_FLIGHT = 4


class Carrier:
    def __init__(self, link: Link, routes: Routes) -> None:
        self.link, self.routes = link, routes

    def publish(self, rows: Sequence[Row], *, are_new: bool = False) -> None:
        """Failed rows go to the dead-letter topic. A repeat after a lost reply may publish a row twice."""
        stored: list[Row] = []
        try:
            try:
                self._send(self._requests(rows, are_new), stored, is_single=len(rows) == 1)
            except Missing:  # it has been deleted since we last looked
                self.routes.forget()
                done = {row.id for row in stored}
                self._send(self._requests([row for row in rows if row.id not in done], are_new), stored)
        except StokerError as error:
            if stored and are_new:
                raise PartlyAdded(str(error), sorted(stored, key=lambda row: row.id)) from error
            raise

    def _send(self, requests: Iterable[tuple[Any, list[Row]]], stored: list[Row], *, is_single: bool = False) -> None:
        link = self.link
        in_flight: deque[tuple[Call, float, list[Row]]] = deque()
        try:
            for request, rows in requests:
                if is_single:  # waiting in place spares a thread
                    link.call("Publish", request)
                    continue
                in_flight.append((link.start("Publish", request), time.monotonic() + link.timeout, rows))
                if len(in_flight) == _MOST_IN_FLIGHT:
                    self._land(in_flight, stored)
            while in_flight:
                self._land(in_flight, stored)
        finally:
            stored += [*rows for call, _, rows in in_flight if call.future.exception() is None]

    def _land(self, in_flight: deque[tuple[Call, float, list[Row]]], stored: list[Row]) -> None:
        call, deadline, rows = in_flight.popleft()
        self.link.finish(call, deadline)
        stored += rows

    def _requests(self, rows: Sequence[Row], are_new: bool) -> Iterator[tuple[Any, list[Row]]]:
        groups: dict[str | None, list[Row]] = {}
        for row in rows:
            groups.setdefault(None if row.status == FAILED else row.queue, []).append(row)
        pairs = {queue: self.routes.ready(self._pair_for(queue, are_new)) for queue in groups}
        for queue, group in groups.items():
            request, size, start = request_for("Publish", topic=pairs[queue].topic), 0, 0
            for place, row in enumerate(group):
                attribute, data = message = wire.packed(row)
                if (more := wire.size_of(message)) > wire.MOST_BYTES:
                    # Someone else's message may fill a request by itself. It matters more than its errors.
                    options = row.options if len(row.payload) <= wire.MOST_PAYLOAD else b""
                    attribute, data = wire.packed(replace(row, notes=b"", options=options))
                if place > start and (size + more > wire.MOST_BYTES or place - start == _MOST_MESSAGES):
                    yield request, group[start:place]
                    request, size, start = request_for("Publish", topic=request.topic), 0, place
                request.messages.add(data=data).attributes[wire.ATTRIBUTE] = attribute
                size += more
            yield request, group[start:]

    def _pair_for(self, queue: str | None, is_new: bool) -> Pair:
        if queue is None:
            return self.routes.dead
        route = self.routes.of(queue)
        return route.new if is_new else route.again

    def acknowledge(self, receipts: Iterable[Receipt]) -> None:
        self._tell("Acknowledge", receipts, 0)

    def defer(self, receipts: Iterable[Receipt], seconds: int, timeout: float = 0) -> None:
        """Have these delivered again after so long, unless they are acknowledged first."""
        self._tell("ModifyAckDeadline", receipts, timeout, ack_deadline_seconds=seconds)

    def _tell(self, method: str, receipts: Iterable[Receipt], timeout: float, **fields: int) -> None:
        groups: dict[str, list[str]] = {}
        for subscription, ack_id in receipts:
            groups.setdefault(subscription, []).append(ack_id)
        for subscription, ack_ids in groups.items():
            for start in range(0, len(ack_ids), _MOST_RECEIPTS):
                some = ack_ids[start : start + _MOST_RECEIPTS]
                request = request_for(method, subscription=subscription, ack_ids=some, **fields)
                # No later try could succeed for a delivery that has expired, or whose subscription is gone.
                self.link.call(method, request, timeout, excused=[Code.NOT_FOUND, Code.INVALID_ARGUMENT])
