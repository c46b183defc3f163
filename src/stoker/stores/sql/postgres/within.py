"""Adding jobs inside a caller's transaction. It sends no NOTIFY, which would hold up every commit on the server."""

from collections.abc import Awaitable, Mapping, Sequence
from typing import Any, NamedTuple

from stoker.errors import Unsupported
from stoker.stores.rows import Row
from stoker.stores.sql.callers import unusable
from stoker.stores.sql.postgres import arrays, statements
from stoker.stores.sql.postgres.callers import Run, runner_for
from stoker.stores.sql.postgres.session import PostgresSession, render
from stoker.stores.sql.store import BaseSqlStore, Blocking
from stoker.stores.sql.tables import with_names


class _Home(NamedTuple):
    """Where our tables are, for telling whether a caller's connection leads to them."""

    schema: str
    jobs_table: str
    identity: str


class Within:
    def __init__(self, store: BaseSqlStore[PostgresSession]) -> None:
        self._store, self._namespace = store, store.settings.namespace
        self._home: _Home | None = None

    async def add(
        self, connection: object, rows: Sequence[Row], reserve: Mapping[str, bytes], blocking: Blocking
    ) -> dict[str, bytes]:
        run = runner_for(connection)
        home = self._home or await blocking(self._find_home)
        identity, is_read_only = await run(render(statements.IDENTITY, ""), [home.jobs_table])
        if identity != home.identity:
            home = await blocking(self._find_home)  # what we knew is out of date after a restart or a failover
        if identity != home.identity:
            raise Unsupported(
                f"The connection is not to {self._store.label}, where the jobs are, "
                "so one transaction cannot hold both."
            )
        if is_read_only:
            raise unusable("its transaction is read-only")

        def run_at_home(statement: str, params: Sequence[object]) -> Awaitable[Any]:
            return run(render(statement, self._namespace, home.schema), params)

        if len(rows) == 1:
            await run_at_home(statements.INSERT_ONE, arrays.of_add(rows[0]))
        elif rows:
            await run_at_home(statements.INSERT, arrays.of_adds(rows))
        return await self._reserve(run_at_home, reserve)

    async def _reserve(self, run: Run, wanted: Mapping[str, bytes]) -> dict[str, bytes]:
        taken: dict[str, bytes] = {}
        keys = sorted(wanted)  # in the order in which everyone locks them
        while keys:  # again for a record that went between two of these statements
            now = self._store.clock.estimate()
            await run(statements.CLEAR_EXPIRED, [keys, now])
            (made,) = await run(statements.RESERVE, [keys, [wanted[key] for key in keys]])
            if keys := sorted(set(keys) - set(made)):
                found, values = await run(statements.READ_RESERVED, [keys, now])
                taken.update(zip(found or (), map(bytes, values or ()), strict=True))
                keys = [key for key in keys if key not in taken]
        return taken

    def _find_home(self) -> _Home:
        def find(session: PostgresSession) -> _Home:
            ((*_, schema),) = session.run(statements.LOCATE, f"{self._namespace}_format")
            jobs_table = with_names("{jobs}", self._namespace, f"{schema}.")
            return _Home(f"{schema}.", jobs_table, session.run(statements.IDENTITY, jobs_table)[0][0])

        self._home = self._store.reading(find)
        return self._home
