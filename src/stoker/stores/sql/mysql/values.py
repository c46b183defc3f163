"""Values as SQL text, since PyMySQL has no parameters of the server's own.

Nothing is escaped. Text made of plain characters goes as it is, and all else as hex or base64, so a
statement means the same under any `sql_mode` and character set that a caller's connection may have.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from stoker.errors import ConfigError

# The most bytes in each text column. A server that is not in strict mode would cut the rest off.
WIDTHS = {"id": 26, "queue": 1000, "name": 1000, "lane": 1000, "worker": 1000, "parked_on": 3000, "key": 3000}

_is_plain = re.compile(r"[A-Za-z0-9_:./ -]*").fullmatch
_SHORT = 64
_BATCH_BYTES = 1 << 20
_WORDING = 8192  # room in a packet for the statement around a batch


def literal(value: object) -> str:
    if isinstance(value, int):
        return str(int(value))
    if isinstance(value, str):
        return f"_binary'{value}'" if value and _is_plain(value) else f"x'{value.encode().hex()}'"
    if isinstance(value, bytes):
        return f"x'{value.hex()}'"
    if isinstance(value, list):
        return f"({','.join(map(literal, value)) or 'NULL'})"
    raise TypeError(f"{type(value).__name__} has no form in SQL")


def id_lists(ids: Sequence[str]) -> Iterator[str]:
    """Lists for IN. A statement on one table writes as it reads, where a join would go over its rows twice."""
    for start in range(0, len(ids), 1000):
        some = list(ids[start : start + 1000])
        yield "('" + "','".join(some) + "')" if _is_plain("".join(some)) else literal(some)


def value_lists(rows: Iterable[list[Any]], packet_limit: int) -> Iterator[str]:
    """Lists for VALUES. The server reads long values twice as fast from these as from a batch."""
    room = packet_limit - _WORDING
    held: list[str] = []
    size = 0
    for text in map(literal, rows):
        if len(text) > room:
            raise too_large(len(text) + _WORDING, packet_limit)
        if held and size + len(text) > min(_BATCH_BYTES, room):
            yield ",".join(held)
            held, size = [], 0
        held.append(text)
        size += len(text) + 1
    if held:
        yield ",".join(held)


def too_large(size: int, packet_limit: int) -> ConfigError:
    return ConfigError(
        f"This takes {size:,} bytes to send, and the server's max_allowed_packet is {packet_limit:,}. "
        "Raise that setting, or store less."
    )


class Batch(NamedTuple):
    """Rows for a statement to select from. They cross as one JSON text, which costs Python nothing per value."""

    table: str  # for FROM
    values: Mapping[str, str]  # each column's expression

    def listed(self, *columns: str) -> str:
        return ", ".join([self.values[column] for column in columns])


def batches(columns: Mapping[str, Sequence[Any]], packet_limit: int) -> Iterator[Batch]:
    """These columns, in as many batches as the limit calls for. A value that all rows share is sent once."""
    expressions: dict[str, str] = {}
    declared: list[str] = []
    sent: list[Sequence[Any]] = []
    for name, values in columns.items():
        first = values[0]
        is_short = isinstance(first, int) or len(first) <= _SHORT
        if sent and is_short and first == values[-1] and values.count(first) == len(values):
            expressions[name] = literal(first)
            continue
        kind, expression, values = _packed(name, values)
        declared.append(f"c{len(sent)} {kind} PATH '$[{len(sent)}]'")
        expressions[name] = expression.format(f"sent.c{len(sent)}")
        sent.append(values)
    shape = ", ".join(declared)
    for text in _in_parts(list(zip(*sent, strict=True)), packet_limit):
        yield Batch(f"JSON_TABLE(_utf8mb4'{text}', '$[*]' COLUMNS ({shape})) AS sent", expressions)


def _packed(name: str, values: Sequence[Any]) -> tuple[str, str, Sequence[Any]]:
    """A column's type in JSON_TABLE, the expression that reads it, and what is sent."""
    if isinstance(values[0], int):
        return "BIGINT", "{}", values
    is_plain = isinstance(values[0], str) and _is_plain("".join(values))
    if isinstance(values[0], str) and not is_plain:
        values = [value.encode() for value in values]
    longest = max(map(len, values))
    if longest > WIDTHS.get(name, longest):
        raise ConfigError(f"MySQL holds a {name} of up to {WIDTHS[name]:,} bytes, and this one has {longest:,}.")
    width = longest + 1 if is_plain else longest * 4 // 3 + 4
    kind = f"VARCHAR({width})" if width <= 4096 else "LONGTEXT"
    return f"{kind} CHARACTER SET latin1", "CAST({} AS BINARY)" if is_plain else "FROM_BASE64({})", values


def _in_parts(rows: Sequence[object], packet_limit: int) -> Iterator[str]:
    text = msgspec.json.encode(rows)
    size, room = len(text), packet_limit - _WORDING
    if size <= min(_BATCH_BYTES, room) or (len(rows) == 1 and size <= room):
        yield text.decode()
        return
    if len(rows) == 1:
        raise too_large(size + _WORDING, packet_limit)
    del text
    step = max(len(rows) * min(_BATCH_BYTES, room) // size * 3 // 4, 1)
    for start in range(0, len(rows), step):
        yield from _in_parts(rows[start : start + step], packet_limit)
