"""The statements of MySQL and MariaDB, which both read the same.

Whatever locks rows names its index. Left to itself the planner may scan a small table, and then
waits for every row that a caller has yet to commit.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from stoker.stores.rows import ACTIVE, BLOCKED, DELAYED, WAITING, Claim, Move, Release, Row, Want, Write
from stoker.stores.sql.mysql.values import WIDTHS, Batch, batches, id_lists, literal, value_lists
from stoker.stores.sql.tables import ADDED, BINARY, COLUMNS, FIXED, MOVABLE, Route, with_names

TABLES = ("jobs", "parked", "history", "payloads", "records", "places", "receipts", "format")
OUR_COMMENT = "Stoker"

_SMALL_NUMBERS = {"priority": "INTEGER", "attempt": "INTEGER", "status": "TINYINT", "progress": "SMALLINT"}
_HOLDER_WIDTH = 80
_LARGEST_IN_ROW = 1024  # of a payload
_KEPT = (*FIXED, "apart")
_MOVED = tuple(column for column in MOVABLE if column != "worker")  # a move can only keep the worker, or clear it

_PAYLOAD = "IF(apart, coalesce((SELECT arguments FROM {payloads} WHERE job = id), x''), payload) AS payload"
WHOLE_ROW = ", ".join(_PAYLOAD if column == "payload" else column for column in COLUMNS)


def _padding(worker: str = "") -> str:
    return literal(b"\0" * (_HOLDER_WIDTH - len(worker.encode())))


def _declaration(column: str) -> str:
    if column in BINARY:
        return f"    {column} LONGBLOB NOT NULL"
    if column in WIDTHS:
        return f"    {column} VARBINARY({WIDTHS[column]}) NOT NULL DEFAULT ''"
    return f"    {column} {_SMALL_NUMBERS.get(column, 'BIGINT')} NOT NULL DEFAULT 0"


SCHEMA_PARTS = {
    "row_columns": ",\n".join(map(_declaration, _KEPT + _MOVED)),
    "no_holder": _padding(),
    # Statistics that are kept on disk stay at "empty" for seconds after a queue has filled.
    "table_options": f"ENGINE = InnoDB ROW_FORMAT = DYNAMIC STATS_PERSISTENT = 0 COMMENT = '{OUR_COMMENT}'",
}

CURRENT_TIME = "SELECT TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))"
# Tells one server from another, without reading a table that may not be there.
SERVER = "HEX(CONCAT_WS(' ', @@hostname, @@port, @@server_id, @@datadir))"
DURABILITY = "SELECT @@innodb_flush_log_at_trx_commit, @@log_bin, @@sync_binlog, @@max_allowed_packet"
FOREIGN_TABLES = f"""
    SELECT table_name FROM information_schema.tables
    WHERE table_schema = DATABASE() AND table_name IN ? AND table_comment <> '{OUR_COMMENT}'"""

# The server hangs up on a client that stalls in a transaction, so that its locks come free.
_STALL_LIMIT = 5
BEGIN = (f"SET wait_timeout = {_STALL_LIMIT}", "START TRANSACTION")
_AT_EASE = "SET wait_timeout = 28800"
COMMIT = ("COMMIT", _AT_EASE)
ROLLBACK = ("ROLLBACK", _AT_EASE)


def session_settings(lock_wait: int, is_mariadb: bool) -> list[str]:
    # Without these, a long list of ids is matched by reading the whole table.
    planner = "in_predicate_conversion_threshold = 0" if is_mariadb else "range_optimizer_max_mem_size = 0"
    return [
        "SET sql_mode = 'STRICT_ALL_TABLES,PIPES_AS_CONCAT,NO_ENGINE_SUBSTITUTION', autocommit = 1, "
        "completion_type = 'NO_CHAIN', sql_safe_updates = 0, sql_big_selects = 1, max_sort_length = 4096, "
        f"net_write_timeout = 10, innodb_lock_wait_timeout = {lock_wait}, lock_wait_timeout = {lock_wait}, {planner}",
        # At the default level, the gaps that claims lock would deadlock them with inserts.
        "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED",
        "SELECT @@max_allowed_packet",
    ]


# For a repeat this fails with NULL_REFUSED, which also skips the statements sent with it.
# A first try that is still under way holds the receipt's lock until it ends.
TAKE_RECEIPT = """
    INSERT INTO {receipts} (sender, number, made_at) VALUES (?, ?, UNIX_TIMESTAMP())
    ON DUPLICATE KEY UPDATE number = IF(number < ?, ?, NULL), made_at = UNIX_TIMESTAMP()"""
NULL_REFUSED = 1048
KEEP_ANSWER = "UPDATE {receipts} SET answer = ? WHERE sender = ?"
READ_ANSWER = "SELECT answer FROM {receipts} WHERE sender = ?"
OLD_RECEIPTS = "FROM {receipts} WHERE made_at < UNIX_TIMESTAMP() - ? LIMIT 5000"

TAKE_PLACE = "INSERT INTO {places} VALUES ()"
# More than the newest, because transactions do not commit in the order of their places.
NEWS = "SELECT sum(place) FROM (SELECT place FROM {places} ORDER BY place DESC LIMIT 32) AS newest"
OLD_PLACES = "FROM {places} ORDER BY place DESC LIMIT 20000 OFFSET 64"

# For rows looked up from a batch. MySQL must be told which side to lock, and MariaDB skips that comment.
LOCKING = "FOR UPDATE /*!80001 OF t */"

_SMALL_ROW = 4096


def _as_json(column: str) -> str:
    if column in BINARY:
        return f"""'"', TO_BASE64({column}), '"'"""
    return f"JSON_QUOTE(CONVERT({column} USING utf8mb4))" if column in WIDTHS else column


def _packed_row(claim: Claim, now: int) -> str:
    """One JSON value for PyMySQL to read, not nineteen: the row as claimed, or a large one's id and size."""
    known = {"queue": '""', "lane": '""', "worker": '""', "parked_on": '""', "finished_at": 0}
    known |= {"status": ACTIVE, "token": claim.token, "started_at": now}
    computed = {"id": """'"', id, '"'""", "attempt": "attempt + 1"}
    parts = [f"'{known[name]}'" if name in known else computed.get(name) or _as_json(name) for name in COLUMNS]
    whole = ", ',', ".join(parts).replace("', '", "")
    size = " + ".join(f"length({column})" for column in BINARY)
    small = f"IF(apart OR {size} > {_SMALL_ROW}, NULL, CONCAT('[', {whole}, ']'))"  # also NULL if a text is not UTF-8
    return f"""IFNULL({small}, CONCAT('"', id, ' ', length(payload) + apart, '"'))"""


def _columns(items: Sequence[object], names: Sequence[str]) -> dict[str, list[Any]]:
    return {name: list(map(attrgetter(name), items)) for name in names}


def _looked_up(batch: Batch, table: str, *keys: str) -> str:
    match = " AND ".join(f"t.`{key}` = {batch.values[key]}" for key in keys)
    return f"{batch.table} STRAIGHT_JOIN {table} AS t FORCE INDEX (PRIMARY) ON {match}"


class Spot(NamedTuple):
    """A blocked row, as the table of parked rows lists it."""

    id: str
    parked_on: str
    turn: int
    seq: int


def spots_of(rows: Iterable[Row]) -> list[Spot]:
    return [Spot(row.id, row.parked_on, -row.priority, row.seq) for row in rows if row.status == BLOCKED]


class Statements:
    """Writes statements whole, each of which fits a packet."""

    def __init__(self, namespace: str, packet_limit: int, database: str = "") -> None:
        self.packet_limit = packet_limit
        self._namespace = namespace
        self._schema = f"`{database.replace('`', '``')}`." if database else ""
        self._jobs, self._parked = self.named("{jobs}"), self.named("{parked}")
        self._payloads, self._records = self.named("{payloads}"), self.named("{records}")

    def named(self, statement: str) -> str:
        return with_names(statement, self._namespace, self._schema, "`")

    def _by_key(self, table: str, key: str, values: Sequence[object]) -> Iterator[str]:
        return (_looked_up(batch, self.named(table), key) for batch in batches({key: values}, self.packet_limit))

    # Rows.

    def insert(self, rows: Sequence[Row]) -> Iterator[str]:
        yield self.named(TAKE_PLACE)
        columns = _columns(rows, ADDED)
        columns["apart"] = [0] * len(rows)
        if large := {n: row for n, row in enumerate(rows) if len(row.payload) > _LARGEST_IN_ROW}:
            for number, row in large.items():
                columns["payload"][number], columns["apart"][number] = b"", len(row.payload)
            for values in value_lists(([row.id, row.payload] for row in large.values()), self.packet_limit):
                yield f"INSERT INTO {self._payloads} VALUES {values}"
        for batch in batches(columns, self.packet_limit):
            yield (
                f"INSERT INTO {self._jobs} ({', '.join(columns)}, result, seq) "
                f"SELECT {batch.listed(*columns)}, x'', LAST_INSERT_ID() FROM {batch.table}"
            )
        yield from self.park(rows, seq="LAST_INSERT_ID()")

    def move(self, route: Route, moves: Sequence[Move]) -> Iterator[tuple[str, bool]]:
        """Each statement, with whether the rows that it touches are the moves that were not stale."""
        source = self.named(route.source)
        columns = _columns([move.new for move in moves], ("id", *_MOVED) if route.target else ("id",))
        columns["old_token"] = [move.old.token for move in moves]
        for batch in batches(columns, self.packet_limit):
            rows = _looked_up(batch, source, "id")
            is_fresh = f"WHERE t.token = {batch.values['old_token']}"
            if route.target is None:
                yield f"DELETE t FROM {rows} {is_fresh}", True
            elif route.target == route.source:
                changes = ", ".join(f"t.{name} = {batch.values[name]}" for name in _MOVED)
                if route.target == "{jobs}":
                    changes += f", t.holder = IF({batch.values['status']} = {ACTIVE}, t.holder, {_padding()})"
                yield f"UPDATE {rows} SET {changes} {is_fresh}", True
            else:
                kept = ", ".join(f"t.{name}" for name in _KEPT)
                arriving = f"INSERT INTO {self.named(route.target)} ({', '.join(_KEPT + _MOVED)})"
                yield f"{arriving} SELECT {kept}, {batch.listed(*_MOVED)} FROM {rows} {is_fresh} {LOCKING}", True
        if route.target is None:
            yield from ((text, False) for text in self.delete_payloads(columns["id"]))
        elif route.target != route.source:
            for ids in id_lists(columns["id"]):
                yield f"DELETE t FROM {source} AS t FORCE INDEX (PRIMARY) WHERE id IN {ids}", False

    def delete_payloads(self, ids: Sequence[str]) -> Iterator[str]:
        return self.delete("{payloads}", "job", ids)

    def delete(self, table: str, key: str, values: Sequence[object]) -> Iterator[str]:
        return (f"DELETE t FROM {rows}" for rows in self._by_key(table, key, values))

    def select(self, columns: str, table: str, key: str, values: Sequence[object], ending: str = "") -> Iterator[str]:
        return (f"SELECT {self.named(columns)} FROM {rows} {ending}" for rows in self._by_key(table, key, values))

    # Claims.

    def _lane(self, status: int, queue: str, lane: str) -> str:
        return f"FROM {self._jobs} FORCE INDEX (by_place) WHERE status = {status} AND queue = {queue} AND lane = {lane}"

    def _lanes(self, wants: Sequence[Want], status: int) -> Iterator[tuple[Batch, str]]:
        """As batches, since planning a query for each lane takes far longer than running it."""
        columns = {"number": range(len(wants)), **_columns(wants, Want.__struct_fields__)}
        for batch in batches(columns, self.packet_limit) if wants else ():
            yield batch, self._lane(status, batch.values["queue"], batch.values["lane"])

    def outlook(self, wants: Sequence[Want], now: int) -> Iterator[str]:
        """For each lane that is not held back: its number, and when its next delayed row is due."""
        for batch, lane in self._lanes(wants, DELAYED):
            # The index gives the order. Asked for it, a dependent subquery would sort the whole lane.
            yield (
                f"SELECT {batch.values['number']}, (SELECT turn {lane} LIMIT 1) FROM {batch.table} "
                f"WHERE ({self._record_exists(batch.values['unless'], now)}) IS NULL"
            )

    def held_back(self, want: Want, now: int) -> str:
        return self._record_exists(literal(want.unless), now)

    def _record_exists(self, key: str, now: int) -> str:
        return f"SELECT 1 FROM {self._records} WHERE `key` = {key} AND expires_at NOT BETWEEN 1 AND {now}"

    def occupied(self, wants: Sequence[Want]) -> Iterator[str]:
        for batch, lane in self._lanes(wants, WAITING):
            yield f"SELECT {batch.values['number']} FROM {batch.table} WHERE (SELECT 1 {lane} LIMIT 1)"

    def lock_due(self, want: Want, now: int, limit: int) -> str:
        due = f"{self._lane(DELAYED, literal(want.queue), literal(want.lane))} AND turn <= {now}"
        return f"SELECT id {due} ORDER BY turn LIMIT {limit} FOR UPDATE SKIP LOCKED"

    def promote(self, ids: Sequence[str]) -> Iterator[str]:
        return self._update(ids, f"status = {WAITING}")

    def lock_head(self, want: Want, claim: Claim, now: int, limit: int) -> str:
        head = f"{self._lane(WAITING, literal(want.queue), literal(want.lane))} ORDER BY turn, seq, id LIMIT {limit}"
        return f"SELECT {_packed_row(claim, now)} {head} FOR UPDATE SKIP LOCKED"

    def activate(self, ids: Sequence[str], claim: Claim, now: int) -> Iterator[str]:
        holder = f"holder = CONCAT({literal(claim.worker)}, {_padding(claim.worker)}), token = {claim.token}"
        return self._update(ids, f"status = {ACTIVE}, {holder}, started_at = {now}, attempt = attempt + 1")

    def _update(self, ids: Sequence[str], changes: str) -> Iterator[str]:
        return (f"UPDATE {self._jobs} FORCE INDEX (PRIMARY) SET {changes} WHERE id IN {each}" for each in id_lists(ids))

    # Blocked rows.

    def _spots(self, spots: Sequence[Spot]) -> Iterator[Batch]:
        columns = dict(zip(Spot._fields, zip(*spots, strict=True), strict=False))
        return batches(columns, self.packet_limit) if spots else iter(())

    def park(self, rows: Iterable[Row], seq: str = "") -> Iterator[str]:
        """List those that are blocked. One that is listed already belongs to a stale move, which is rolled back."""
        for batch in self._spots(spots_of(rows)):
            values = f"{batch.listed('parked_on', 'turn')}, {seq or batch.values['seq']}, {batch.values['id']}"
            yield f"INSERT IGNORE INTO {self._parked} SELECT {values} FROM {batch.table}"

    def unpark(self, spots: Sequence[Spot]) -> Iterator[str]:
        for batch in self._spots(spots):
            yield f"DELETE t FROM {_looked_up(batch, self._parked, *Spot._fields)}"

    def tags_in_use(self, tags: Sequence[str]) -> Iterator[str]:
        for batch in batches({"parked_on": tags}, self.packet_limit):
            tag = batch.values["parked_on"]
            parked = f"SELECT 1 FROM {self._parked} FORCE INDEX (PRIMARY) WHERE parked_on = {tag} LIMIT 1"
            yield f"SELECT {tag} AS tag FROM {batch.table} WHERE ({parked})"

    def lock_parked(self, releases: Sequence[Release]) -> Iterator[str]:
        """Each row found is a token and a spot."""
        # MariaDB has no LATERAL, and ranking with a window would read every row behind a tag.
        for start in range(0, len(releases), 100):
            yield " UNION ALL ".join(
                f"(SELECT {each.token} AS token, {', '.join(Spot._fields)} FROM {self._parked} FORCE INDEX (PRIMARY) "
                f"WHERE parked_on = {literal(each.parked_on)} ORDER BY turn, seq, id LIMIT {each.count} FOR UPDATE)"
                for each in releases[start : start + 100]
            )

    def release(self, spots: Sequence[Spot], tokens: Sequence[int], now: int) -> Iterator[str]:
        yield from self.unpark(spots)
        for batch in batches({"id": [spot.id for spot in spots], "token": tokens}, self.packet_limit):
            yield (
                f"UPDATE {_looked_up(batch, self._jobs, 'id')} SET t.token = {batch.values['token']}, "
                f"t.parked_on = '', t.status = IF(t.run_at > {now}, {DELAYED}, {WAITING})"
            )

    # Records.

    def lock_records(self, keys: Sequence[str]) -> Iterator[str]:
        """A key that does not exist yet is locked by inserting it already expired."""
        return self._upsert([Write(key, b"", 1) for key in keys], "expires_at = expires_at")

    def put_records(self, writes: Sequence[Write]) -> Iterator[str]:
        return self._upsert(writes, "value = {value}, expires_at = {expires_at}")

    def create_records(self, records: Mapping[str, bytes]) -> Iterator[str]:
        """Those that have no row. It reads nothing."""
        for batch in batches({"key": list(records), "value": list(records.values())}, self.packet_limit):
            yield f"INSERT IGNORE INTO {self._records} SELECT {batch.listed('key', 'value')}, 0 FROM {batch.table}"

    def _upsert(self, writes: Sequence[Write], changes: str) -> Iterator[str]:
        columns = Write.__struct_fields__
        for batch in batches(_columns(writes, columns), self.packet_limit):
            yield (
                f"INSERT INTO {self._records} (`key`, value, expires_at) SELECT {batch.listed(*columns)} "
                f"FROM {batch.table} ON DUPLICATE KEY UPDATE {changes.format_map(batch.values)}"
            )
