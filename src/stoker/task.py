"""A task: a function that can be enqueued."""

import copy
import functools
import inspect
from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Protocol, Self, Unpack, overload
lazy import asyncio

from stoker.codec import Signature, check_size, plain_json_values
from stoker.engine import lines, uniques
from stoker.engine.formats import Notes
from stoker.errors import ConfigError, InvalidArguments
from stoker.job import Elsewhere, Job
from stoker.loading import module_name
from stoker.options import JobOptions, Keep, Policy, advice_on, checked, supported
from stoker.prepared import Envelope, Prepared
from stoker.signatures import awaits_import, declaring_scope, outline
from stoker.templates import Template, unique_key
from stoker.twins import in_thread
lazy from stoker.app import App
lazy from stoker.worker.inline import apply


class Task[**P, R, T]:
    """R is what calling the function returns, so a coroutine for `async def`. T is the job's result."""

    def __init__(self, app: App, function: Callable[P, R], options: dict[str, Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self.app = app
        self.function = function
        self.name: str = options.get("name") or default_name(function)
        self.options = options
        self.is_async = inspect.iscoroutinefunction(function)
        self._parameters = outline(function).parameters
        self._given: dict[str, Any] = {}
        self._envelope: Envelope | None = None
        self._signature: Signature | None = None
        self._declared = self  # what `using` copied
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise ConfigError(f"{self.name} is a generator, and calling one runs none of its code.")
        owner = getattr(function, "__qualname__", "").rpartition(".")[0]
        if owner and not owner.endswith("<locals>") and next(iter(self._parameters), "") in ("self", "cls"):
            raise ConfigError(f"{self.name} is a method, and its instance cannot be stored. Use a plain function.")
        for option in ("keep_completed", "keep_failed"):
            if options.get(option, Keep.NOTHING) != Keep.NOTHING:
                raise ConfigError(f"{self.name}: set {option} on its queue. A task can only set Keep.NOTHING.")
        supported(app.settings, self.name, options)
        # An annotation may name a lazy import, or a class further down. Then it is checked on first use.
        if not awaits_import(function):
            with suppress(NameError):
                self._signature = Signature(self.name, function, declaring_scope(function))

    def __repr__(self) -> str:
        return f"<Task {self.name}>"

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Call the plain function."""
        return self.function(*args, **kwargs)

    if not TYPE_CHECKING:  # so that a type checker still reports them
        delay = Elsewhere("Use task.enqueue(...).")
        apply_async = Elsewhere("Use task.enqueue(...), or with options, task.using(delay=5).enqueue(...).")

    @property
    def signature(self) -> Signature:
        if self._signature is None and self._declared is not self:
            self._signature = self._declared.signature
        if self._signature is None:
            try:
                self._signature = Signature(self.name, self.function, {})
            except NameError as error:
                raise ConfigError(
                    f"{self.name}: an annotation cannot be resolved: {error}. Stoker needs it at run time, "
                    "so define or import it at the top level of the module."
                ) from None
        return self._signature

    @property
    def queue(self) -> str:
        return self._address().queue

    def using(self, **options: Unpack[JobOptions]) -> Self:
        """The same task, with these options for the jobs that are enqueued through it."""
        given = checked(self.name, options, JobOptions)
        variant = copy.copy(self)
        is_timed_anew = "delay" in given or "run_at" in given
        variant._given = self._given | ({"delay": None, "run_at": None} if is_timed_anew else {}) | given
        variant._envelope = None
        variant._address()
        return variant

    def prepare(self, /, *args: P.args, **kwargs: P.kwargs) -> Prepared[T]:
        """Check and encode the arguments of a job for `app.enqueue_many`."""
        try:
            payload = (self._signature or self.signature).encode(args, kwargs)
        except InvalidArguments as refusal:
            takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in self._parameters.values())
            for keyword in () if takes_any else kwargs:
                if keyword not in self._parameters and (advice := advice_on(keyword)):
                    raise InvalidArguments(f"{refusal}{advice}") from None
            raise
        return self._seal(payload)

    def prepare_by_name(self, arguments: Mapping[str, Any]) -> Prepared[T]:
        return self._seal(self.signature.encode_by_name(arguments))

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Job[T]:
        """Store a job that runs this task. When this returns, the job is as durable as the store allows."""
        return self.app.producer.send([self.prepare(*args, **kwargs)])[0]

    async def aenqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Job[T]:
        return (await self.app.producer.asend([self.prepare(*args, **kwargs)]))[0]

    def apply(self, /, *args: P.args, **kwargs: P.kwargs) -> Job[T]:
        """Run the task here and now under its retry policy, with no store. Returns the finished job."""
        return apply(self.app, self.prepare(*args, **kwargs))

    async def aapply(self, /, *args: P.args, **kwargs: P.kwargs) -> Job[T]:
        return await in_thread(apply, self.app, self.prepare(*args, **kwargs), asyncio.get_running_loop())

    def _seal(self, payload: bytes) -> Prepared[T]:
        envelope = self._envelope
        if envelope is None or envelope.revision != self.app.revision:
            envelope = self._address()
        if len(payload) > self.app.max_payload:
            check_size(f"{self.name}: the arguments", payload, self.app.max_payload)
        if envelope.is_plain:
            return Prepared(envelope, payload)
        policy = envelope.policy
        comparable = self.signature.with_sets_sorted(payload) if policy.unique is True else payload
        notes = self.tie(Notes(has_parents=bool(envelope.after)), policy, policy.key, comparable)
        return Prepared(envelope, payload, notes.encode())

    def tie(self, notes: Notes, policy: Policy, key: Template | None, payload: bytes) -> Notes:
        """Note the records that a job's `unique` and `ordered` tie it to."""
        rendered = "" if key is None else self.key_of(key, payload)  # also to refuse it now, if it cannot be
        if policy.ordered:
            notes.line = lines.record_for(policy.queue, rendered)
        if (rule := policy.unique) and not notes.unique:
            key_text = unique_key(rule, self.signature.json_values(payload), self.signature.json_defaults)
            notes.unique = uniques.record_for(self.name, key_text)
        return notes

    def _address(self) -> Envelope:
        supported(self.app.settings, self.name, self._given)
        envelope = Envelope.of(self.app, self.name, self._given)
        for option in ("key", "unique"):
            if isinstance(template := getattr(envelope.policy, option), Template):
                template.check_parameters(self.name, self._parameters)
        self._envelope = envelope
        return envelope

    def check_policy(self, policy: Policy) -> None:
        for option in ("key", "unique"):
            if isinstance(template := getattr(policy, option), Template):
                if not template.parameters:
                    raise ConfigError(f'{self.name}: the {option} {template} names no parameter, as "{{id}}" does.')
                template.check_parameters(self.name, self._parameters)
        if policy.ordered and policy.key_concurrency > 1:
            raise ConfigError(f"{self.name}: ordered jobs run one at a time, so key_concurrency cannot be above 1.")

    def key_of(self, template: Template, payload: bytes) -> str:
        signature = self._signature or self.signature
        return template.render(signature.json_defaults | plain_json_values(payload))

    def encode_result(self, value: object) -> bytes:
        codec = self.signature.result
        if value is None and codec.takes_none:
            return b""
        try:
            raw = codec.encode(value)
            check_size(f"{self.name}: the result", raw, self.app.max_payload)
        except InvalidArguments as refusal:
            refusal.is_fatal = True
            raise
        return raw


class TaskDecorator(Protocol):
    @overload
    def __call__[**P, T](
        self, function: Callable[P, Coroutine[Any, Any, T]], /
    ) -> Task[P, Coroutine[Any, Any, T], T]: ...
    @overload
    def __call__[**P, T](self, function: Callable[P, T], /) -> Task[P, T, T]: ...


def default_name(function: Callable[..., Any]) -> str:
    name = getattr(function, "__name__", "<lambda>")
    if name == "<lambda>":
        raise ConfigError(f"{function!r} has no name of its own. Give the task one, with name=.")
    return f"{module_name(function.__module__)}.{name}"
