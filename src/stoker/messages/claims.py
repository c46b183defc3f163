"""Handing waiting messages to clients. Those that ask together share one claim and one commit."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any
lazy import asyncio
lazy import secrets

from msgspec import Raw, Struct
from msgspec.json import Decoder
from msgspec.structs import replace

from stoker.bridge import Bridges
from stoker.codec import UNREADABLE
from stoker.engine import moves
from stoker.engine.formats import LEASE_HOLDER, message_name, read_notes
from stoker.engine.records import pause_record
from stoker.engine.retention import prune
from stoker.errors import InvalidArguments, StokerError
from stoker.messages import keeping
from stoker.messages.leases import NEVER, Lease, Leases, ending
from stoker.messages.waiting import AsyncWaiter, Waiter, hints_so_far
from stoker.options import Keep
from stoker.stores.clock import SECOND
from stoker.stores.rows import (
    ACTIVE,
    COMPLETED,
    FINISHED,
    MESSAGE_LANE,
    WAITING,
    Claim,
    Exchanged,
    Filter,
    Move,
    Row,
    Step,
    Want,
    Write,
)
from stoker.twins import in_thread

_CLAIMANT_SERVES = 5 * SECOND  # and its reminder falls due as long again after that
_RETENTION_EVERY = 10 * SECOND


class _Payload(Struct, gc=False):
    data: Any


class _RawPayload(Struct, gc=False):
    data: Raw


read_data = Decoder(_Payload).decode
read_json = Decoder(_RawPayload).decode


class Ask(Struct, eq=False):
    """One client's wish for a message, and then what it got."""

    holds: bool  # False: the message is committed at once
    lease: float | None = None
    read: Callable[[bytes], Any] = read_data
    got: Move | None = None
    data: Any = None
    key: str = ""
    error: StokerError | None = None
    is_withdrawn: bool = False
    batch: threading.Lock | None = None  # locked while the store is being asked on its behalf

    def is_served(self) -> bool:
        if self.error is not None:
            raise self.error
        return self.got is not None


class _Claimant(Struct, eq=False):
    """A name to claim under for a few seconds. Its reminder is stored before its first claim."""

    name: str
    reminder: str
    since: int
    home: object
    unconfirmed: set[int]  # the tokens of claims that are under way, or that failed


class Claims:
    def __init__(self, leases: Leases) -> None:
        self._leases, self._app, self._queue = leases, leases.app, leases.queue
        self._wants = [Want(leases.queue, MESSAGE_LANE, pause_record(leases.queue))]
        self._bridges = Bridges[Ask, Ask](self._serve_unless_withdrawn, lambda ask: 0)
        self._claimant: _Claimant | None = None
        self._next_due = NEVER
        self._pruning: list[Iterator[int]] = []
        self._pruned_at = 0

    def get(self, ask: Ask, wait: float) -> bool:
        """Fill in the ask, and say whether a message came in time."""
        deadline, hints = time.monotonic() + wait, hints_so_far()
        self._serve([ask])
        if wait and not ask.is_served():
            with Waiter(self._app.store, self._queue, hints) as waiter:
                while not ask.is_served() and waiter.sleep(deadline, self._until_due()):
                    self._serve([ask])
                waiter.was_served = ask.got is not None
        return ask.is_served()

    async def aget(self, ask: Ask, wait: float) -> bool:
        deadline, hints = time.monotonic() + wait, hints_so_far()
        try:
            await self._bridges.submit([ask])
            if wait and not ask.is_served():
                with AsyncWaiter(self._app.store, self._queue, hints) as waiter:
                    while not ask.is_served() and await waiter.sleep(deadline, self._until_due()):
                        await self._bridges.submit([ask])
                    waiter.was_served = ask.got is not None
        except asyncio.CancelledError:
            await self.withdraw(ask)
            raise
        return ask.is_served()

    def _until_due(self) -> float:
        return (min(self._next_due, self._leases.next_due) - self._app.store.clock.estimate()) / SECOND

    # Asking the store.

    def _serve_unless_withdrawn(self, asks: list[Ask]) -> list[Ask]:
        with (batch := threading.Lock()):
            # In this order, and `withdraw` goes the other way, so one of the two sees the other.
            for ask in asks:
                ask.batch = batch
            self._serve([ask for ask in asks if not ask.is_withdrawn])
        return asks

    def _serve(self, asks: list[Ask]) -> None:
        wanting = asks
        try:
            now, token = self._app.store.clock.now(), moves.fresh_token()
            claimant = self._enlist(now, token)
            self._prune(now)
            if has_looked := self._leases.is_worth_a_look(now):
                self._leases.reclaim()
            while wanting:
                may_have_more = self._claim(claimant.name, wanting)
                wanting = [ask for ask in wanting if ask.got is None]
                if wanting and not may_have_more:
                    if has_looked or not self._leases.reclaim():
                        break
                    has_looked = True
            claimant.unconfirmed.discard(token)
        except StokerError as error:
            if all(ask.got is None for ask in asks):
                raise
            for ask in wanting:  # the others must still get their messages
                ask.error = error

    def _enlist(self, now: int, token: int) -> _Claimant:
        store, last = self._app.store, self._claimant
        home = (store, os.getpid())
        if last is not None and last.home != home:
            last = None
        if last is not None:
            last.unconfirmed.add(token)
            # Read again: another thread may have retired it just before it could see our token.
            if last is self._claimant and 0 <= now - last.since < _CLAIMANT_SERVES:
                return last
            last.unconfirmed.discard(token)
        self._claimant = None
        name = LEASE_HOLDER + secrets.token_hex(8)
        claimant = _Claimant(name, self._leases.reminder(now + 2 * _CLAIMANT_SERVES, name), now, home, {token})
        retired = [] if last is None or last.unconfirmed else [Write(last.reminder, None)]
        store.change([Step(writes=[Write(claimant.reminder, b"1"), *retired])])
        self._claimant = claimant
        return claimant

    def _claim(self, name: str, asks: list[Ask]) -> bool:
        """Serve the first asks, and say whether another claim at once may find more."""
        app, store = self._app, self._app.store
        claim = Claim(name, moves.fresh_token(), self._wants, len(asks))
        drops = app.policy(message_name(self._queue), self._queue).keep_completed == Keep.NOTHING
        if (exchanged := None if any(ask.holds for ask in asks) else self._pop(claim, asks, drops)) is None:
            exchanged = store.exchange((), claim)
            if exchanged.claimed:
                self._confirm(exchanged.claimed, asks, drops)
        if not exchanged.claimed:
            self._next_due = exchanged.next_due or NEVER
        return bool(exchanged.claimed) or 0 < exchanged.next_due <= store.clock.estimate()

    def _pop(self, claim: Claim, asks: list[Ask], drops: bool) -> Exchanged | None:
        """In one commit, where the store can, and as far as nothing is to be decided about the messages."""

        def count_plain(rows: list[Row]) -> int:
            count = 0
            with suppress(*UNREADABLE):
                for row, ask in zip(rows, asks, strict=False):
                    if row.notes:
                        break
                    ask.data = ask.read(row.payload).data
                    count += 1
            return count

        if (exchanged := self._app.store.consume(claim, count_plain, drop=drops)) is not None:
            made = {}
            for row, ask in zip(exchanged.claimed, asks, strict=False):
                ended = replace(row, status=COMPLETED, worker="", finished_at=row.started_at)
                ask.got = made[row.id] = Move(row, ended, drops)
            self._leases.report(made)
        return exchanged

    def _confirm(self, rows: list[Row], asks: list[Ask], drops: bool) -> None:
        app, name = self._app, rows[0].worker
        ask_for = {row.id: ask for row, ask in zip(rows, asks, strict=False)}
        token, claimed_at = moves.fresh_token(), rows[0].started_at

        def confirm(row: Row, now: int) -> Move | None:
            if row.status != ACTIVE or row.worker != name or row.started_at != claimed_at or Lease.on(row):
                return None
            ask = ask_for[row.id]
            if row.notes and read_notes(row.notes).cancel:
                return app.retaining(moves.handed_back(row, now))
            try:
                ask.data = ask.read(row.payload).data
            except UNREADABLE as error:
                damage = InvalidArguments(f"The stored message cannot be read: {error}.")
                return app.retaining(moves.failed_outright(row, damage, now))
            if ask.holds:
                lease = Lease.fresh(ending(now, ask.lease))
                ask.key = lease.key_for(row)
                return lease.put_on(row)
            move = moves.completed(row, b"", row.started_at, now, token)
            move.drop = drops
            return move

        for job_id, move in self._leases.move(rows, confirm).items():
            if move.new.status in (ACTIVE, COMPLETED):
                ask_for[job_id].got = move

    def _prune(self, now: int) -> None:
        """One batch at most. Whoever takes the work out of `_pruning` has it to itself."""
        store = self._app.store
        if not self._pruning and not 0 <= now - self._pruned_at < _RETENTION_EVERY:
            self._pruned_at, policy = now, keeping.agreed(self._app, self._queue)
            # Retention cannot tell jobs from messages, and how long jobs are kept is for their workers to say.
            if not store.tally(Filter([self._queue], FINISHED, messages=False), []):
                self._pruning.append(prune(store, self._queue, policy))
        if self._pruning:
            with suppress(IndexError):
                if next(batches := self._pruning.pop(), 0):
                    self._pruning.append(batches)

    # A client that is no longer there.

    async def withdraw(self, ask: Ask) -> None:
        """Put back whatever the ask got, or is about to get."""
        ask.is_withdrawn = True
        if ask.batch is not None and (ask.batch.locked() or ask.got is not None):
            await asyncio.shield(in_thread(self._put_back, ask, ask.batch))

    def _put_back(self, ask: Ask, batch: threading.Lock) -> None:
        with batch:
            got, ask.got = ask.got, None
        if got is None:
            return

        def undo(row: Row, now: int) -> Move | None:
            if ask.holds:
                is_ours = (lease := Lease.on(row)) is not None and lease.key_for(row) == ask.key
                return self._app.retaining(moves.handed_back(row, now)) if is_ours else None
            if (row.status, row.finished_at) != (COMPLETED, got.new.finished_at):
                return None
            move = moves.afresh(row, now, row.run_at)
            move.new.attempt = row.attempt - 1
            return move

        try:
            if got.drop:  # its place went with its row
                row = replace(got.old, status=WAITING, token=0, attempt=0, started_at=0, worker="", notes=b"")
                self._app.store.add([row])
            else:
                self._leases.move([got.new], undo)
        except StokerError as error:
            self._app.logger.error(f"Message {got.old.id} was not delivered, and could not be put back: {error}")
