"""Reading users' functions. An annotation may name what is not defined yet, is not imported yet, or never will be."""

import functools
import inspect
import re
import sys
import typing
from annotationlib import Format
from collections.abc import Callable, Mapping
from types import FunctionType, LazyImportType, MethodType, SimpleNamespace
from typing import Any

from stoker.errors import ConfigError


def outline(function: Callable[..., Any]) -> inspect.Signature:
    """The signature, with no annotation evaluated."""
    return inspect.signature(_without_globals(function), annotation_format=Format.STRING)


def annotated(function: Callable[..., Any]) -> inspect.Signature:
    """The signature, with annotations for `resolve`. It runs no lazy import."""
    if awaits_import(function):
        return outline(function)
    return inspect.signature(function, annotation_format=Format.FORWARDREF)


def awaits_import(function: Callable[..., Any]) -> bool:
    """Whether an annotation names a lazy import that has not run. To run it during a declaration may close a cycle."""
    signature, scope = outline(function), _globals_of(function)
    written = [signature.return_annotation, *[each.annotation for each in signature.parameters.values()]]
    names = [*re.findall(r"\w+", text) for text in written if isinstance(text, str)]
    return any(type(scope.get(name)) is LazyImportType for name in names)


def resolve(owner: str, annotation: Any, function: Callable[..., Any], local_names: Mapping[str, Any]) -> Any:
    """Raises NameError if it names something that is not defined, perhaps not yet."""
    if annotation is inspect.Parameter.empty:
        return Any
    holder = SimpleNamespace(__annotations__={"value": annotation})
    names = {**local_names, **{each.__name__: each for each in getattr(function, "__type_params__", ())}}
    try:
        return typing.get_type_hints(holder, _globals_of(function), names, include_extras=True)["value"]
    except (AttributeError, ImportError, SyntaxError, TypeError) as error:
        raise ConfigError(f"{owner}: the annotation {annotation!r} cannot be resolved: {error}.") from None


def declaring_scope(function: Callable[..., Any]) -> Mapping[str, Any]:
    """The local names where a nested function is being declared, which its annotations may use."""
    outer = getattr(function, "__qualname__", "").rpartition(".<locals>.")[0]
    frame = sys._getframe() if outer else None
    while frame is not None and frame.f_code.co_qualname != outer:
        frame = frame.f_back
    return {} if frame is None else frame.f_locals


def _without_globals(function: Any) -> Any:
    """A copy whose annotations cannot reach its module. Even to give them as text, Python first tries to run them."""
    if inspect.ismethod(function):
        return MethodType(_without_globals(function.__func__), function.__self__)
    if hasattr(function, "__signature__"):
        return function
    if hasattr(function, "__wrapped__"):
        return _without_globals(function.__wrapped__)
    if type(function) is functools.partial:
        return functools.partial(_without_globals(function.func), *function.args, **function.keywords)
    if type(function) is not FunctionType or type(annotate := function.__annotate__) is not FunctionType:
        return function
    copy = FunctionType(function.__code__, {}, None, function.__defaults__, function.__closure__)
    copy.__kwdefaults__ = function.__kwdefaults__
    copy.__annotate__ = FunctionType(annotate.__code__, {}, None, annotate.__defaults__, annotate.__closure__)
    return copy


def _globals_of(function: Any) -> dict[str, Any]:
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return _globals_of(function.func)
    return getattr(function if inspect.isroutine(function) else type(function).__call__, "__globals__", {})
