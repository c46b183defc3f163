"""filter[...], sort and page[...]. One table per operation both reads them and documents them."""

import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial
from typing import Any, NamedTuple

from starlette.requests import Request

from stoker import checks
from stoker.codec import MAX_DEPTH
from stoker.errors import ConfigError, InvalidArguments
from stoker.search import json_or_text, put_at

_MOST_PER_PAGE = 1000
_MOST_VALUES = 500
_MICROSECOND = timedelta(microseconds=1)
_WITHIN = re.compile(rf"(filter\[\w+\])((?:\[[^\[\]]+\]){{1,{MAX_DEPTH}}})")  # filter[arguments][order][id]


class Parameter(NamedTuple):
    keyword: str  # of the call that it goes to
    read: Callable[[str, str], Any]  # of its name and its text. One that may be repeated gives a list.
    schema: Mapping[str, Any]
    description: str


class Parameters:
    def __init__(self, table: Mapping[str, Parameter]) -> None:
        self._table = table
        listed = [
            {"name": name, "in": "query", "schema": entry.schema, "description": entry.description}
            for name, entry in table.items()
        ]
        self.documented = {"parameters": listed}

    def read(self, request: Request) -> dict[str, Any]:
        pairs = request.query_params.multi_items()
        if len(pairs) > _MOST_VALUES:
            raise InvalidArguments(f"A request takes up to {_MOST_VALUES} parameters.")
        keywords: dict[str, Any] = {}
        for name, text in pairs:
            if (path := _WITHIN.fullmatch(name)) and (entry := self._table.get(path[1])) and entry.read is _object:
                _put(name, keywords, [entry.keyword, *path[2][1:-1].split("][")], json_or_text(text))
                continue
            entry = self._table[checks.one_of("a parameter here", name, self._table)]
            value = entry.read(name, text)
            if entry.schema["type"] == "array":
                keywords.setdefault(entry.keyword, []).extend(value)
            else:
                _put(name, keywords, [entry.keyword], value)
        return keywords


def _put(name: str, keywords: dict[str, Any], path: list[str], value: Any) -> None:
    if not put_at(keywords, path, value):
        raise InvalidArguments(f"{name!r:.200} is given twice, or beside another that says the same.")


def instant(name: str, text: object) -> datetime:
    with suppress(ValueError):
        if isinstance(text, str):
            # A "+" that was not escaped arrives as a space.
            moment = datetime.fromisoformat(re.sub(r"(:\d\d(?:\.\d+)?) (?=\d\d:?\d\d$)", r"\1+", text).upper())
            if moment.tzinfo is not None:
                return moment
    raise ConfigError(f"{name} should be a time with its zone, such as 2030-01-31T09:00:00Z, got {checks.shown(text)}.")


def _bound(shift: timedelta, name: str, text: str) -> datetime:
    moment = instant(name, text)
    with suppress(OverflowError):
        return moment + shift
    return moment


def time_range(field: str, after: str, before: str) -> dict[str, Parameter]:
    """The four comparisons of a field, as the two keywords of a call that leaves both bounds out."""
    comparisons = {
        "gt": (after, 0, "Later than this."),
        "gte": (after, -1, "At this time or later."),
        "lt": (before, 0, "Earlier than this."),
        "lte": (before, 1, "At this time or earlier."),
    }
    schema = {"type": "string", "format": "date-time"}
    return {
        f"filter[{field}][{operator}]": Parameter(keyword, partial(_bound, shift * _MICROSECOND), schema, description)
        for operator, (keyword, shift, description) in comparisons.items()
    }


def choice(keyword: str, known: Collection[str], description: str) -> Parameter:
    def read(name: str, text: str) -> str:
        return checks.one_of(f"a value for {name}", text, known)

    return Parameter(keyword, read, {"type": "string", "enum": list(known)}, description)


def choices(keyword: str, known: Collection[str], description: str) -> Parameter:
    one = choice(keyword, known, description)

    def read(name: str, text: str) -> list[str]:
        return [one.read(name, part.strip()) for part in text.split(",")]

    schema = {"type": "array", "items": one.schema}
    return Parameter(keyword, read, schema, f"{description} Repeat it, or use commas, for several.")


def names(keyword: str, description: str) -> Parameter:
    # Not split at commas, which a name may hold.
    schema = {"type": "array", "items": {"type": "string", "minLength": 1, "maxLength": 200}}
    return Parameter(
        keyword, lambda name, text: [checks.name(name, text)], schema, f"{description} Repeat it for several."
    )


def flag(keyword: str, description: str) -> Parameter:
    one = choice(keyword, ("true", "false"), description)
    return Parameter(
        keyword, lambda name, text: one.read(name, text.lower()) == "true", {"type": "boolean"}, description
    )


def _object(name: str, text: str) -> dict[str, Any]:
    if not isinstance(value := json_or_text(text), dict) or not value:
        raise InvalidArguments(f'{name} should be a JSON object such as {{"order_id": 7}}, got {checks.shown(text)}.')
    return value


def _size(name: str, text: str) -> int:
    return checks.whole(name, int(text) if re.fullmatch("[0-9]{1,9}", text) else text, most=_MOST_PER_PAGE)


_SIZES = {"type": "integer", "minimum": 1, "maximum": _MOST_PER_PAGE, "default": 50}
PAGE_SIZE = {"page[size]": Parameter("limit", _size, _SIZES, "The most that one page holds.")}


def paging(sorts: Collection[str], default: str) -> dict[str, Parameter]:
    orders = [f"{sign}{field}" for field in sorts for sign in ("", "-")]
    return {
        "sort": choice("sort", orders, f"A field, after a - for descending. Default: {default}."),
        **PAGE_SIZE,
        "page[cursor]": Parameter("cursor", lambda name, text: text, {"type": "string"}, "A page's next_cursor."),
    }


def containing(field: str) -> dict[str, Parameter]:
    description = f"A JSON object that the {field} must contain. filter[{field}][order_id]=7 says the same."
    schema = {"type": "string", "examples": ['{"order_id": 7}']}
    return {f"filter[{field}]": Parameter(field, _object, schema, description)}
