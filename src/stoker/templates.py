"""Templates over a job's arguments, such as "{customer_id}" or "{order.shop}"."""

import string
from collections.abc import Collection, Mapping
from typing import Any

import msgspec

from stoker import checks
from stoker.errors import ConfigError, InvalidArguments


class Template:
    """It reads the arguments in their JSON form, so it renders alike wherever the job came from."""

    def __init__(self, what: str, text: object) -> None:
        if not isinstance(text, str) or not text:
            raise ConfigError(f'{what} should be a template such as "{{customer_id}}", got {checks.shown(text)}.')
        try:
            text.encode()
            parsed = list(string.Formatter().parse(text))
        except ValueError as error:
            raise ConfigError(f"{what}: {text!r} is not a template: {error}.") from None
        if any(spec or conversion for _, _, spec, conversion in parsed):
            raise ConfigError(f"{what}: {text!r} may hold only names in braces, with no ':' or '!'.")
        self.text = text
        self._parts = [(literal, None if path is None else path.split(".")) for literal, path, _, _ in parsed]
        self.parameters = [path[0] for _, path in self._parts if path]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Template) and other.text == self.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __repr__(self) -> str:
        return repr(self.text)

    def check_parameters(self, task: str, parameters: Collection[str]) -> None:
        for parameter in self.parameters:
            checks.one_of(f"a parameter of {task}, as the template {self.text!r} needs", parameter, parameters)

    def render(self, arguments: Mapping[str, Any]) -> str:
        text = ""
        for literal, path in self._parts:
            text += literal + self._look_up(path, arguments) if path else literal
        return text

    def _look_up(self, path: list[str], value: Any) -> str:
        for step in path:
            if not isinstance(value, dict) or step not in value:
                raise InvalidArguments(f"The arguments have no {'.'.join(path)!r} for the template {self.text!r}.")
            value = value[step]
        return str(value) if type(value) in (str, int) else _text(value)


def unique_key(rule: Template | bool, arguments: Mapping[str, Any], defaults: Mapping[str, Any]) -> str:
    """From values in their JSON form, so that equal calls have one key wherever they come from."""
    if isinstance(rule, Template):
        return rule.render({**defaults, **arguments})
    given = {n: value for n, value in arguments.items() if n not in defaults or _text(value) != _text(defaults[n])}
    return _text(given)


def _whole_if_it_is(digits: str) -> float:
    return int(number) if (number := float(digits)).is_integer() else number


_decode_evenly = msgspec.json.Decoder(float_hook=_whole_if_it_is).decode


def _text(value: object) -> str:
    """A sender by name may write 2 for 2.0."""
    return msgspec.json.encode(_decode_evenly(msgspec.json.encode(value)), order="sorted").decode()
