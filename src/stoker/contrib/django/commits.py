"""Jobs and Django's transactions.

A job goes into the open transaction if the store is that database, and otherwise waits for the commit. Either way it
is among the connection's commit hooks, from which Django drops whatever a rollback undoes.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper

from stoker.engine.formats import stamp_of
from stoker.job import Job
from stoker.prepared import Prepared, rows_for
from stoker.producer import Producer
from stoker.stores.rows import Row
lazy from stoker.contrib.django.homes import Home


@dataclass(slots=True)
class _Uncommitted:
    backend: str
    row: Row
    finish: Callable[[], object] | None = None

    def __call__(self) -> None:
        finish, self.finish, self.backend = self.finish, None, ""  # a test runs its hooks, and leaves them in place
        if finish is not None:
            finish()


class _Late(Producer):
    """Stores a job under the id that its caller was given before the commit."""

    row: Row

    def rows(self, jobs: Sequence[Prepared[Any]], now: int) -> list[Row]:
        created = stamp_of(self.row.id)
        (row,) = rows_for(jobs, created, created)
        row.id = self.row.id
        return [row]


def send(home: Home, job: Prepared[Any], on_stored: Callable[[Job[Any]], object]) -> str | None:
    """Calls `on_stored` now and returns None, or returns the job's id and calls it after the commit."""
    app, ours = home.app, connections[home.database]
    if home.shares_database and _is_in_transaction(ours):
        ours.validate_no_broken_transaction()
        ours.ensure_connection()
        with ours.wrap_database_errors:
            (stored,) = app.producer.send([job], ours.connection)
        if ours.in_atomic_block and not stored.duplicate:
            ours.on_commit(_Uncommitted(home.alias, stored._row))
        on_stored(stored)
        return None

    others = connections.all(initialized_only=True) if len(connections.settings) > 1 else []
    awaited = next((each for each in (ours, *others) if _is_in_transaction(each) and _will_end(each)), None)
    if awaited is None:
        on_stored(app.producer.send([job])[0])
        return None
    (row,) = app.producer.rows([job], app.store.clock.estimate())

    def finish() -> None:
        late = _Late(app)
        late.row = row
        on_stored(late.send([job])[0])

    awaited.on_commit(_Uncommitted(home.alias, row, finish))
    return row.id


def uncommitted(home: Home, job_id: str) -> Row | None:
    """A job of this thread's open transactions, which the store's own connections cannot see."""
    for connection in connections.all(initialized_only=True):
        for _, hook, *_ in reversed(connection.run_on_commit):
            if isinstance(hook, _Uncommitted) and hook.row.id == job_id and hook.backend == home.alias:
                return hook.row
    return None


def _is_in_transaction(connection: BaseDatabaseWrapper) -> bool:
    if connection.connection is None:
        return not connection.settings_dict["AUTOCOMMIT"]
    return connection.in_atomic_block or not connection.autocommit


def _will_end(connection: BaseDatabaseWrapper) -> bool:
    """The blocks that TestCase puts around a test never commit, and the code under test knows nothing of them."""
    return not (connection.atomic_blocks and getattr(connection.atomic_blocks[-1], "_from_testcase", False))
