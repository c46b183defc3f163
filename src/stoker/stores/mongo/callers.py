"""Adding jobs in a transaction that belongs to the caller. We never commit, abort or retry there.

The steps are written once, as a coroutine: on a blocking session it never suspends.
"""

import inspect
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from bson.codec_options import DEFAULT_CODEC_OPTIONS
from pymongo import ReadPreference
from pymongo.asynchronous.client_session import AsyncClientSession
from pymongo.client_session import ClientSession
from pymongo.errors import PyMongoError
from pymongo.read_concern import ReadConcern

from stoker.errors import StoreUnavailable, Unsupported
from stoker.stores.mongo.layout import FORMAT_ID, Document, documents_for, value_of
from stoker.stores.mongo.link import in_parts, reason_of
from stoker.stores.mongo.watch import new_bell
from stoker.stores.rows import Row

Session = ClientSession | AsyncClientSession


class TransactionFailed(StoreUnavailable, PyMongoError):
    """Also the driver's error, with its labels, so that `with_transaction` knows when to run again."""


class Home(NamedTuple):
    """Where our collections are, for telling whether a caller's client leads to them."""

    label: str
    database: str
    namespace: str
    identity: str
    has_transactions: bool
    clients: weakref.WeakValueDictionary[int, Any]  # those that are known to


def as_session(connection: object) -> Session:
    if not isinstance(connection, Session):
        kind = type(connection)
        raise Unsupported(
            f"A {kind.__module__}.{kind.__qualname__} cannot hold a job of this store. Pass a pymongo session "
            "with an open transaction."
        )
    return connection


async def add_on(
    session: Session, home: Home, rows: Sequence[Row], reserve: Mapping[str, bytes], now: int
) -> dict[str, bytes]:
    if not home.has_transactions:
        raise Unsupported(
            f"{home.label} is a standalone server, which has no transactions. A replica set of one member would do."
        )
    if session.has_ended or not session.in_transaction:
        raise Unsupported(
            "The session has no open transaction, so the job would be stored whatever became of your other "
            "writes. Enqueue inside a transaction, or leave `connection` out."
        )
    documents = documents_for(rows)
    database: Any = session.client.get_database(
        home.database, DEFAULT_CODEC_OPTIONS, ReadPreference.PRIMARY, read_concern=ReadConcern()
    )
    jobs, records, bells = (database[f"{home.namespace}_{name}"] for name in ("jobs", "records", "bells"))
    try:
        await _check_leads_home(session.client, records, home)
        if documents:
            await _done(jobs.insert_many(documents, session=session))
            await _done(bells.insert_one(new_bell(), session=session))
        return await _reserve(session, records, reserve, now)
    except PyMongoError as error:
        failed = TransactionFailed(f"The job could not be added in your transaction: {reason_of(error)}.")
        if error.has_error_label("TransientTransactionError"):
            failed._add_error_label("TransientTransactionError")
        raise failed from error


async def _check_leads_home(client: Any, records: Any, home: Home) -> None:
    if home.clients.get(id(client)) is not client:
        # Outside the transaction, whose snapshot may be older than the store.
        found = await _done(records.find_one({"_id": FORMAT_ID}))
        if found is None or found.get("identity") != home.identity:
            raise Unsupported(
                f"The session is not on {home.label}, where the jobs are, so one transaction cannot hold both."
            )
        home.clients[id(client)] = client


async def _reserve(session: Session, records: Any, wanted: Mapping[str, bytes], now: int) -> dict[str, bytes]:
    # A record that exists is only read, which holds up nobody. One made since the transaction began
    # shows only outside it, and to write that one would abort the transaction.
    taken: dict[str, bytes] = {}
    for reader in (session, None):
        for keys in in_parts([key for key in wanted if key not in taken]):
            found: list[Document] = await _done(records.find({"_id": {"$in": keys}}, session=reader).to_list())
            taken |= {record["_id"]: value for record in found if (value := value_of(record, now)) is not None}
    for keys in in_parts(sorted(wanted.keys() - taken.keys())):
        await _done(records.delete_many({"_id": {"$in": keys}, "expires_at": {"$gt": 0, "$lte": now}}, session=session))
        made = [{"_id": key, "value": wanted[key], "expires_at": 0} for key in keys]
        await _done(records.insert_many(made, session=session))
    return taken


async def _done(result: Any) -> Any:
    return await result if inspect.isawaitable(result) else result
