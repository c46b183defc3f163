"""Atomic changes on a replica set."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from pymongo import ReadPreference, WriteConcern
from pymongo.collection import Collection
from pymongo.errors import ConnectionFailure, OperationFailure, PyMongoError
from pymongo.read_concern import ReadConcern

from stoker.stores.mongo.layout import Document, changes_for, document_after, documents_for
from stoker.stores.mongo.link import DURABLE, QUICK, Conflict, Link, reason_of
from stoker.stores.mongo.plans import Plan, fields_of, resolve_releases, stale_among, still_as_read
from stoker.stores.pool import Transient
from stoker.stores.rows import ACTIVE, Move

_STALLED_AFTER = 2.0
_LOOK_EVERY = 0.5
_LATEST = ReadConcern("local")
_SMALL_ROW = 1024
_FEW_TOKENS = 20


class _Stale(Exception):
    """Some move of a batch is stale."""


class Transactions:
    def __init__(self, app_name: str) -> None:
        self._app_name = app_name
        self._looked_at = 0.0
        self._idle_since: dict[tuple[object, ...], float] = {}

    def read(
        self, link: Link, collection: Collection[Document], ids: Sequence[str], fields: list[str] | None
    ) -> dict[str, Document]:
        return {found["_id"]: found for found in link.by_id(collection, ids, projection=fields)}

    def in_bulk[T](self, link: Link, work: Callable[[], T]) -> T:
        """One try. Outside a transaction each document is committed by itself, which doubles its cost."""
        return _attempt(link, work, QUICK)

    def run[T](self, link: Link, work: Callable[[], T], concern: WriteConcern) -> T:
        """Run `work` in a transaction, exactly once: the server knows a commit that is sent again."""
        return link.contend(lambda: _attempt(link, work, concern), lambda: self.recover(link))

    def change(self, link: Link, make_plan: Callable[[], Plan]) -> Plan:
        def work() -> Plan:
            plan = make_plan()
            _write_records(link, plan)
            resolve_releases(link, plan)
            _write_moves(link, plan.moves)
            link.write("insert", link.jobs, documents_for(plan.adds))
            return plan

        return self.run(link, work, DURABLE)

    def move(self, link: Link, moves: Sequence[Move]) -> list[str]:
        def hopefully(matches: list[Document]) -> list[str]:
            if link.write("delete", link.jobs, [{"q": match, "limit": 0} for match in matches]) < len(moves):
                raise _Stale
            link.write("insert", link.jobs, [document_after(move) for move in moves if not move.drop])
            return []

        def carefully() -> list[str]:
            stale = stale_among(link, self.read, moves)
            _write_moves(link, [move for move in moves if move.old.id not in stale])
            return list(stale)

        # A stale move is rare, and counting what was deleted is cheaper than reading the tokens first.
        if all(map(_deletes, moves)) and len(matches := still_as_read([move.old for move in moves])) <= _FEW_TOKENS:
            with suppress(_Stale):
                return self.run(link, lambda: hopefully(matches), QUICK)
        return self.run(link, carefully, QUICK)

    def recover(self, link: Link) -> None:
        """Abort those of Stoker's own transactions in this namespace that have stopped making progress.

        The server would keep the locks of a client that died or froze for a minute. One that is only slow tries again.
        """
        now = time.monotonic()
        if now - self._looked_at < _LOOK_EVERY:
            return
        self._looked_at = now
        admin = link.shared.client.admin.with_options(
            read_preference=ReadPreference.PRIMARY, read_concern=ReadConcern()
        )
        stages: list[Document] = [
            {"$currentOp": {"idleSessions": True, "localOps": True}},
            {"$match": {"type": "idleSession", "appName": self._app_name}},
        ]
        with suppress(OperationFailure):  # some hosted plans allow neither command
            idle: dict[tuple[object, ...], float] = {}
            for found in admin.aggregate(stages):
                session, transaction = found["lsid"]["id"], found["transaction"]
                state = (session, transaction["parameters"]["txnNumber"], transaction.get("timeActiveMicros"))
                idle[state] = self._idle_since.get(state, now)
                if now - idle[state] >= _STALLED_AFTER:
                    admin.command("killSessions", [{"id": session}])
            self._idle_since = idle


def _attempt[T](link: Link, work: Callable[[], T], concern: WriteConcern) -> T:
    session = link.session
    session.start_transaction(_LATEST, concern, ReadPreference.PRIMARY)
    try:
        answer = work()
    except BaseException as error:
        session.abort_transaction()
        if isinstance(error, PyMongoError):
            if isinstance(error, ConnectionFailure) or error.timeout:
                raise Transient(reason_of(error), applied=False) from error
            if error.has_error_label("TransientTransactionError"):
                raise Conflict from error
        raise
    while True:
        try:
            session.commit_transaction()
            return answer
        except PyMongoError as error:
            if not error.has_error_label("UnknownTransactionCommitResult"):
                if error.has_error_label("TransientTransactionError") and isinstance(error, OperationFailure):
                    raise Conflict from error
                raise
            if time.monotonic() + 0.05 >= link.deadline:
                raise
        time.sleep(0.02)


def _write_records(link: Link, plan: Plan) -> None:
    puts = {key: fields_of(write) for key, write in plan.writes.items() if write.value is not None}
    # Reading takes no lock, so a record that is only expected is written too. One that does not
    # exist is made and deleted again.
    absent = [key for key, seen in plan.expected.items() if seen is None and key not in puts]
    touched = [key for key, seen in plan.expected.items() if seen is not None and key not in plan.writes]
    updates = [{"q": {"_id": key}, "u": fields, "upsert": True} for key, fields in sorted(puts.items())]
    updates += [{"q": {"_id": key}, "u": {"$inc": {"checks": 1}}, "upsert": True} for key in sorted(absent + touched)]
    link.write("update", link.records, updates)
    link.delete_by_id(link.records, absent + [key for key in plan.writes if key not in puts])


def _deletes(move: Move) -> bool:
    """A small row is deleted and inserted anew: both are batched, and cost half as much as an update for each."""
    old = move.old
    return move.drop or (old.status == ACTIVE and old.name != "" and len(old.payload) <= _SMALL_ROW)


def _write_moves(link: Link, moves: Sequence[Move]) -> None:
    # By id alone, which spares the server its planner: the tokens were read in this transaction.
    updates = [{"q": {"_id": move.old.id}, "u": {"$set": changes_for(move)}} for move in moves if not _deletes(move)]
    link.write("update", link.jobs, updates)
    link.delete_by_id(link.jobs, [move.old.id for move in moves if _deletes(move)])
    link.write("insert", link.jobs, [document_after(move) for move in moves if _deletes(move) and not move.drop])
