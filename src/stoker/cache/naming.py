"""The key of a call to a cached function."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any
lazy import hashlib

from stoker.cache.identity import LITERALS, NoIdentity, identity, surroundings
from stoker.cache.keys import checked_key
from stoker.codec import MAX_DEPTH, as_json_value
from stoker.errors import InvalidArguments, TooLarge
from stoker.signatures import outline
from stoker.templates import Template

KeyOf = Callable[[tuple[Any, ...], dict[str, Any]], str]

_Parameter = inspect.Parameter
_LONGEST_SHOWN = 200  # characters of arguments; more are hashed
# Text that could be taken for a value of another type, or for one in quotes.
_MISLEADING = re.compile(r"""None|True|False|[br]?['"].*|[\w.<>]*\(.*\)|\[.*\]|\{.*\}""", re.DOTALL)


def naming(name: str, function: Callable[..., Any], key: str | Callable[..., str] | None) -> KeyOf:
    what = f"{name}: the key"
    if callable(key):
        return lambda args, kwargs: checked_key(key(*args, **kwargs), what)
    parameters = _Parameters(name, function)
    if key is None:
        return parameters.key_of
    template = _KeyTemplate(f"{name}: key", key)
    template.check_parameters(name, parameters.names)
    names, bind = parameters.names, parameters.bind
    return lambda args, kwargs: checked_key(template.render(dict(zip(names, bind(args, kwargs), strict=True))), what)


class _Parameters:
    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self._name, self._signature = name, outline(function)
        self._surroundings = surroundings(function)
        self._all = list(self._signature.parameters.values())
        self.names = list(self._signature.parameters)
        kinds = [parameter.kind for parameter in self._all]
        self._is_ordinary = set(kinds) <= {_Parameter.POSITIONAL_OR_KEYWORD, _Parameter.KEYWORD_ONLY}
        self._positional = kinds.count(_Parameter.POSITIONAL_OR_KEYWORD)
        self._defaults = {each.name: each.default for each in self._all if each.default is not _Parameter.empty}

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Sequence[Any]:
        """A value for each parameter, however it was passed."""
        if self._is_ordinary and len(args) <= self._positional:
            if not kwargs and len(args) == len(self.names):
                return args
            unused = dict(kwargs)
            try:
                rest = [
                    unused.pop(name) if name in unused else self._defaults[name] for name in self.names[len(args) :]
                ]
                if not unused:
                    return [*args, *rest]
            except KeyError:  # inspect says what is wrong with the call
                pass
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{self._name}: {error}") from None
        bound.apply_defaults()
        return list(bound.arguments.values())

    def key_of(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
        values = self.bind(args, kwargs)
        try:
            text = ",".join([repr(value) if type(value) in LITERALS else identity(value) for value in values])
        except NoIdentity, RecursionError, ValueError:
            text = ",".join(map(self._identity_of, self._all, values, strict=True))
        if len(text) > _LONGEST_SHOWN:
            text = "#" + hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=16).hexdigest()
        return f"{self._name}({text}){self._surroundings}"

    def _identity_of(self, parameter: _Parameter, value: object) -> str:
        what = f"{self._name}: argument {parameter.name!r}"
        try:
            return identity(value)
        except RecursionError:
            raise TooLarge(f"{what} is nested over {MAX_DEPTH} levels deep, or holds itself.") from None
        except NoIdentity as error:
            if value is parameter.default:  # such as a sentinel
                return "default"
            raise InvalidArguments(
                f"{what} {'is' if error.kind is type(value) else 'holds'} a {error.kind.__name__}, which has no "
                "identity that lasts beyond this process. Give cached a key=, or the class a __cache_key__ method."
            ) from None


class _KeyTemplate(Template):
    """It reads the arguments themselves, so that "{self.id}" needs no JSON form of `self`."""

    def __init__(self, what: str, text: object) -> None:
        super().__init__(what, text)
        # A field ends at the first character of the text after it, unless it is in quotes. The last needs no end.
        last = max([index for index, (_, path) in enumerate(self._parts) if path], default=0)
        self._fields = [
            (literal, path, self._parts[index + 1][0][:1].strip("'\"") if index < last else None)
            for index, (literal, path) in enumerate(self._parts)
        ]

    def render(self, arguments: Mapping[str, Any]) -> str:
        text = ""
        for literal, path, end in self._fields:
            text += literal + self._field(path, arguments, end) if path else literal
        return text

    def _field(self, path: list[str], value: Any, end: str | None) -> str:
        try:
            for step in path:
                value = value[step] if type(value) is dict or isinstance(value, Mapping) else getattr(value, step)
        except KeyError, AttributeError:
            raise InvalidArguments(f"The arguments have no {'.'.join(path)!r} for the key {self.text!r}.") from None
        if type(value) not in LITERALS:
            with suppress(InvalidArguments):  # a UUID, a date or an enum reads as it would in an f-string or in JSON
                if isinstance(plain := as_json_value("", value), str | int):
                    value = plain
        try:
            text = value if type(value) is str else identity(value)
        except NoIdentity, RecursionError:
            raise InvalidArguments(
                f"{'.'.join(path)!r} in the key {self.text!r} is a {type(value).__name__}, which has no identity "
                "that lasts beyond this process. Name one of its attributes instead."
            ) from None
        if end is not None and end in text:
            return repr(text) if type(value) in (str, int, float) else f"r{text!r}"
        return repr(text) if type(value) is str and _MISLEADING.fullmatch(text) else text
