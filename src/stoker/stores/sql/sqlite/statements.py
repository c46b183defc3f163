"""SQLite's own statements.

A batch is first staged in a temporary table, which takes no lock on the file. The write itself is
then a few statements that run without Python, and so without waiting for the GIL.
"""

from typing import NamedTuple

from stoker.stores.rows import ACTIVE, BLOCKED, COMPLETED, DELAYED, WAITING
from stoker.stores.sql.tables import ADDED, BINARY, COLUMNS, FIXED, MOVABLE, Route

# `seq` is the rowid, so every index ends with it. The large values come last, where a scan stops short of them.
_JOB_COLUMNS = """seq INTEGER PRIMARY KEY,
    id TEXT NOT NULL,
    queue TEXT NOT NULL,
    lane TEXT NOT NULL,
    name TEXT NOT NULL,
    status INTEGER NOT NULL,
    priority INTEGER NOT NULL,
    token INTEGER NOT NULL DEFAULT 0,
    attempt INTEGER NOT NULL DEFAULT 0,
    progress INTEGER NOT NULL DEFAULT 0,
    run_at INTEGER NOT NULL,
    started_at INTEGER NOT NULL DEFAULT 0,
    finished_at INTEGER NOT NULL DEFAULT 0,
    worker TEXT NOT NULL DEFAULT '',
    parked_on TEXT NOT NULL,
    options BLOB NOT NULL,
    notes BLOB NOT NULL,
    payload BLOB,
    result BLOB NOT NULL DEFAULT x''"""


# Any column can hold any type, and a row that was edited by hand must not fail the read of its batch.
_CASTS = dict.fromkeys(BINARY, "BLOB") | {"name": "TEXT", "attempt": "INTEGER", "progress": "INTEGER"}
_INDEXED_CASTS = dict.fromkeys(("priority", "run_at"), "INTEGER")  # only where nothing is sorted by the result


def _readable(columns: tuple[str, ...], casts: dict[str, str]) -> str:
    values = {"payload": "coalesce(payload, (SELECT bytes FROM {payloads} WHERE job = seq), x'')"}
    return ", ".join(
        f"CAST({values.get(name, name)} AS {casts[name]}) AS {name}" if name in casts else name for name in columns
    )


READABLE_COLUMNS = _readable(COLUMNS, _CASTS)
CURRENT_TIME = "SELECT CAST((julianday('now') - 2440587.5) * 86400000000 AS INTEGER)"

_ADDED = ", ".join(ADDED)
_ADDED_MARKS = ", ".join("?" * len(ADDED))
_MOVABLE = ", ".join(MOVABLE)

LARGEST_INLINE = 1024  # of the payloads
_INLINE = f"iif(length(new.payload) > {LARGEST_INLINE}, NULL, new.payload)"
SCHEMA_PARTS = {
    "columns": _JOB_COLUMNS,
    "added": _ADDED,
    "arriving": ", ".join(_INLINE if name == "payload" else f"new.{name}" for name in ADDED),
    "largest_inline": LARGEST_INLINE,
}

STAGING_TABLES = (
    f"CREATE TEMP TABLE added ({_ADDED})",
    f"CREATE TEMP TABLE moved (route, seq, id, old_token, {_MOVABLE})",
)
STAGE_ROW = f"INSERT INTO temp.added VALUES ({_ADDED_MARKS})"
STAGE_MOVE = f"INSERT INTO temp.moved VALUES (?, ?, ?, ?, {', '.join('?' * len(MOVABLE))})"

# A finished row keeps its number, to take its place again on a retry. AUTOINCREMENT would cost
# every commit one more page.
_LAST_SEQ = "max(coalesce((SELECT max(seq) FROM {jobs}), 0), coalesce((SELECT max(seq) FROM {history}), 0))"


class Inserts(NamedTuple):
    row: str
    staged: str


INSERT_SMALL, INSERT_ANY = (
    Inserts(
        f"INSERT INTO {target} (seq, {_ADDED}) VALUES ({_LAST_SEQ} + 1, {_ADDED_MARKS})",
        f"INSERT INTO {target} (seq, {_ADDED}) SELECT {_LAST_SEQ} + rowid, {_ADDED} FROM temp.added",
    )
    for target in ("{jobs}", "{arrivals}")
)

# Small rows that differ in id and payload alone need no staging. Their payloads come as one value, and a JSON object
# gives each id the start and the length of its own, as one number. Rows after the first are numbered on by SQLite.
SHARED = tuple(column for column in ADDED if column not in ("id", "payload"))
INSERT_ALIKE = f"""
    INSERT INTO {{jobs}} (seq, id, payload, {", ".join(SHARED)})
    SELECT iif(key = ?, {_LAST_SEQ} + 1, NULL), key, coalesce(substr(?, value >> 32, value & 0xffffffff), x''),
        {", ".join("?" * len(SHARED))}
    FROM json_each(?)"""


def drop_stale(number: int, route: Route) -> str:
    return f"""
        DELETE FROM temp.moved WHERE route = {number} AND NOT EXISTS (
            SELECT 1 FROM {route.source} AS job
            WHERE job.seq = moved.seq AND job.token = moved.old_token AND job.id = moved.id
        ) RETURNING id"""


def apply_moves(number: int, route: Route) -> list[str]:
    if route.source == route.target:
        changes = ", ".join(f"{name} = moved.{name}" for name in MOVABLE)
        return [
            f"UPDATE {route.source} AS job SET {changes} FROM temp.moved "
            f"WHERE route = {number} AND job.seq = +moved.seq"
        ]
    leave = f"DELETE FROM {route.source} WHERE seq IN (SELECT seq FROM temp.moved WHERE route = {number})"
    if route.target is None:
        return [leave]
    values = ", ".join([f"job.{name}" for name in FIXED] + [f"moved.{name}" for name in MOVABLE])
    arrive = (
        f"INSERT INTO {route.target} ({', '.join(FIXED)}, {_MOVABLE}) SELECT {values} "
        f"FROM temp.moved CROSS JOIN {route.source} AS job ON job.seq = moved.seq WHERE route = {number}"
    )
    return [arrive, leave]


# One statement looks at every wanted lane, so that empty ones cost no call from Python.
SURVEY_LANES = f"""
    WITH wanted AS MATERIALIZED (
        SELECT json_extract(value, '$.queue') AS queue, json_extract(value, '$.lane') AS lane FROM json_each(?1)
        WHERE NOT EXISTS (
            SELECT 1 FROM {{records}}
            WHERE key = json_extract(json_each.value, '$.unless') AND (expires_at = 0 OR expires_at > ?2)
        )
    ), surveyed AS MATERIALIZED (
        SELECT queue, lane, EXISTS (
            SELECT 1 FROM {{jobs}} WHERE status = {WAITING} AND queue = wanted.queue AND lane = wanted.lane
        ) AS has_waiting, (
            SELECT min(run_at) FROM {{jobs}} INDEXED BY {{jobs_by_due_time}}
            WHERE status = {DELAYED} AND queue = wanted.queue AND lane = wanted.lane
        ) AS due FROM wanted
    )
    SELECT * FROM surveyed WHERE has_waiting OR due IS NOT NULL"""

PROMOTE = f"""
    UPDATE {{jobs}} SET status = {WAITING} WHERE seq IN (
        SELECT seq FROM {{jobs}} INDEXED BY {{jobs_by_due_time}}
        WHERE status = {DELAYED} AND queue = ? AND lane = ? AND run_at <= ? ORDER BY run_at LIMIT 5000
    )"""

_UNCLAIMED = ("id", "name", "payload", "priority", "options", "run_at", "attempt", "progress", "result", "notes", "seq")
SELECT_WAITING = f"""
    SELECT {_readable(_UNCLAIMED, _CASTS | _INDEXED_CASTS)} FROM {{jobs}} AS job INDEXED BY {{jobs_by_place}}
    WHERE status = {WAITING} AND queue = ? AND lane = ? ORDER BY job.priority DESC, seq LIMIT ? OFFSET ?"""

MARK_CLAIMED = f"""
    UPDATE {{jobs}} SET status = {ACTIVE}, worker = ?, token = ?, started_at = ?, attempt = attempt + 1
    WHERE seq IN (SELECT value FROM json_each(?))"""

_COMPLETED = dict(zip(COLUMNS, COLUMNS, strict=True)) | {
    "status": str(COMPLETED), "attempt": "attempt + 1", "token": "?2", "started_at": "?3", "finished_at": "?3"
}  # fmt: skip
COPY_COMPLETED = f"""
    INSERT INTO {{history}} ({", ".join(_COMPLETED)})
    SELECT {", ".join(_COMPLETED.values())} FROM {{jobs}} WHERE seq IN (SELECT value FROM json_each(?1))"""
DROP = "DELETE FROM {jobs} WHERE seq IN (SELECT value FROM json_each(?))"

RELEASE = f"""
    UPDATE {{jobs}} SET status = CASE WHEN run_at > ? THEN {DELAYED} ELSE {WAITING} END, parked_on = '', token = ?
    WHERE seq IN (
        SELECT seq FROM {{jobs}} INDEXED BY {{jobs_by_tag}}
        WHERE status = {BLOCKED} AND parked_on = ? ORDER BY priority DESC, seq LIMIT ?
    )"""

# Also takes the write lock, so that what is read next cannot change.
CLEAR_EXPIRED = "DELETE FROM {records} WHERE key IN (SELECT value FROM json_each(?)) AND expires_at BETWEEN 1 AND ?"
READ_RECORDS = "SELECT key, value FROM {records} WHERE key IN (SELECT value FROM json_each(?))"
READ_RECORD = "SELECT key, value FROM {records} WHERE key = ? AND (expires_at = 0 OR expires_at > ?)"
PUT_RECORD = """
    INSERT INTO {records} VALUES (?, ?, ?)
    ON CONFLICT (key) DO UPDATE SET value = excluded.value, expires_at = excluded.expires_at"""
COUNT_OUR_TABLES = """
    SELECT count(*), sum(name = ?1 || '_format') FROM main.sqlite_master
    WHERE lower(name) IN (?1 || '_jobs', ?1 || '_history', ?1 || '_payloads', ?1 || '_records', ?1 || '_format')"""
READ_FORMAT = "SELECT CAST(coalesce(max(stoker_format), 0) AS INTEGER) FROM {format}"
