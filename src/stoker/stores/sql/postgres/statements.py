"""PostgreSQL's own statements. A batch travels as one array per column."""

from collections.abc import Sequence

from stoker.stores.sql.tables import ADDED, BINARY, FIXED, MOVABLE, ROUTES, Route

_TYPES = (
    dict.fromkeys(("id", "queue", "name", "lane", "worker", "parked_on", "key", "tag"), "text")
    | dict.fromkeys((*BINARY, "value"), "bytea")
    | dict.fromkeys(("priority", "attempt", "route", "step"), "integer")
    | dict.fromkeys(("status", "progress"), "smallint")
    | {"present": "boolean"}
)
# The batches that the functions take. The column `id` of `moved` is their parameter `moved_id`.
_BATCHES = {
    "expected": ("key", "present", "value", "step"),
    "written": ("key", "present", "value", "expires_at", "step"),
    "released": ("tag", "most", "token", "step"),
    "moved": ("id", "old_token", *MOVABLE, "route"),
    "added": (*ADDED, "step"),
}


def _type(column: str) -> str:
    return _TYPES.get(column, "bigint")


def _marks(count: int) -> str:
    return ", ".join("?" * count)


def unnested(batch: str, columns: Sequence[str], given: str = "") -> str:
    """A subquery with the rows of a batch. In a select list, unnest copies nothing and pads with NULL."""
    spread = ", ".join(f"coalesce({name}, first_{name}) AS {name}" for name in columns)
    padded = ", ".join(f"unnest({batch}_{name}) AS {name}, first_{name}" for name in columns)
    firsts = ", ".join(f"{batch}_{name}[1] AS first_{name}" for name in columns)
    # OFFSET, or the first values would be looked up again for each row.
    once = f"SELECT {firsts}{f', * FROM ({given}) AS given' if given else ''} OFFSET 0"
    return f"(SELECT {spread}\n            FROM (SELECT {padded}\n            FROM ({once}) AS once) AS padded)"


_ADDED = ", ".join(ADDED)
_GIVEN_VALUES = ", ".join(f"?::{_type(name)}" for name in ADDED)
_INSERT_ONE = f"INSERT INTO {{jobs}} ({_ADDED}, seq) SELECT {_GIVEN_VALUES}, nextval('{{places}}')"
_INSERT = f"INSERT INTO {{jobs}} ({_ADDED}, seq) SELECT {_ADDED}, nextval('{{places}}') FROM"
_GIVEN_ARRAYS = ", ".join(f"?::{_type(name)}[] AS added_{name}" for name in ADDED)
_INSERT_GIVEN = f"{_INSERT} {unnested('added', ADDED, f'SELECT {_GIVEN_ARRAYS}')} AS added"

_COUNT_ONE = "INSERT INTO {counts} SELECT *, 1 FROM added"
# The client counts a batch that it adds, which is quicker than having the server do it.
_COUNT_GIVEN = "INSERT INTO {counts} SELECT * FROM unnest(?::text[], ?::text[], ?::smallint[], ?::bigint[])"
# Takes the rows of `changed`: queue, old_lane, old_status, lane and status. One that is gone has no status.
_COUNT_CHANGED = """
            INSERT INTO {counts} SELECT * FROM (
                SELECT queue, unnest(ARRAY[old_lane, lane]), unnest(ARRAY[old_status, status]) AS status,
                    unnest(ARRAY[-count(*), count(*)])
                FROM changed GROUP BY queue, old_lane, old_status, lane, changed.status
            ) AS sides WHERE status IS NOT NULL"""

# For a caller's connection, where every statement must give a row, and is planned each time.
INSERT = f"WITH added AS ({_INSERT_GIVEN}), counted AS ({_COUNT_GIVEN}) SELECT 1"
INSERT_ONE = f"WITH added AS ({_INSERT_ONE} RETURNING queue, lane, status) {_COUNT_ONE} RETURNING 1"

# Returns no row for a repeat. A first try that is still under way holds the receipt's lock until it ends.
_TAKE_RECEIPT = """
    INSERT INTO {receipts} AS last (sender, number) VALUES (?, ?)
    ON CONFLICT (sender) DO UPDATE SET number = excluded.number, made_at = now()
    WHERE last.number < excluded.number RETURNING 1"""
INSERT_ONCE = f"""
    WITH receipt AS ({_TAKE_RECEIPT}), added AS ({_INSERT_GIVEN} WHERE EXISTS (SELECT FROM receipt))
    {_COUNT_GIVEN} WHERE EXISTS (SELECT FROM receipt)"""
INSERT_ONE_ONCE = f"""
    WITH receipt AS ({_TAKE_RECEIPT}), added AS ({_INSERT_ONE} FROM receipt RETURNING queue, lane, status)
    {_COUNT_ONE}"""
SWEEP_RECEIPTS = """
    DELETE FROM {receipts} WHERE ctid = ANY(ARRAY(
        SELECT ctid FROM {receipts} WHERE made_at < now() - make_interval(secs => ?) FOR UPDATE SKIP LOCKED
    ))"""

EXCHANGE = f"SELECT * FROM {{exchange}}({_marks(8 + len(_BATCHES['moved']))})"
CHANGE = f"SELECT {{change}}({_marks(7 + sum(map(len, _BATCHES.values())))})"
TRIM = "SELECT {trim}(?, ?, ?, ?, ?)"
TALLY = "SELECT * FROM {tally}(?, ?)"
FOLD_COUNTS = "SELECT {fold}()"

# The subquery hides the number of keys from the planner, which would otherwise plan each call anew.
READ = """
    SELECT key, value FROM {records}
    WHERE key = ANY((SELECT ?::text[])::text[]) AND (expires_at = 0 OR expires_at > ?)"""
PUT_RECORD = """
    INSERT INTO {records} VALUES (?, ?, ?)
    ON CONFLICT (key) DO UPDATE SET value = excluded.value, expires_at = excluded.expires_at"""

# On a caller's connection. DO NOTHING, unlike DO UPDATE, leaves no lock on a record that exists.
CLEAR_EXPIRED = """
    WITH cleared AS (DELETE FROM {records} WHERE key = ANY(?::text[]) AND expires_at BETWEEN 1 AND ?::bigint)
    SELECT 1"""
RESERVE = """
    WITH made AS (
        INSERT INTO {records} SELECT *, 0 FROM unnest(?::text[], ?::bytea[]) ON CONFLICT DO NOTHING RETURNING key
    )
    SELECT ARRAY(SELECT key FROM made)"""
READ_RESERVED = """
    SELECT array_agg(key), array_agg(value) FROM {records}
    WHERE key = ANY(?::text[]) AND expires_at NOT BETWEEN 1 AND ?::bigint"""

CURRENT_TIME = "SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint"

# Tells one server and database from another, without reading a table that may not be there.
IDENTITY = """
    SELECT concat_ws(' ', extract(epoch FROM pg_postmaster_start_time()), current_database(),
        to_regclass(?::text)::oid), current_setting('transaction_read_only')::boolean"""
LOCATE = """
    SELECT pg_backend_pid(), pg_is_in_recovery(), (
        SELECT relnamespace::regnamespace::text FROM pg_class WHERE relname = ? AND pg_table_is_visible(oid)
    )"""
# Finds a schema of the search path that holds this table, and that is passed over because we may not use it.
CLOSED_SCHEMA = """
    SELECT nspname::text FROM pg_class JOIN pg_namespace AS n ON n.oid = relnamespace
    WHERE relname = ? AND NOT has_schema_privilege(n.oid, 'USAGE') AND nspname IN (
        SELECT replace(btrim(entry, ' "'), '$user', current_user)
        FROM unnest(string_to_array(current_setting('search_path'), ',')) AS entry
    )"""
SEARCH_PATH = "SELECT current_setting('search_path'), current_schema()::text, current_user::text"
UNSAFE_SETTINGS = "SELECT name FROM pg_settings WHERE name IN ('fsync', 'synchronous_commit') AND setting = 'off'"

# A stopped client that reads no reply would otherwise keep its statement, and its locks, for ever.
# A plan that was prepared while a table was small must not read all of it once it is large.
SESSION_SETTINGS = """
    SET tcp_user_timeout = 10000; SET enable_seqscan = off;
    SET default_transaction_isolation = 'read committed'; SET jit = off"""

_PLANNER_SETTINGS = (
    "enable_seqscan = off",
    "enable_bitmapscan = off",
    "enable_hashjoin = off",
    "enable_mergejoin = off",
    "enable_sort = off",
    "enable_incremental_sort = off",
    "jit = off",
)


def begin(timeout: float) -> str:
    """The server ends the transaction of a client that stalls, so that its locks come free."""
    limit = max(round(timeout * 1000), 1)
    settings = (
        *_PLANNER_SETTINGS,
        f"idle_in_transaction_session_timeout = {limit}",
        f"statement_timeout = {limit}",
    )
    return "BEGIN ISOLATION LEVEL READ COMMITTED; " + "; ".join(f"SET LOCAL {setting}" for setting in settings)


def _route(number: int, route: Route) -> str:
    moves = unnested("moved", _BATCHES["moved"] if route.target else ("id", "old_token", "route"))
    action, arrival = f"DELETE FROM {route.source} AS j USING", ""
    returned = "j.lane AS old_lane, j.status AS old_status"
    if route.target is None:
        returned += ", j.id, j.queue, j.lane, NULL::smallint AS status"
    elif route.target == route.source:
        changes = ", ".join(f"{name} = m.{name}" for name in MOVABLE)
        action = f"UPDATE {route.source} AS j SET old_lane = j.lane, old_status = j.status, {changes} FROM"
        returned = "j.old_lane, j.old_status, j.id, j.queue, j.lane, j.status"
    else:
        returned += "".join([f", j.{name}" for name in FIXED] + [f", m.{name}" for name in MOVABLE])
        columns = ", ".join(FIXED + MOVABLE)
        arrival = f", arrived AS (INSERT INTO {route.target} ({columns}) SELECT {columns} FROM changed)"
    return f"""    IF {number} = ANY(moved_route) THEN
        WITH changed AS (
            {action} {moves} AS m
            WHERE m.route = {number} AND j.id = ANY(moved_id) AND j.id = m.id AND j.token = m.old_token
            RETURNING {returned}
        ){arrival}, counted AS ({_COUNT_CHANGED})
        SELECT done || array_agg(id) INTO done FROM changed;
    END IF;"""


SCHEMA_PARTS = {
    **{f"{batch}_rows": unnested(batch, columns) for batch, columns in _BATCHES.items()},
    **{
        f"{batch}_parameters": ", ".join(f"{batch}_{name} {_type(name)}[]" for name in columns)
        for batch, columns in _BATCHES.items()
    },
    "moved_arguments": ", ".join(f"moved_{name}" for name in _BATCHES["moved"]),
    "insert_from": _INSERT,
    "count_changed": _COUNT_CHANGED,
    "keeps_counts": "PERFORM set_config('stoker.keeps_counts', 'on', true)",
    "move_routes": "\n".join(_route(number, route) for number, route in enumerate(ROUTES)),
    "planner_settings": "".join(
        f"\n    SET {setting}" for setting in (*_PLANNER_SETTINGS, "plan_cache_mode = force_generic_plan")
    ),
}
