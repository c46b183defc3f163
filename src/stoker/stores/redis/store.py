"""The store's operations, each one script over whole batches."""

import itertools
import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from stoker.stores.clock import SECOND
from stoker.stores.contract import Settings, Store, Watch
from stoker.stores.pool import RECEIPT_LIFE, Pool, Seat
from stoker.stores.redis import batches, layout, scripts
from stoker.stores.redis.batches import Blobs
from stoker.stores.redis.link import Link, translate
from stoker.stores.redis.primary import Primary
from stoker.stores.redis.queries import PROMOTIONS, Query
from stoker.stores.redis.scripts import Script
from stoker.stores.redis.steps import request_for
from stoker.stores.redis.target import parse_target
from stoker.stores.redis.watch import RedisWatch
from stoker.stores.rows import (
    ACTIVE,
    WAITING,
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
)

_RECEIPT_LIFE = str(round(RECEIPT_LIFE))
_SWEEP = 2000
_SCAN_PAGE = 250


class RedisStore(Store):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._prefix = f"{{{settings.namespace}}}:"
        self._primary = Primary(parse_target(settings.url, settings.driver_options), self.label, self._prefix)
        self._pool = Pool(
            self.label, settings.pool_size, settings.timeout, self._connect, partial(translate, self.label)
        )

    def add(self, rows: Sequence[Row]) -> None:
        if len(rows) == 1 and (row := rows[0]).status == WAITING and not row.seq:
            request = row.id, layout.lane_name(row.queue, row.lane), layout.rank_before_seq(row.priority)
            self._run_once(scripts.ADD_ONE, request, layout.pack_bodies(rows) + layout.pack_states(rows))
        else:
            blobs = Blobs()
            self._run_once(scripts.ADD, {"batches": batches.of_adds(rows, blobs)}, blobs)

    def exchange(self, moves: Sequence[Move], claim: Claim | None = None) -> Exchanged:
        deadline, now, blobs = self._deadline(), self.clock.now(), Blobs()
        request: dict[str, Any] = {"batches": batches.of_moves(moves, blobs)}
        if claim:
            overlay = layout.overlay(claim.token, ACTIVE, claim.worker, now)
            request |= _claim_request(claim, now, blobs.put(overlay))
        stale, taken, soonest = self._run(scripts.EXCHANGE, request, blobs, deadline, repeat=False)
        claimed: list[Row] = []
        for lane, ids, bodies, states in taken:
            claimed += layout.unpack_rows(ids.decode().split(), bodies, states, now, overlay, lane.decode())
        return Exchanged(claimed, _texts(stale), layout.time_of(min(soonest)) if soonest and not claimed else 0)

    def heartbeat(self, worker: str, info: bytes, lease: float) -> list[str]:
        deadline, now = self._deadline(lease / 3), self.clock.now()
        expires_at = now + round(lease * SECOND)
        request = {
            "records": WORKER_RECORDS,
            "worker": worker,
            "now": now,
            "expires_at": str(expires_at),
            "sweep": _SWEEP,
        }
        return _texts(self._run(scripts.HEARTBEAT, request, [layout.pack_record(info, expires_at)], deadline))

    def held(self, worker: str) -> dict[str, int]:
        ids, states = self._run(scripts.HELD, {"worker": worker})
        held = {id.decode(): layout.unpack_state(packed or b"") for id, packed in zip(ids, states, strict=True)}
        if damaged := [id for id, state in held.items() if state is None]:
            self._run(scripts.REQUEUE, {"worker": worker, "ids": damaged})
        return {id: state.token for id, state in held.items() if state is not None}

    def watch(self, queues: Sequence[str]) -> Watch:
        channels = [f"{self._prefix}hints", *{f"{self._prefix}hints:{queue}" for queue in queues}]
        return RedisWatch(self._primary.connect, channels, self.settings.timeout)

    def get(self, ids: Sequence[str]) -> dict[str, Row]:
        deadline, now = self._deadline(), self.clock.now()
        bodies, states = self._run(scripts.GET, {"ids": list(ids)}, (), deadline)
        return {row.id: row for row in layout.unpack_rows(ids, bodies, states, now)}

    def find(self, where: Filter, order: Order, after: Position | None = None, first: int = 100) -> Iterator[list[Row]]:
        yield from Query(self._run, self.get, where, self.clock.now()).find(order, after, first)

    def tally(self, where: Filter, by: Sequence[GroupField], sums: Sequence[SumField] = ()) -> list[Tally]:
        return Query(self._run, self.get, where, self.clock.now()).tally(by, sums)

    def change(self, steps: Sequence[Step]) -> list[bool]:
        deadline, now, blobs = self._deadline(), self.clock.now(), Blobs()
        request = request_for(steps, now, blobs)
        script = scripts.ADD if request["added"] else scripts.CHANGE
        return [bool(applied) for applied in self._run_once(script, request, blobs, deadline)]

    def trim(self, queue: str, status: int, before: int, keep: int, limit: int) -> int:
        request = {
            "range": layout.lanes_of(queue),
            "status": status,
            "before": "(" + layout.sortable(before),
            "keep": keep,
            "limit": limit,
        }
        return int(self._run(scripts.TRIM, request))

    def read(self, keys: Sequence[str]) -> dict[str, bytes]:
        if not keys:
            return {}
        # Only a clock that has to ask the store takes a part of the call's time.
        deadline = self._deadline() if self.clock.is_stale() else None
        now = self.clock.now() if deadline else self.clock.estimate()
        command = ("HMGET", f"{self._prefix}records", *keys)
        records = self._pool.call(lambda link, seat: link.ask(seat.deadline, *command), timeout=_time_left(deadline))
        return layout.unpack_records(keys, records, now)

    def scan(self, prefix: str) -> dict[str, bytes]:
        request = {"prefix": prefix, "start": "[" + prefix, "limit": _SCAN_PAGE, "now": self.clock.now()}
        found: dict[str, bytes] = {}
        while True:
            keys, values = self._run(scripts.SCAN, request)
            found |= {key.decode(): value for key, value in zip(keys, values, strict=True) if value is not None}
            if len(keys) < _SCAN_PAGE:
                return found
            request["start"] = "(" + keys[-1].decode()

    def listing(self, prefix: str, after: str = "", limit: int = 1000) -> list[Listed]:
        request = {"prefix": prefix, "start": "(" + after if after >= prefix else "[" + prefix, "limit": limit}
        keys, sizes, expiries = self._run(scripts.LISTING, request)
        return [
            Listed(key.decode(), size, int(float(expiry or 0)))
            for key, size, expiry in zip(keys, sizes, expiries, strict=True)
        ]

    def read_time(self) -> tuple[int, float]:
        def work(link: Link, seat: Seat[Link]) -> tuple[int, float]:
            started = time.monotonic()
            seconds, microseconds = link.ask(seat.deadline, "TIME")
            return int(seconds) * SECOND + int(microseconds), time.monotonic() - started

        return self._pool.call(work)

    def open(self) -> list[str]:
        self.read_time()
        return list(self._primary.warnings)

    def close(self) -> None:
        self._pool.close()

    def _connect(self, seat: Seat[Link]) -> Link:
        link = self._primary.connect(seat.deadline)
        try:
            request = layout.encode({"format": layout.FORMAT, "create": self.settings.create})
            self.check_format(link.run(seat.deadline, scripts.HELLO, self._prefix, request), layout.FORMAT)
        except BaseException:
            link.close()
            raise
        return link

    def _deadline(self, within: float = float("inf")) -> float:
        return time.monotonic() + min(within, self.settings.timeout)

    def _run(
        self,
        script: Script,
        request: dict[str, Any],
        blobs: Sequence[bytes] = (),
        deadline: float | None = None,
        *,
        repeat: bool = True,
    ) -> Any:
        packed = layout.encode(request)

        def work(link: Link, seat: Seat[Link]) -> Any:
            if not repeat:
                link.check_idle()
            return link.run(seat.deadline, script, self._prefix, packed, *blobs)

        return self._pool.call(work, repeat=repeat, timeout=_time_left(deadline))

    def _run_once(self, script: Script, request: object, blobs: list[bytes], deadline: float | None = None) -> Any:
        """Run a script that keeps a receipt, and so gives a repeat the answer of the first try."""
        packed, tries = layout.encode(request), itertools.count()

        def work(link: Link, seat: Seat[Link]) -> Any:
            receipt = (seat.sender, seat.number, _RECEIPT_LIFE, next(tries))
            return link.run(seat.deadline, script, self._prefix, packed, *blobs, *receipt)

        return self._pool.call(work, timeout=_time_left(deadline))


def _time_left(deadline: float | None) -> float | None:
    """Reading the clock can take part of a call's time. Rounded, because an error will quote it."""
    return deadline and max(round(deadline - time.monotonic(), 2), 0.01)


def _texts(reply: list[bytes]) -> list[str]:
    return sorted([text.decode() for text in reply])


def _claim_request(claim: Claim, now: int, overlay: int) -> dict[str, Any]:
    limit = min(claim.limit, layout.MANY)
    return {
        "lanes": [layout.lane_name(want.queue, want.lane) for want in claim.wants],
        "unless": [want.unless for want in claim.wants],
        "worker": claim.worker,
        "overlay": overlay,
        "limit": limit,
        "max_bytes": claim.max_bytes,
        "promotions": max(PROMOTIONS, limit),
        "now": now,
        "due": layout.due_bound(now),
    }
