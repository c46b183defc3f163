"""The driver's client, shared by the seats of a pool, and the commands that are sent through it."""

import os
import random
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import bson
import pymongo
from bson.codec_options import DEFAULT_CODEC_OPTIONS
from pymongo import errors
from pymongo.collection import Collection
from pymongo.read_concern import ReadConcern

from stoker.errors import ConfigError, StoreUnavailable, TooLarge
from stoker.stores.contract import Settings
from stoker.stores.mongo.layout import BY_ID, Document
from stoker.stores.pool import Transient
from stoker.stores.urls import hide_password

DURABLE = pymongo.WriteConcern("majority", j=True)
# For a standalone server. Asked for a majority too, it answers before its journal is synced.
JOURNALED = pymongo.WriteConcern(1, j=True)
QUICK = pymongo.WriteConcern(1)
DUPLICATE_KEY = 11000

_UNAUTHORIZED = 13
_AUTHENTICATION_FAILED = 18
_TOO_LARGE_FOR_CACHE = 388
_PASSING = (50, 91, 189, 237, 262, 11600, 11601, 11602, 43, 175)  # a time limit, a shutdown or a killed operation
_ITEMS_FIELD = {"insert": "documents", "update": "updates", "delete": "deletes"}
_MOST_ITEMS = 5000
_MOST_BYTES = 15 << 20


class Conflict(Exception):
    """Someone else is changing the same documents, and nothing of this try was applied."""


def new_client(settings: Settings, **options: Any) -> pymongo.MongoClient[Document]:
    """A client that has not connected yet."""
    limit = max(round(settings.timeout * 1000), 1)
    # Whatever the URL says: exactly-once rests on the driver's retries, and stalled transactions are known by the name.
    required = {"retryWrites": True, "appname": app_name(settings), "connect": False}
    usual = {"connectTimeoutMS": limit, "serverSelectionTimeoutMS": limit}
    try:
        return pymongo.MongoClient(settings.url, **{**usual, **settings.driver_options, **required, **options})
    except (errors.PyMongoError, ValueError, TypeError, OSError) as error:
        # The driver quotes the part that it could not read, which may be a piece of the password.
        has_stray = any(char in settings.url.partition("://")[2].rpartition("@")[0] for char in "@/?")
        cause = "escape any @, / or ? in its password, as stoker.url() does" if has_stray else reason_of(error)
        raise ConfigError(f"{hide_password(settings.url)} cannot be used as a MongoDB URL: {cause}.") from None


def app_name(settings: Settings) -> str:
    return f"stoker {settings.namespace}"


def close_soon(client: pymongo.MongoClient[Document]) -> None:
    """Closing says goodbye to the server, which may be silent."""
    if not sys.is_finalizing():
        with suppress(RuntimeError):  # too late to start a thread
            threading.Thread(target=client.close, name="stoker-mongo-close", daemon=True).start()


def reason_of(error: Exception) -> str:
    text = str(error)
    for clutter in (", full error:", " (configured timeouts:", ", Timeout:", "\n"):
        text = text.partition(clutter)[0]
    return text.rstrip(".")


def translate(label: str, error: Exception) -> Exception:
    if not isinstance(error, errors.PyMongoError):
        return error
    reason, code = reason_of(error), getattr(error, "code", None)
    if isinstance(error, errors.NotPrimaryError):
        return Transient(f"it is a read-only replica, or is stepping down ({reason})")
    if isinstance(error, errors.ConnectionFailure) or error.timeout or code in _PASSING:
        return Transient(reason)
    if isinstance(error, errors.ConfigurationError):
        return ConfigError(f"{label}: {reason}.")
    if code == _UNAUTHORIZED:
        return ConfigError(f"{label}: {reason.partition(' to execute')[0]}. Stoker needs the role readWrite there.")
    if code == _AUTHENTICATION_FAILED:
        return StoreUnavailable(f"{label} refused the login. Check the user, the password and authSource.")
    if code == _TOO_LARGE_FOR_CACHE:
        return TooLarge(f"The batch does not fit in the cache of {label}, and nothing of it was stored. Split it.")
    return StoreUnavailable(f"{label} refused the call: {reason}.")


class Shared:
    """One client for all seats. Once any seat hangs up it takes no new ones, and it closes with the last."""

    def __init__(self, settings: Settings) -> None:
        self.client = new_client(settings)
        self.has_transactions: bool | None = None  # None until the store is known to be set up
        self._process, self._users, self._is_retired = os.getpid(), 0, False
        self._lock = threading.Lock()

    def join(self) -> bool:
        if self._process != os.getpid():
            return False
        with self._lock:
            self._users += not self._is_retired
            return not self._is_retired

    def leave(self) -> None:
        with self._lock:
            self._users, self._is_retired = self._users - 1, True
            if not self._users:
                close_soon(self.client)


class Link:
    """One seat's session. The time limit of each command is that of the enclosing `pymongo.timeout`."""

    def __init__(self, shared: Shared, namespace: str) -> None:
        self.shared = shared
        self.deadline = 0.0
        self.database = shared.client.get_default_database(
            "stoker", DEFAULT_CODEC_OPTIONS, pymongo.ReadPreference.PRIMARY, QUICK, ReadConcern()
        )
        self.jobs, self.records, self.bells, self.intents = (
            self.database[f"{namespace}_{name}"] for name in ("jobs", "records", "bells", "intents")
        )
        self.session = shared.client.start_session(causal_consistency=False)

    def close(self) -> None:
        self.shared.leave()

    def command(self, command: Document) -> Document:
        return self.database.command(command, session=self.session)

    def find(self, collection: Collection[Document], match: Document, **options: Any) -> list[Document]:
        return collection.find(match, session=self.session, batch_size=1 << 20, **options).to_list()

    def by_id(self, collection: Collection[Document], ids: Sequence[str], **options: Any) -> list[Document]:
        parts = in_parts(ids)
        return [*self.find(collection, {"_id": {"$in": part}}, **options) for part in parts]

    def aggregate(self, collection: Collection[Document], stages: list[Document], **options: Any) -> list[Document]:
        return collection.aggregate(stages, self.session, batchSize=1 << 20, **options).to_list()

    def distinct(self, collection: Collection[Document], field: str, match: Document) -> list[Any]:
        return collection.distinct(field, match, self.session)

    def write(self, verb: str, collection: Collection[Document], items: Sequence[Document]) -> int:
        """Send statements in as few commands as hold them, and say how many documents they met."""
        count = 0
        for _, reply in self.send(verb, collection, items):
            for failure in reply.get("writeErrors", ()):
                raise_failure(failure)
            count += reply["n"]
        return count

    def send(
        self, verb: str, collection: Collection[Document], items: Sequence[Document], *, ordered: bool = True
    ) -> Iterator[tuple[int, Document]]:
        """The reply to each command, with the index of its first statement."""
        concern = {} if self.session.in_transaction else {"writeConcern": QUICK.document}
        for start, part in commands_for(items):
            yield start, self.command({verb: collection.name, _ITEMS_FIELD[verb]: part, "ordered": ordered, **concern})

    def update_all(self, collection: Collection[Document], match: Document, update: Document | list[Document]) -> int:
        return self.write("update", collection, [{"q": match, "u": update, "multi": True}])

    def delete_all(self, collection: Collection[Document], match: Document) -> int:
        return self.write("delete", collection, [{"q": match, "limit": 0}])

    def delete_by_id(self, collection: Collection[Document], ids: Sequence[str], guard: Document | None = None) -> int:
        matches = [{"_id": {"$in": part}, **(guard or {})} for part in in_parts(ids)]
        return self.write("delete", collection, [{"q": match, "limit": 0, "hint": BY_ID} for match in matches])

    def contend[T](
        self, attempt: Callable[[], T], when_stuck: Callable[[], object] = lambda: None, pause: float = 0.001
    ) -> T:
        """Try until there is no Conflict. Nobody waits while holding anything, so there is no deadlock."""
        while True:
            try:
                return attempt()
            except Conflict:
                if time.monotonic() + pause + 0.01 >= self.deadline:
                    raise Transient("another transaction holds the same job or record", applied=False) from None
            if pause > 0.05:
                when_stuck()
            time.sleep(random.uniform(pause / 4, pause))
            pause = min(pause * 1.5, 0.06)


def raise_failure(failure: Document) -> None:
    if failure["code"] == DUPLICATE_KEY:
        raise Conflict
    raise errors.OperationFailure(failure["errmsg"], failure["code"])


def in_parts[T](values: Sequence[T]) -> list[Sequence[T]]:
    return [values[start : start + _MOST_ITEMS] for start in range(0, len(values), _MOST_ITEMS)]


def commands_for(items: Sequence[Document]) -> Iterator[tuple[int, Sequence[Any]]]:
    """Split statements so that each part fits one command."""
    pending = [(number * _MOST_ITEMS, part) for number, part in enumerate(in_parts(items))][::-1]
    while pending:
        start, part = pending.pop()
        size = len(bson.encode({"": part}))
        if size <= _MOST_BYTES or len(part) == 1:
            yield start, part
        else:
            step = max(len(part) * _MOST_BYTES // size // 2, 1)
            pending += [(start + at, part[at : at + step]) for at in range(0, len(part), step)][::-1]
