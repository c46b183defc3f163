"""The columns of a row, and which table a row lives in."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from stoker.stores.rows import COMPLETED, DELAYED, WAITING, Move, Row

COLUMNS = Row.__struct_fields__
FIXED = ("id", "queue", "name", "payload", "priority", "options", "seq")
MOVABLE = tuple(column for column in COLUMNS if column not in FIXED)
ADDED = ("id", "queue", "name", "payload", "priority", "options", "run_at", "status", "lane", "parked_on", "notes")
BINARY = ("payload", "options", "result", "notes")

_NAME = re.compile(r"\{(\w+)\}")


class Route(NamedTuple):
    """The tables that a move leads from and to. A drop leads nowhere."""

    source: str
    target: str | None


ROUTES = [Route(source, target) for source in ("{jobs}", "{history}") for target in ("{jobs}", "{history}", None)]


def route_number(move: Move) -> int:
    """The move's index in ROUTES."""
    return 3 * (move.old.status >= COMPLETED) + (2 if move.drop else move.new.status >= COMPLETED)


def table_of(status: int) -> str:
    return "{history}" if status >= COMPLETED else "{jobs}"


@lru_cache(maxsize=512)
def with_names(statement: str, namespace: str, schema: str = "", quote: str = '"') -> str:
    return _NAME.sub(lambda found: f"{schema}{quote}{namespace}_{found[1]}{quote}", statement)


def load_rows(found: Iterable[Sequence[Any]], now: int) -> list[Row]:
    rows = [Row(*values) for values in found]
    for row in rows:
        if row.status == DELAYED and row.run_at <= now:
            row.status = WAITING
    return rows
