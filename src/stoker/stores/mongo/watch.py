"""Hints over a change stream.

The stream is on a collection of bells, not on the jobs: for each worker, the server would otherwise
unpack every change to every job.
"""

import time
from datetime import UTC, datetime

import pymongo
from bson.codec_options import DEFAULT_CODEC_OPTIONS

from stoker.stores.contract import Settings, Watch
from stoker.stores.mongo.layout import Document
from stoker.stores.mongo.link import close_soon, new_client

THROTTLE = 0.02  # a client rings at most this often, so each bell is followed by a second hint
_RETRY_AFTER = 0.25
_LONGEST_READ = 1.0
_NEEDS_REPLICA_SET = 40573
_STANDALONE_RETRY_AFTER = 60.0


def new_bell() -> Document:
    return {"at": datetime.now(UTC)}


class MongoWatch(Watch):
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._client: pymongo.MongoClient[Document] | None = None
        self._retry_at = 0.0
        self._echo_at: float | None = None
        # Listen from now on, so that nothing falls between the caller's next claim and its first wait.
        self._open()

    def wait(self, timeout: float) -> bool:
        deadline = time.monotonic() + timeout
        while True:
            if self._echo_at is not None and self._echo_at <= deadline:
                time.sleep(max(self._echo_at - time.monotonic(), 0))
                self._echo_at = None
                return True
            if self._client is not None:
                if self._listen(min(deadline - time.monotonic(), _LONGEST_READ)):
                    self._echo_at = time.monotonic() + THROTTLE
                    return True
            elif time.monotonic() < self._retry_at:
                time.sleep(max(min(self._retry_at, deadline) - time.monotonic(), 0))
            elif self._open():
                return True  # for the hints that were missed meanwhile
            if time.monotonic() >= deadline:
                return False

    def close(self) -> None:
        client, self._client = self._client, None
        if client is not None:
            close_soon(client)

    def _open(self) -> bool:
        # A client of its own, because the driver's overall time limit would also set how long a read waits.
        patience = min(self._settings.timeout, 2.0)
        self._bells = f"{self._settings.namespace}_bells"
        stages = [{"$changeStream": {}}, {"$match": {"operationType": "insert"}}, {"$project": {"_id": 1}}]
        try:
            self._client = new_client(self._settings, timeoutMS=None, socketTimeoutMS=(_LONGEST_READ + patience) * 1000)
            self._database = self._client.get_default_database("stoker", DEFAULT_CODEC_OPTIONS)
            with pymongo.timeout(patience):
                self._session = self._client.start_session(causal_consistency=False)
                opening = {"aggregate": self._bells, "pipeline": stages, "cursor": {}}
                self._cursor = self._database.command(opening, session=self._session)["cursor"]["id"]
        except Exception as error:
            self.close()
            is_standalone = getattr(error, "code", None) == _NEEDS_REPLICA_SET
            self._retry_at = time.monotonic() + (_STANDALONE_RETRY_AFTER if is_standalone else _RETRY_AFTER)
            return False
        return True

    def _listen(self, seconds: float) -> bool:
        reading = {"getMore": self._cursor, "collection": self._bells, "maxTimeMS": max(round(seconds * 1000), 1)}
        try:
            return bool(self._database.command(reading, session=self._session)["cursor"]["nextBatch"])
        except Exception:
            self.close()
            return False
