"""MongoDB. On a replica set changes are transactions, and on a standalone server they are intents."""

import asyncio
import secrets
import time
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial

import pymongo
from bson.codec_options import CodecOptions, DatetimeConversion
from pymongo.asynchronous.client_session import AsyncClientSession
from pymongo.errors import PyMongoError

from stoker.errors import ConfigError
from stoker.stores.clock import SECOND
from stoker.stores.contract import Settings, Store, Watch, next_batch_size
from stoker.stores.mongo import callers, layout, queries
from stoker.stores.mongo.claims import claim_rows
from stoker.stores.mongo.intents import Intent, Intents
from stoker.stores.mongo.layout import FORMAT, FORMAT_ID, SHELVES, Document, shelf_of, starting_with, value_of
from stoker.stores.mongo.link import DURABLE, QUICK, Link, Shared, app_name, translate
from stoker.stores.mongo.plans import Plan, plan_steps
from stoker.stores.mongo.transactions import Transactions
from stoker.stores.mongo.watch import THROTTLE, MongoWatch, new_bell
from stoker.stores.overlap import overlapped
from stoker.stores.pool import Pool, Seat, Transient
from stoker.stores.rows import (
    ACTIVE,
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
    requeues,
)
from stoker.stores.sql.callers import must_be_awaited
from stoker.threads import without_loop

_OLDEST_WIRE_VERSION = 13  # MongoDB 5.0
_RECOVER_EVERY = 1.0
_SWEEP_EVERY = 60.0
_MILLISECONDS: CodecOptions[Document] = CodecOptions(datetime_conversion=DatetimeConversion.DATETIME_MS)


class MongoStore(Store):
    max_value = layout.MAX_VALUE

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._shared = Shared(settings)
        self._pool = Pool(
            self.label, settings.pool_size, settings.timeout, self._connect, partial(translate, self.label)
        )
        self._transactions = Transactions(app_name(settings))
        self._intents = Intents(self.clock)
        self._home: callers.Home | None = None
        self._rang_at = self._recovered_at = self._swept_at = -_SWEEP_EVERY

    # Connecting.

    def _connect(self, seat: Seat[Link]) -> Link:
        while not (shared := self._shared).join():
            self._shared = Shared(self.settings)
        try:
            with pymongo.timeout(seat.time_left()):
                link = Link(shared, self.settings.namespace)
                if shared.has_transactions is None:
                    shared.has_transactions = self._set_up(link)
        except BaseException:
            shared.leave()
            raise
        return link

    def _set_up(self, link: Link) -> bool:
        """Returns whether the server has transactions."""
        hello = link.command({"hello": 1})
        if hello["maxWireVersion"] < _OLDEST_WIRE_VERSION:
            raise ConfigError(f"{self.label} is older than MongoDB 5.0, which Stoker needs.")
        found = link.records.find_one({"_id": FORMAT_ID}) or {}
        self.check_format(found.get("stoker_format", 0), FORMAT)
        if not found:  # each of these may be repeated, by any number of processes at once
            for name, indexes in layout.INDEXES.items():
                collection = getattr(link, name).name
                link.command({"createIndexes": collection, "indexes": indexes, "writeConcern": QUICK.document})
            fresh = {"$setOnInsert": {"stoker_format": FORMAT, "identity": secrets.token_hex(8)}}
            link.records.with_options(write_concern=DURABLE).update_one({"_id": FORMAT_ID}, fresh, upsert=True)
            found = link.records.find_one({"_id": FORMAT_ID}) or {}
        has_transactions = "setName" in hello or hello.get("msg") == "isdbgrid"
        names = (self.label, link.database.name, self.settings.namespace, found["identity"])
        self._home = callers.Home(*names, has_transactions, weakref.WeakValueDictionary())
        return has_transactions

    def _call[T](self, work: Callable[[Link], T], *, repeat: bool = True, timeout: float | None = None) -> T:
        def call(link: Link, seat: Seat[Link]) -> T:
            link.deadline = seat.deadline
            with pymongo.timeout(seat.time_left()):
                return work(link)

        return self._pool.call(call, repeat=repeat, timeout=timeout)

    def _writer(self, link: Link) -> Transactions | Intents:
        return self._transactions if link.shared.has_transactions else self._intents

    def open(self) -> list[str]:
        # Nothing to warn of: each durable write asks for the journal, and a server without one refuses it.
        self._call(lambda link: link.command({"ping": 1}))
        return []

    def close(self) -> None:
        self._pool.close()

    def read_time(self) -> tuple[int, float]:
        def ask(link: Link) -> tuple[int, float]:
            began = time.monotonic()
            reply = link.database.command("hello", codec_options=_MILLISECONDS)
            return int(reply["localTime"]) * 1000, time.monotonic() - began

        return self._call(ask)

    # The hot path.

    def add(self, rows: Sequence[Row]) -> None:
        if len(rows) != 1 or not self._find_home().has_transactions:
            self._carry_out(lambda link: Plan(adds=list(rows)))
            return
        (document,) = layout.documents_for(rows)

        def insert(link: Link) -> None:
            # The driver repeats it until the time is up, and the server knows a repeat.
            link.jobs.with_options(write_concern=DURABLE).insert_one(document, session=link.session)
            self._ring(link)

        self._call(insert, repeat=False)

    def change(self, steps: Sequence[Step]) -> list[bool]:
        now = self.clock.now()
        return self._carry_out(lambda link: plan_steps(link, self._writer(link).read, steps, now)).applied

    def _carry_out(self, make_plan: Callable[[Link], Plan]) -> Plan:
        if not self._find_home().has_transactions:
            self.clock.now()  # marks go by its estimate
            return self._call(Intent(self._intents, make_plan).carry_out)

        def in_transaction(link: Link) -> Plan:
            plan = self._transactions.change(link, lambda: make_plan(link))
            if plan.makes_work():
                self._ring(link)
            return plan

        return self._call(in_transaction, repeat=False)

    def exchange(self, moves: Sequence[Move], claim: Claim | None = None) -> Exchanged:
        return overlapped(self._exchange, moves, claim)

    def _exchange(self, moves: Sequence[Move], claim: Claim | None) -> Exchanged:
        now = self.clock.now()

        def exchange(link: Link) -> Exchanged:
            writer = self._writer(link)
            stale = writer.move(link, moves) if moves else []
            if requeues(moves):
                self._ring(link)
            if claim is None or claim.limit <= 0:
                return Exchanged([], stale)
            # Messages need no worker, so no heartbeat may come to finish an add that a crash cut short.
            if writer is self._intents and time.monotonic() - self._recovered_at > _RECOVER_EVERY:
                writer.recover(link)
                self._recovered_at = time.monotonic()
            try:
                claimed, next_due = claim_rows(link, writer, claim, now)
            except Transient as error:  # one transaction did nothing, but those before it stand
                raise Transient(str(error)) from error
            return Exchanged(claimed, stale, next_due)

        return self._call(exchange, repeat=False)

    def _ring(self, link: Link) -> None:
        if link.shared.has_transactions and time.monotonic() - self._rang_at >= THROTTLE:
            self._rang_at = time.monotonic()
            with suppress(PyMongoError), pymongo.timeout(0.5):
                # A change stream shows it only once it is journaled, which could otherwise take 100 ms.
                link.bells.with_options(write_concern=pymongo.WriteConcern(1, j=True)).insert_one(new_bell())

    def watch(self, queues: Sequence[str]) -> Watch:
        return MongoWatch(self.settings)

    def heartbeat(self, worker: str, info: bytes, lease: float) -> list[str]:
        now = self.clock.now()
        record = {"value": info, "expires_at": now + round(lease * SECOND)}
        renewal = {"q": {"_id": WORKER_RECORDS + worker, "mark": {"$exists": False}}, "u": record, "upsert": True}

        def beat(link: Link) -> list[str]:
            link.contend(lambda: link.write("update", link.records, [renewal]), lambda: self._intents.recover(link))
            shelves = link.distinct(link.jobs, "shelf", {"shelf": starting_with(shelf_of(ACTIVE, ""))})
            busy = [shelf.partition("\t")[2] for shelf in shelves]
            alive = self._read(link, [WORKER_RECORDS + name for name in busy], now)
            # It may have to wait for someone's transaction, which must not cost the worker its beat.
            with suppress(PyMongoError), pymongo.timeout(max((link.deadline - time.monotonic()) / 2, 0.001)):
                self._tidy(link, now)
            return [name for name in busy if WORKER_RECORDS + name not in alive]

        return self._call(beat, timeout=lease / 3)

    def _tidy(self, link: Link, now: int) -> None:
        self._writer(link).recover(link)
        if time.monotonic() - self._swept_at > _SWEEP_EVERY:
            self._swept_at = time.monotonic()
            # Also on a replica set, which may once have been a standalone server.
            self._intents.sweep(link)
        over = {"expires_at": {"$gt": 0, "$lte": now}, **layout.UNMARKED}
        expired = link.find(link.records, over, projection=["_id"], limit=1000, hint="expiry")
        link.delete_by_id(link.records, [found["_id"] for found in expired], over)

    def held(self, worker: str) -> dict[str, int]:
        match = {"shelf": shelf_of(ACTIVE, worker)}
        found = self._call(lambda link: link.find(link.jobs, match, projection=["token"], hint=SHELVES))
        return {document["_id"]: int(document.get("token", 0)) for document in found}

    # Looking and managing.

    def get(self, ids: Sequence[str]) -> dict[str, Row]:
        now = self.clock.now()

        def get(link: Link) -> dict[str, Document]:
            read = partial(self._writer(link).read, link, link.jobs, list(ids), None)
            needs_snapshot = len(ids) > 1 and link.shared.has_transactions
            return self._transactions.run(link, read, QUICK) if needs_snapshot else read()

        return {row.id: row for row in layout.load_rows(self._call(get).values(), now)}

    def find(self, where: Filter, order: Order, after: Position | None = None, first: int = 100) -> Iterator[list[Row]]:
        now, limit = self.clock.now(), max(first, 1)
        while True:
            rows = self._call(partial(queries.page, where=where, order=order, after=after, limit=limit, now=now))
            yield rows
            if len(rows) < limit:
                return
            after, limit = order.position(rows[-1]), next_batch_size(rows, limit)

    def tally(self, where: Filter, by: Sequence[GroupField], sums: Sequence[SumField] = ()) -> list[Tally]:
        return queries.tally(self._call, where, by, sums, self.clock.now())

    def trim(self, queue: str, status: int, before: int, keep: int, limit: int) -> int:
        return self._call(lambda link: queries.trim(link, queue, status, before, keep, limit))

    def read(self, keys: Sequence[str]) -> dict[str, bytes]:
        now = self.clock.now()
        return self._call(lambda link: self._read(link, list(keys), now))

    def _read(self, link: Link, keys: list[str], now: int) -> dict[str, bytes]:
        return _values(list(self._writer(link).read(link, link.records, keys, None).values()), now)

    def scan(self, prefix: str) -> dict[str, bytes]:
        now = self.clock.now()

        def scan(link: Link) -> list[Document]:
            return self._intents.settled(link, link.records, link.find(link.records, {"_id": starting_with(prefix)}))

        return _values(self._call(scan), now)

    def listing(self, prefix: str, after: str = "", limit: int = 1000) -> list[Listed]:
        match = {"_id": starting_with(prefix) | ({"$gt": after} if after else {}), "value": {"$exists": True}}
        fields = {"size": {"$binarySize": "$value"}, "expires_at": 1}
        found = self._call(
            lambda link: link.find(link.records, match, projection=fields, sort=[("_id", 1)], limit=limit)
        )
        return [Listed(record["_id"], record["size"], int(record["expires_at"])) for record in found[:limit]]

    # In the caller's transaction.

    def add_within(
        self, connection: object, rows: Sequence[Row], reserve: Mapping[str, bytes] | None = None
    ) -> dict[str, bytes]:
        session = callers.as_session(connection)
        if isinstance(session, AsyncClientSession):
            raise must_be_awaited()
        return without_loop(callers.add_on(session, self._find_home(), rows, reserve or {}, self.clock.estimate()))

    async def aadd_within(
        self, connection: object, rows: Sequence[Row], reserve: Mapping[str, bytes] | None = None
    ) -> dict[str, bytes]:
        session = callers.as_session(connection)
        home = self._home or await asyncio.to_thread(self._find_home)
        return await callers.add_on(session, home, rows, reserve or {}, self.clock.estimate())

    def _find_home(self) -> callers.Home:
        while self._home is None:
            self._call(lambda link: None)  # connecting finds it
        return self._home


def _values(records: list[Document], now: int) -> dict[str, bytes]:
    return {record["_id"]: value for record in records if (value := value_of(record, now)) is not None}
