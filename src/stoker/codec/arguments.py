"""A task's arguments, as one JSON object keyed by parameter name. Only those that were given are stored."""

import functools
import inspect
import typing
from collections.abc import Callable, Mapping
from contextlib import suppress
from operator import attrgetter
from typing import Any

import msgspec
from msgspec import UNSET
from msgspec.structs import asdict, astuple

from stoker import checks
from stoker.codec.annotations import decode_other, encode_other, foreign_constraints
from stoker.codec.changes import is_plain
from stoker.codec.nesting import MAX_DEPTH, is_deeper
from stoker.codec.values import UNREADABLE, ValueCodec, as_json_value, encode_json
from stoker.errors import ConfigError, InvalidArguments
from stoker.signatures import annotated, resolve

_Parameter = inspect.Parameter
_VARIADIC = (_Parameter.VAR_POSITIONAL, _Parameter.VAR_KEYWORD)
_encode_sorted = msgspec.json.Encoder(enc_hook=encode_other, order="deterministic").encode
_decode_parts = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def _as_object(parts: Mapping[str, bytes]) -> bytes:
    return encode_json({name: msgspec.Raw(raw) for name, raw in parts.items()})


def _check_mapping(task: str, arguments: object) -> None:
    if not isinstance(arguments, Mapping) or not all(type(name) is str and name.isprintable() for name in arguments):
        raise InvalidArguments(f"{task}: the arguments should be a dict by name, got {checks.shown(arguments)}.")


def encode_plain_arguments(task: str, arguments: Mapping[str, Any]) -> bytes:
    """For a task that this process does not declare."""
    _check_mapping(task, arguments)
    with suppress(InvalidArguments):
        return _PLAIN_OBJECT.encode(dict(arguments))
    return _as_object(
        {name: ValueCodec(f"{task}: argument {name!r}", Any).encode(value) for name, value in arguments.items()}
    )


def plain_json_values(raw: bytes) -> dict[str, Any]:
    values: dict[str, Any] = _PLAIN_OBJECT.decode(raw)
    return values


def result_codec(name: str, function: Callable[..., Any], local_names: Mapping[str, Any]) -> ValueCodec:
    """Raises NameError as `Signature` does."""
    result = resolve(name, annotated(function).return_annotation, function, local_names)
    return ValueCodec(f"{name}: the result", None if result in (typing.NoReturn, typing.Never) else result)


class Signature:
    """Raises NameError if an annotation names something that is not defined, perhaps not yet."""

    def __init__(self, task: str, function: Callable[..., Any], local_names: Mapping[str, Any]) -> None:
        self._task = task
        self._signature = annotated(function)
        self.parameters = self._signature.parameters
        self.result = result_codec(task, function, local_names)
        self._other_keywords = ""  # the name of a ** parameter
        self._codecs: dict[str, ValueCodec] = {}
        for name, parameter in self.parameters.items():
            annotation = resolve(task, parameter.annotation, function, local_names)
            if parameter.kind is _Parameter.VAR_POSITIONAL:
                annotation = tuple[annotation, ...]  # type: ignore[valid-type]
            elif parameter.kind is _Parameter.VAR_KEYWORD:
                annotation = dict[str, annotation]  # type: ignore[valid-type]
                self._other_keywords = name
            elif parameter.default is None and annotation is not Any:
                annotation = typing.Optional[annotation]  # noqa: UP045
            self._codecs[name] = ValueCodec(f"{task}: argument {name!r}", annotation)
            if constraints := foreign_constraints(annotation):
                raise ConfigError(
                    f"{task}: argument {name!r} has the constraint {constraints[0]!r}, which pydantic checks only "
                    "inside a model. Make it a field of one, or use msgspec.Meta, as in Annotated[int, Meta(gt=0)]."
                )

        # With only ordinary parameters, a struct binds a call as Python would, and far quicker than inspect.
        kinds = {parameter.kind for parameter in self.parameters.values()}
        self._is_ordinary = kinds <= {_Parameter.POSITIONAL_OR_KEYWORD}
        self._struct = self._define(lambda parameter: UNSET)
        self._decode = self._decoder(self._struct)
        complete = self._define(lambda parameter: msgspec.field(default_factory=lambda: parameter.default))
        self._decode_complete = self._decoder(complete)
        doubted = [name for name, codec in self._codecs.items() if not codec.trusts_equality]
        self._doubted_values = attrgetter(*doubted) if doubted else None
        self._may_be_deep = any(codec.may_be_deep for codec in self._codecs.values())

    def _decoder(self, struct: Any) -> Callable[[bytes], Any]:
        decode = msgspec.json.Decoder(struct, dec_hook=decode_other).decode
        return (lambda raw: decode(encode_json(self._gathered(_decode_parts(raw))))) if self._other_keywords else decode

    def _gathered(self, arguments: Mapping[str, Any]) -> Mapping[str, Any]:
        """Whoever sends a job by name gives the other keywords beside the rest, as a call would."""
        others = {name: value for name, value in arguments.items() if name not in self.parameters}
        if not others or not self._other_keywords or self._other_keywords in arguments:
            return arguments
        return {name: value for name, value in arguments.items() if name not in others} | {self._other_keywords: others}

    def _define(self, default_for: Callable[[_Parameter], object]) -> Any:
        fields: list[Any] = []
        for name, parameter in self.parameters.items():
            is_required = parameter.default is _Parameter.empty and parameter.kind not in _VARIADIC
            default = () if is_required else (default_for(parameter),)
            fields.append((name, self._codecs[name].annotation, *default))
        return msgspec.defstruct("Arguments", fields, kw_only=not self._is_ordinary, forbid_unknown_fields=True)

    def encode(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bytes:
        if self._is_ordinary:
            try:
                given = self._struct(*args, **kwargs)
                raw = encode_json(given)
                if (
                    (len(raw) <= 2 * MAX_DEPTH or not self._may_be_deep or not is_deeper(raw, MAX_DEPTH + 1))
                    and self._decode(raw) == given
                    and (self._doubted_values is None or is_plain(self._doubted_values(given)))
                ):
                    return raw
            except Exception:  # the careful way below finds the argument at fault, if there is one
                pass
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise InvalidArguments(f"{self._task}: {error}.") from None
        return _as_object({name: self._codecs[name].encode(value) for name, value in bound.arguments.items()})

    def encode_by_name(self, arguments: Mapping[str, Any]) -> bytes:
        """Each value may be of its annotated type, or in the JSON form that another service would send."""
        _check_mapping(self._task, arguments)
        parts = {}
        for name, value in self._gathered(arguments).items():
            try:
                codec = self._codecs[checks.one_of(f"a parameter of {self._task}", name, self._codecs)]
            except ConfigError as unknown:
                raise InvalidArguments(str(unknown)) from None
            try:
                parts[name] = codec.encode(value)
            except InvalidArguments as refusal:
                try:
                    parts[name] = codec.encode(codec.decode(_PLAIN_VALUE.encode(value)))
                except InvalidArguments:
                    raise refusal from None
        raw = _as_object(parts)
        self.decode(raw)
        return raw

    def decode(self, raw: bytes) -> dict[str, Any]:
        try:
            return {name: value for name, value in asdict(self._decode(raw)).items() if value is not UNSET}
        except UNREADABLE as error:
            raise self._misfit(error) from None

    def call(self, function: Callable[..., Any], raw: bytes) -> Any:
        try:
            values = astuple(self._decode_complete(raw))
        except UNREADABLE as error:
            raise self._misfit(error) from None
        if self._is_ordinary:
            return function(*values)
        given = {n: value for n, value in zip(self.parameters, values, strict=True) if value is not _Parameter.empty}
        bound = inspect.BoundArguments(self._signature, given)
        bound.apply_defaults()
        return function(*bound.args, **bound.kwargs)

    @functools.cached_property
    def json_defaults(self) -> dict[str, Any]:
        """The defaults that have a JSON form, in that form."""
        defaults = {}
        for name, parameter in self.parameters.items():
            if parameter.default is not _Parameter.empty:
                with suppress(InvalidArguments):
                    defaults[name] = as_json_value(name, parameter.default)
        return defaults

    def json_values(self, raw: bytes) -> dict[str, Any]:
        """The stored arguments as a sender by name would give them. It runs none of the user's code."""
        values = plain_json_values(raw)
        if isinstance(values.get(self._other_keywords), dict):
            values |= values.pop(self._other_keywords)
        return values

    def with_sets_sorted(self, raw: bytes) -> bytes:
        """The order of a set differs from one process to the next."""
        try:
            return _encode_sorted(self.decode(raw))
        except TypeError:  # it holds something that cannot be sorted
            return raw

    def _misfit(self, error: Exception) -> InvalidArguments:
        misfit = InvalidArguments(f"{self._task}: the arguments do not fit its parameters: {error}.")
        misfit.is_fatal = True
        return misfit


_PLAIN_VALUE = ValueCodec("a value", Any)
_PLAIN_OBJECT = ValueCodec("the arguments", dict[str, Any])
