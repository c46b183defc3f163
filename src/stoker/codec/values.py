"""One value under one annotation."""

from __future__ import annotations

import marshal
import math
from contextlib import suppress
from datetime import datetime, time
from decimal import Decimal
from enum import Enum
from typing import Any

import msgspec

from stoker.checks import shown
from stoker.codec.annotations import decode_other, describe, encode_other, has_untyped_parts
from stoker.errors import ConfigError, InvalidArguments, TooLarge

MAX_DEPTH = 100

encode_json = msgspec.json.Encoder(enc_hook=encode_other).encode

_AS_SQUARE_BRACKETS = bytes.maketrans(b"{}", b"[]")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_PLAIN = "plain JSON (None, bool, int, float, str, list, or dict with str keys)"


def is_deeper(raw: bytes, limit: int) -> bool:
    if raw.count(b"[") + raw.count(b"{") <= limit:
        return False
    unescaped = raw.replace(b"\\\\", b"").replace(b'\\"', b"")
    brackets = b"".join(unescaped.translate(_AS_SQUARE_BRACKETS, _NOT_STRUCTURE).split(b'"')[::2])
    # Each pass takes away the innermost level.
    while brackets and limit:
        brackets, limit = brackets.replace(b"[]", b""), limit - 1
    return bool(brackets)


def check_size(what: str, raw: bytes, limit: int) -> None:
    if len(raw) > limit:
        raise TooLarge(
            f"{what} would take {len(raw):,} bytes, and the limit is {limit:,} (max_payload). "
            "Keep large data elsewhere, and pass a reference to it."
        )


def as_json_value(what: str, value: object) -> Any:
    """What a value looks like once stored."""
    try:
        return msgspec.json.decode(encode_json(value))
    except (TypeError, ValueError, RecursionError, msgspec.MsgspecError) as error:
        raise InvalidArguments(f"{what} has no JSON form: {error}.") from None


def _fields(value: Any) -> dict[str, Any] | None:
    names = getattr(value, "__struct_fields__", None) or getattr(value, "__dataclass_fields__", None)
    if names is not None:
        return {name: getattr(value, name, None) for name in names}
    if hasattr(value, "__pydantic_private__"):
        return {**dict(value), **(value.__pydantic_private__ or {})}
    return None if isinstance(value, Enum) else getattr(value, "__dict__", None)


def _first_change(sent: Any, arrived: Any, strict: bool) -> tuple[Any, Any] | None:
    """The first part that would not arrive as it was sent. With `strict`, its class counts too."""
    if type(sent) is not type(arrived):
        is_widened = type(sent) is int and isinstance(arrived, float | Decimal)
        return None if (is_widened or not strict) and sent == arrived else (sent, arrived)
    if isinstance(sent, datetime | time):
        # Python calls a time in the repeated hour of one zone unequal to any time of another.
        is_same = sent.replace(tzinfo=None) == arrived.replace(tzinfo=None)
        return None if is_same and sent.utcoffset() == arrived.utcoffset() else (sent, arrived)
    if isinstance(sent, dict | list | tuple):
        if len(sent) != len(arrived):
            return sent, arrived
        if isinstance(sent, dict):
            pairs = [(key, key if key in arrived else other) for key, other in zip(sent, arrived, strict=True)]
            pairs += [(sent[key], arrived[key]) for key in sent if key in arrived]
        else:
            pairs = list(zip(sent, arrived, strict=True))
        return next(filter(None, (_first_change(*pair, strict) for pair in pairs)), None)
    if (fields := _fields(sent)) is not None and (strict or sent != arrived):
        return _first_change(fields, _fields(arrived), strict)
    return None if sent == arrived else (sent, arrived)


def _has_nan(value: Any, depth: int = MAX_DEPTH) -> bool:
    if isinstance(value, float):
        return not math.isfinite(value)
    if not isinstance(value, dict | list | tuple | set | frozenset):
        value = _fields(value) if hasattr(value, "__annotations__") else None
    parts = value.values() if isinstance(value, dict) else value or ()
    return depth > 0 and any(_has_nan(part, depth - 1) for part in parts)


def is_made_of_builtins(value: Any) -> bool:
    """Whether it holds no instance of any other class, not even of a subclass. Nothing is quicker at this."""
    try:
        marshal.dumps(value, 2)
    except ValueError:
        return False
    return True


class ValueCodec:
    """`what` names the value in errors, as in "shop.welcome: argument 'to'"."""

    def __init__(self, what: str, annotation: Any) -> None:
        self._what, self.annotation = what, annotation
        try:
            self.is_untyped = has_untyped_parts(annotation)
            self._decode = msgspec.json.Decoder(annotation, dec_hook=decode_other).decode
        except (TypeError, ValueError) as error:
            raise ConfigError(
                f"{what} is annotated {describe(annotation)}, which cannot be carried: {error}. "
                "Use JSON's types, dates, Decimal, UUID, enums, dataclasses or pydantic models."
            ) from None
        self.takes_none = False
        with suppress(InvalidArguments):
            self.takes_none = self.decode(b"null") is None

    def encode(self, value: object) -> bytes:
        try:
            raw = encode_json(value)
            if is_deeper(raw, MAX_DEPTH):
                raise RecursionError
            arrived = self._decode(raw)
            if arrived == value and (not self.is_untyped or is_made_of_builtins(value)):
                return raw
            change = _first_change(value, arrived, self.is_untyped)
        except RecursionError:
            raise TooLarge(f"{self._what} is nested over {MAX_DEPTH} levels deep, or holds itself.") from None
        except UnicodeEncodeError:
            raise InvalidArguments(f"{self._what} holds a lone surrogate, which is not valid Unicode.") from None
        except Exception as error:  # a validator of the user's own may raise anything
            raise self._refusal(value, str(error) if " - at `" in str(error) or _fields(value) else "") from None
        if change is None:
            return raw
        part, arrival = change
        raise self._refusal(value, "" if part is value else f"{shown(part)} would arrive as {shown(arrival)}")

    def decode(self, raw: bytes) -> Any:
        try:
            return self._decode(raw)
        except (ValueError, RecursionError, msgspec.MsgspecError) as error:
            raise InvalidArguments(f"{self._what} as stored is not {self._expected()}: {error}.") from None

    def _expected(self) -> str:
        if self.annotation in (Any, object):
            return _PLAIN
        if self.annotation in (None, type(None)):
            return "None"
        kind = describe(self.annotation)
        return f"{'an' if kind[0] in 'aeioAEIO' else 'a'} {kind}"

    def _refusal(self, value: object, detail: str) -> InvalidArguments:
        if _has_nan(value):
            return InvalidArguments(f"{self._what} holds NaN or infinity, which JSON cannot carry.")
        message = f"{self._what} should be {self._expected()}, got {shown(value)}"
        advice = " Annotate its type to send more than plain JSON." if self.is_untyped else ""
        return InvalidArguments(f"{message}{': ' if detail else ''}{detail}.{advice}")
