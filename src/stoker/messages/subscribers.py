"""A subscriber is the task that its queue's messages name, so a worker runs it as it does any other."""

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol

from stoker import checks
from stoker.checks import Duration
from stoker.engine.formats import message_name
from stoker.errors import ConfigError, Fatal, Unsupported
from stoker.messages.pace import Pace
from stoker.options import QueueOptions, cascade, checked
from stoker.running import current_run
from stoker.signatures import annotated
lazy from stoker.app import App

Parser = Callable[[Any, Any], Any]

_OWN_OPTIONS = ("parser", "cron", "every", "timezone")


class SubscriberOptions(QueueOptions, total=False):
    parser: Parser | None
    cron: str | None
    every: Duration | None
    timezone: str | None


class SubscriberDecorator(Protocol):
    def __call__[Handler](self, handler: Handler, /) -> Handler: ...


def subscribe(app: App, queue: str, handler: object, options: dict[str, Any]) -> Pace | None:
    owner, name = f"the subscriber of {queue!r}", message_name(queue)
    parser, cron, every, timezone = map(options.get, _OWN_OPTIONS)
    of_task = {option: value for option, value in options.items() if option not in _OWN_OPTIONS}
    declared = checked(owner, of_task, QueueOptions, also=_OWN_OPTIONS)
    policy = cascade(app.options, app.queue(queue).options, declared)
    if policy.ordered or policy.unique:
        raise Unsupported(
            f"{owner}: messages can be pushed by any program, so they cannot be ordered or unique. Use a task for that."
        )
    if parser is not None:
        checks.takes(f"{owner}: parser", parser, "raw", "context")
    pace = Pace.of(app, owner, cron, every, timezone)
    if pace:
        app.settings.need_jobs(f"{owner}: cron= or every=")
    function = _function_of(owner, handler)
    if (earlier := app.tasks.get(name)) and _title(earlier.function) != _title(function):
        raise ConfigError(f"The queue {queue!r} has a subscriber already, {_title(earlier.function)}. It takes one.")
    app.task(_as_task(owner, function, parser), name=name, queue=queue, **of_task)
    return pace


def _title(function: Callable[..., Any]) -> str:
    function = inspect.unwrap(function)
    return f"{function.__module__}.{getattr(function, '__qualname__', function)}"


def _function_of(owner: str, handler: Any) -> Callable[..., Any]:
    function: Any = getattr(handler, "handle", handler)
    if isinstance(handler, type) or not callable(function):
        raise ConfigError(
            f"{owner} should be a function, or an instance with a handle(message) method, got {checks.shown(handler)}."
        )
    if not (inspect.isroutine(function) or isinstance(function, functools.partial)):
        function = function.__call__
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise ConfigError(f"{owner} is a generator, and calling one runs none of its code.")
    return function  # type: ignore[no-any-return]


@contextmanager
def _parsing() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise Fatal(f"The parser refused the message: {type(error).__name__}: {error}") from error


def _as_task(owner: str, function: Callable[..., Any], parser: Parser | None) -> Callable[..., Any]:
    """A function of `data`, which takes its types from the handler's."""
    signature = annotated(function)
    first, second, *_ = (*signature.parameters.values(), None, None)
    wants_context = second is not None and second.name == "context"
    checks.takes(owner, function, *("message", "context")[: 1 + wants_context])

    def call(message: Any) -> Any:
        return function(message, current_run.get().host.context) if wants_context else function(message)

    def run(data: Any) -> Any:
        if parser is not None:
            host = current_run.get().host
            with _parsing():
                if inspect.iscoroutine(data := parser(data, host.context)):
                    data = host.wait(data)
        return call(data)

    async def arun(data: Any) -> Any:
        if parser is not None:
            with _parsing():
                if inspect.iscoroutine(data := parser(data, current_run.get().host.context)):
                    data = await data
        return await call(data)

    task: Any = functools.update_wrapper(arun if inspect.iscoroutinefunction(function) else run, function, updated=())
    annotation = Any if first is None or parser is not None else first.annotation
    data = inspect.Parameter("data", inspect.Parameter.POSITIONAL_OR_KEYWORD, annotation=annotation)
    task.__signature__ = signature.replace(parameters=[data])
    return task  # type: ignore[no-any-return]
