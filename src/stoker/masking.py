"""Keeping secrets out of what people read: logs, traces, health reports and pages."""

import functools
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import quote, quote_plus
lazy import base64
lazy import json

import msgspec

from stoker.stores.urls import hide_password

MASK = "***"

_SECRET_NAME = re.compile(
    r"passw(or)?d|pass.?phrase|(?<![a-z])pwd(?![a-z])|secret(?!ar)|token(?!i[sz])|credential|authorization|cookie"
    r"|(api|access|private|signing|encryption).?key",
    re.IGNORECASE,
)
_URL = re.compile(r"(?<=\w)://(?:(?!://)\S)+")
_HOST_AND_PORT = re.compile(r"://[^/@:]+:\d{1,5}(?=/)")
_IN_QUERY = re.compile(
    rf"""(?<=[?&#])(?=[\w.%\[\]-]*?(?:{_SECRET_NAME.pattern}))(?P<name>[\w.%\[\]-]+)=(?P<value>[^&#\s"'<>]+)""",
    re.IGNORECASE,
)
_SHORT = 6  # a shorter secret may well be a part of some other word


def is_secret(name: object, value: object = "") -> bool:
    """Whether a value of this name is kept from view. A number of `tokens` is only a count."""
    if not isinstance(name, str) or value is None or isinstance(value, bool):
        return False
    return bool(_SECRET_NAME.search(name.lower().replace("tokens", "") if isinstance(value, int) else name))


def masked(value: Any) -> Any:
    """A copy of plain JSON, without the values of secret names at any depth, or the secrets in URLs."""
    if isinstance(value, Mapping):
        return {name: MASK if is_secret(name, item) else masked(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [masked(item) for item in value]
    return scrubbed(value) if isinstance(value, str) else value


def scrubbed(text: str, raw_arguments: bytes = b"") -> str:
    """Text without the secrets in URLs, or the values of a job's secret arguments."""
    for secret in _secrets_in(raw_arguments) if raw_arguments else ():
        if secret in text:
            is_short = len(secret) < _SHORT
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", MASK, text) if is_short else text.replace(secret, MASK)
    if "://" in text:
        text = _URL.sub(_without_password, text)
    # HTTP clients also report a path and its query, with no scheme.
    return _IN_QUERY.sub(_without_value, text) if "=" in text and ("?" in text or "://" in text) else text


def _without_password(url: re.Match[str]) -> str:
    """A port is no password, even if an "@" comes later."""
    start = host.end() if (host := _HOST_AND_PORT.match(url[0])) else 0
    return url[0][:start] + hide_password(url[0][start:])


def _without_value(pair: re.Match[str]) -> str:
    return f"{pair['name']}={MASK}" if is_secret(pair["name"], 0 if pair["value"].isdigit() else "") else pair[0]


@functools.lru_cache(16)  # a job may log many lines
def _secrets_in(raw_arguments: bytes) -> list[str]:
    """Each secret in the forms that programs print, the longest first."""
    try:
        unseen: list[tuple[Any, bool]] = [(msgspec.json.decode(raw_arguments), False)]
    except ValueError, RecursionError, msgspec.MsgspecError:
        return []
    forms: set[str] = set()
    while unseen:
        value, is_hidden = unseen.pop()
        if isinstance(value, dict):
            unseen += [(item, is_hidden or is_secret(name, item)) for name, item in value.items()]
        elif isinstance(value, list):
            unseen += [(item, is_hidden) for item in value]
        elif is_hidden and value is not None and not isinstance(value, bool) and (text := str(value)).strip():
            forms |= {text, repr(text)[1:-1], json.dumps(text)[1:-1], quote(text, safe=""), quote_plus(text)}
            forms.add(repr(text.encode())[2:-1])
            if isinstance(value, str):
                with suppress(ValueError):  # bytes are stored as base64
                    forms.add(repr(base64.b64decode(value, validate=True))[2:-1])
    return sorted(filter(str.strip, forms), key=len, reverse=True)
