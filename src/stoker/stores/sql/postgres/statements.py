"""PostgreSQL's own statements. A batch travels as one array per column."""

from __future__ import annotations

from stoker.stores.rows import BLOCKED, DELAYED, WAITING
from stoker.stores.sql.tables import ADDED, BINARY, FIXED, MOVABLE, ROUTES, Route

_TEXT = ("id", "queue", "name", "lane", "worker", "parked_on")
MOVED = ("route", "id", "old_token", *MOVABLE)


def _array_type(column: str) -> str:
    return "bytea[]" if column in BINARY else "text[]" if column in _TEXT else "bigint[]"


def _arrays(columns: tuple[str, ...]) -> str:
    return ", ".join(f"?::{_array_type(column)}" for column in columns)


_ADDED = ", ".join(ADDED)
_INSERT = f"""
    INSERT INTO {{jobs}} ({_ADDED}, seq)
    SELECT *, nextval('{{places}}') FROM unnest({_arrays(ADDED)})"""

INSERT = f"WITH added AS ({_INSERT}) SELECT 1"

# Returns no row for a repeat. A first try that is still under way holds the receipt's lock until it ends.
TAKE_RECEIPT = """
    INSERT INTO {receipts} AS last (sender, number) VALUES (?, ?)
    ON CONFLICT (sender) DO UPDATE SET number = excluded.number, answer = NULL, made_at = now()
    WHERE last.number < excluded.number RETURNING 1"""
INSERT_ONCE = f"WITH receipt AS ({TAKE_RECEIPT}) {_INSERT} WHERE EXISTS (SELECT FROM receipt)"
KEEP_ANSWER = "UPDATE {receipts} SET answer = ?::boolean[] WHERE sender = ?"
READ_ANSWER = "SELECT answer FROM {receipts} WHERE sender = ?"
SWEEP_RECEIPTS = """
    DELETE FROM {receipts} WHERE sender IN (
        SELECT sender FROM {receipts} WHERE made_at < now() - make_interval(secs => ?) FOR UPDATE SKIP LOCKED
    )"""

MOVE = f"SELECT {{move}}({_arrays(MOVED)})"
EXCHANGE = f"""
    SELECT (job).*, stale, next_due FROM {{exchange}}(
        ?::text[], ?::text[], ?::text[], ?::text, ?::bigint, ?::integer, ?::bigint, ?::bigint, {_arrays(MOVED)}
    )"""

# A key that does not exist yet is locked by inserting it already expired.
LOCK_RECORDS = """
    INSERT INTO {records} SELECT key, '', 1 FROM unnest(?::text[]) AS key
    ON CONFLICT (key) DO UPDATE SET expires_at = 1 WHERE false"""
PUT_RECORDS = """
    INSERT INTO {records} SELECT * FROM unnest(?::text[], ?::bytea[], ?::bigint[])
    ON CONFLICT (key) DO UPDATE SET value = excluded.value, expires_at = excluded.expires_at"""

RELEASE = f"""
    WITH freed AS MATERIALIZED (
        SELECT parked.id, r.token FROM unnest(?::text[], ?::bigint[], ?::bigint[]) AS r(tag, most, token), LATERAL (
            SELECT id FROM {{jobs}} WHERE status = {BLOCKED} AND parked_on = r.tag
            ORDER BY priority DESC, seq LIMIT r.most FOR UPDATE
        ) AS parked
    )
    UPDATE {{jobs}} AS j
    SET status = CASE WHEN j.run_at > ? THEN {DELAYED} ELSE {WAITING} END, parked_on = '', token = freed.token
    FROM freed WHERE j.id = freed.id"""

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
UNSAFE_SETTINGS = "SELECT name FROM pg_settings WHERE name IN ('fsync', 'synchronous_commit') AND setting = 'off'"

# A stopped client that reads no reply would otherwise keep its statement, and its locks, for ever.
SESSION_SETTINGS = "SET tcp_user_timeout = 10000; SET default_transaction_isolation = 'read committed'; SET jit = off"

_PLANNER_SETTINGS = (
    "enable_seqscan = off",
    "enable_bitmapscan = off",
    "enable_hashjoin = off",
    "enable_mergejoin = off",
    "enable_sort = off",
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


def _parameter(column: str) -> str:
    return "ids" if column == "id" else f"{column}_of"


_MOVE_ARGUMENTS = ", ".join(map(_parameter, MOVED))


def _route(number: int, route: Route) -> str:
    moves = f"unnest({_MOVE_ARGUMENTS})\n                AS m({', '.join(MOVED)})"
    matching = f"WHERE m.route = {number} AND j.id = m.id AND j.token = m.old_token"
    if route.source == route.target:
        changes = ", ".join(f"{name} = m.{name}" for name in MOVABLE)
        action = f"UPDATE {route.source} AS j SET {changes}\n            FROM {moves}"
    else:
        action = f"DELETE FROM {route.source} AS j USING {moves}"
    returned, arrival = "j.id", ""
    if route.target not in (None, route.source):
        returned = ", ".join([f"j.{name}" for name in FIXED] + [f"m.{name}" for name in MOVABLE])
        columns = ", ".join(FIXED + MOVABLE)
        arrival = f", arrived AS (\n            INSERT INTO {route.target} ({columns}) SELECT * FROM moved\n        )"
    return f"""    IF {number} = ANY(route_of) THEN
        WITH moved AS (
            {action}
            {matching}
            RETURNING {returned}
        ){arrival}
        SELECT done || array_agg(id) INTO done FROM moved;
    END IF;"""


SCHEMA_PARTS = {
    "move_parameters": ", ".join(f"{_parameter(column)} {_array_type(column)}" for column in MOVED),
    "move_arguments": _MOVE_ARGUMENTS,
    "move_routes": "\n".join(_route(number, route) for number, route in enumerate(ROUTES)),
    "planner_settings": "".join(
        f"\n    SET {setting}" for setting in (*_PLANNER_SETTINGS, "plan_cache_mode = force_generic_plan")
    ),
}
