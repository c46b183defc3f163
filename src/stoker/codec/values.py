"""One value under one annotation."""

from contextlib import suppress
from typing import Any

import msgspec

from stoker.checks import shown
from stoker.codec.annotations import admits_class, decode_other, describe, encode_other, traits_of
from stoker.codec.changes import fields_of, first_change, has_nan, is_plain
from stoker.codec.nesting import MAX_DEPTH, is_deeper
from stoker.errors import ConfigError, InvalidArguments, TooLarge

UNREADABLE = (ValueError, RecursionError, msgspec.MsgspecError)

encode_json = msgspec.json.Encoder(enc_hook=encode_other).encode

_PLAIN = "plain JSON (None, bool, int, float, str, list, or dict with str keys)"
_FOR_TYPES = "Use JSON's types, dates, Decimal, UUID, enums, dataclasses or pydantic models."
_FOR_UNIONS = "Choose one type, make the union a field of one pydantic model, or use tagged msgspec.Structs."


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
    except (TypeError, *UNREADABLE) as error:
        raise InvalidArguments(f"{what} has no JSON form: {error}.") from None


class ValueCodec:
    """`what` names the value in errors, as in "shop.welcome: argument 'to'"."""

    def __init__(self, what: str, annotation: Any) -> None:
        self._what, self.annotation = what, annotation
        try:
            traits = traits_of(annotation)
            self._decode = msgspec.json.Decoder(annotation, dec_hook=decode_other).decode
        except (TypeError, ValueError) as error:
            advice = _FOR_UNIONS if str(error).startswith("Type unions") or "in a union" in str(error) else _FOR_TYPES
            raise ConfigError(
                f"{what} is annotated {describe(annotation)}, which cannot be carried: {error}. {advice}"
            ) from None
        except RecursionError:
            raise ConfigError(
                f"{what} is annotated {describe(annotation)}, which cannot be carried: a `type` alias in it names "
                "itself. Use Any for plain JSON, or a dataclass that holds itself."
            ) from None
        self._is_untyped = traits.is_untyped
        self.trusts_equality = not (traits.is_untyped or traits.has_loose_equality)
        self.may_be_deep = traits.depth > MAX_DEPTH
        self.takes_none = False
        with suppress(InvalidArguments):
            self.takes_none = self.decode(b"null") is None

    def encode(self, value: object) -> bytes:
        try:
            raw = encode_json(value)
            if self.may_be_deep and is_deeper(raw, MAX_DEPTH):
                raise RecursionError
            arrived = self._decode(raw)
            if arrived == value and (self.trusts_equality or is_plain(value)):
                return raw
            change = first_change(value, arrived, self._is_untyped)
        except RecursionError:
            raise TooLarge(f"{self._what} is nested over {MAX_DEPTH} levels deep, or holds itself.") from None
        except UnicodeEncodeError:
            raise InvalidArguments(f"{self._what} holds a lone surrogate, which is not valid Unicode.") from None
        except Exception as error:  # a validator of the user's own may raise anything
            raise self._refusal(value, str(error), is_inside=" - at `" in str(error)) from None
        if change is None:
            return raw
        part, arrival = change
        if hasattr(part, "get_secret_value"):
            raise InvalidArguments(f"{self._what} holds a secret, which is never stored. Pass a reference to it.")
        detail = f"{'it' if part is value else shown(part)} would arrive as {shown(arrival)}"
        if isinstance(part, dict) and isinstance(arrival, dict) and (lost := [k for k in part if k not in arrival]):
            detail = f"the key {lost[0]!r:.100} is not declared, and would be lost"
        raise self._refusal(value, detail, is_inside=part is not value)

    def decode(self, raw: bytes) -> Any:
        try:
            return self._decode(raw)
        except UNREADABLE as error:
            raise InvalidArguments(f"{self._what} as stored is not {self._expected()}: {error}.") from None

    def _expected(self) -> str:
        if self.annotation in (Any, object):
            return _PLAIN
        if self.annotation in (None, type(None)):
            return "None"
        kind = describe(self.annotation)
        return f"{'an' if kind[0] in 'aeioAEIO' else 'a'} {kind}"

    def _refusal(self, value: object, detail: str, *, is_inside: bool) -> InvalidArguments:
        if has_nan(value):
            return InvalidArguments(f"{self._what} holds NaN or infinity, which JSON cannot carry.")
        is_of_its_class = admits_class(self.annotation, value) and not isinstance(value, bool)
        reason = f": {detail}" if is_inside or is_of_its_class or fields_of(value) is not None else ""
        may_help = self._is_untyped and (is_inside or self.annotation in (Any, object))
        advice = " Annotate its type to send more than plain JSON." if may_help else ""
        return InvalidArguments(f"{self._what} should be {self._expected()}, got {shown(value)}{reason}.{advice}")
