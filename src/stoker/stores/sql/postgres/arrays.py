"""Batches as the arrays that our statements take, one per column.

A column whose values are all the same is sent as that one value. `statements.unnested` spreads it again.
"""

import struct
from collections import Counter
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Any

import msgspec
import psycopg
from msgspec.structs import astuple

from stoker.stores.rows import Move, Row, Step
from stoker.stores.sql import tables

Columns = list[list[Any]]

_added_values = attrgetter(*tables.ADDED)
_counted_by = attrgetter("queue", "lane", "status")
_BYTEA = psycopg.postgres.types["bytea"].oid
_pack_header = struct.Struct(">5i").pack
_pack_length = struct.Struct(">i").pack
_as_json = msgspec.json.Encoder().encode


def _shortened(column: Sequence[Any]) -> list[Any]:
    return [column[0]] if column and column.count(column[0]) == len(column) else list(column)


def _columns(rows: Iterable[Sequence[Any]], width: int) -> Columns:
    """The first column stays whole, and so gives the number of rows."""
    first, *others = list(zip(*rows, strict=True)) or [()] * width
    return [list(first), *map(_shortened, others)]


def _fields(rows: Iterable[Row], names: Sequence[str]) -> Columns:
    columns = dict(zip(tables.COLUMNS, zip(*map(astuple, rows), strict=True), strict=False))
    return [(list if name == "id" else _shortened)(columns.get(name, ())) for name in names]


def of_add(row: Row) -> tuple[Any, ...]:
    """For the statements that take one row, and no arrays."""
    values: tuple[Any, ...] = _added_values(row)
    return values


def of_adds(rows: Sequence[Row]) -> Columns:
    """The rows, and then how many there are of each queue, lane and status."""
    counts = [(*group, count) for group, count in Counter(map(_counted_by, rows)).items()]
    return [*_fields(rows, tables.ADDED), *([each[place] for each in counts] for place in range(4))]


def of_moves(moves: Sequence[Move]) -> Columns:
    # Sorted, so that two batches that share rows lock them in the same order.
    moves = sorted(moves, key=attrgetter("old.id"))
    return [
        [move.old.id for move in moves],
        _shortened([move.old.token for move in moves]),
        *_fields([move.new for move in moves], tables.MOVABLE),
        list(map(tables.route_number, moves)),
    ]


def of_steps(steps: Sequence[Step]) -> Columns:
    """The parameters of the function `change`, from `locks` on. Each part names its step, counting from 1."""
    numbered = list(enumerate(steps, 1))
    expects = [(key, value is not None, value or b"", n) for n, step in numbered for key, value in step.expect.items()]
    writes = {
        w.key: (w.key, w.value is not None, w.value or b"", w.expires_at, n) for n, s in numbered for w in s.writes
    }
    releases = [(each.parked_on, each.count, each.token, n) for n, step in numbered for each in step.releases]
    step_of_move = {move.old.id: n for n, step in numbered for move in step.moves}
    moves = of_moves([*step.moves for step in steps])
    return [
        sorted({*writes, *[*step.expect for step in steps]}),
        *_columns(expects, 4),
        *_columns(writes.values(), 5),
        *_columns(releases, 4),
        *moves,
        [step_of_move[job_id] for job_id in moves[0]],
        *_fields([*step.adds for step in steps], tables.ADDED),
        [n for n, step in numbered for _ in step.adds],
    ]


def spell_all(params: Sequence[Any]) -> tuple[list[bytes | None], list[int]]:
    """Parameters as libpq takes them, and 1 for each that is binary.

    psycopg would adapt a list value by value in Python, which costs more than the insert.
    """
    values, formats = [], [1] * len(params)
    for place, param in enumerate(params):
        kind = type(param)
        if kind is str:
            param = param.encode()  # as binary, where a NUL cannot end it early
        elif kind is list and param and type(param[0]) is bytes:
            param = _binary_array(param)
        elif kind is not bytes and param is not None:
            param, formats[place] = _literal(param) if kind is list else str(param).encode(), 0
        values.append(param)
    return values, formats


def _literal(values: list[Any]) -> bytes:
    # JSON and array literals escape text alike, given that it holds no control character.
    return b"{%b}" % _as_json(values)[1:-1]


def _binary_array(blobs: list[bytes]) -> bytes:
    parts = [_pack_header(1, 0, _BYTEA, len(blobs), 1), *blobs, *blobs]
    parts[1::2], parts[2::2] = map(_pack_length, map(len, blobs)), blobs
    return b"".join(parts)
