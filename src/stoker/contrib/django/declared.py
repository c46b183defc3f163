"""A Django task as a Stoker task, and its jobs as Django's results.

Arguments are stored by parameter name, as for any task, so search, masking, `key` and `unique` work on them.
"""

import dataclasses
import functools
import inspect
import json
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Any

from django.conf import settings
from django.tasks import Task as DjangoTask
from django.tasks import TaskResult, TaskResultStatus
from django.tasks.base import TaskError
from django.utils import timezone
from django.utils.json import normalize_json
from msgspec.structs import replace

from stoker.checks import as_datetime
from stoker.engine.formats import RunError, read_notes, read_options, stamp_of
from stoker.errors import ConfigError, InvalidArguments
from stoker.job import Job
from stoker.prepared import Prepared
from stoker.signatures import outline
from stoker.stores.rows import ACTIVE, CANCELLED, COMPLETED, FAILED, Row
lazy from stoker.app import App
lazy from stoker.task import Task

OPTIONS = "stoker_options"  # the attribute of a function that `options()` sets

_Parameter = inspect.Parameter
_POSITIONAL = (_Parameter.POSITIONAL_ONLY, _Parameter.POSITIONAL_OR_KEYWORD)
_VARIADIC = (_Parameter.VAR_POSITIONAL, _Parameter.VAR_KEYWORD)
_BY_POSITION = "django.args"  # metadata: how many arguments were positional, if not all that could be
_SCALARS = frozenset((str, int, float, bool, type(None)))
_MOST_VARIANTS = 1_000
_READY = TaskResultStatus.READY
_STATUSES = {
    ACTIVE: TaskResultStatus.RUNNING,
    COMPLETED: TaskResultStatus.SUCCESSFUL,
    FAILED: TaskResultStatus.FAILED,
    CANCELLED: TaskResultStatus.FAILED,
}


def refuse_djangos_own(where: str, options: Mapping[str, Any]) -> None:
    for option, theirs in (("queue", "queue_name"), ("priority", "priority")):
        if option in options:
            raise ConfigError(f"{where}: {option!r} is for Django to say, as in @task({theirs}=...).")


def plain(value: object) -> Any:
    """What Django accepts, as JSON gives it back: a tuple as a list, and a choice or a SafeString as its value."""
    return value if type(value) in _SCALARS else json.loads(json.dumps(normalize_json(value)))


class Declared:
    def __init__(
        self,
        app: App,
        backend: str,
        task: DjangoTask[..., Any],
        options: Mapping[str, Any],
        runner_for: Callable[[Declared], Any],
    ) -> None:
        self.app, self.backend, self.task = app, backend, task
        parameters = _parameters_of(task)
        self._positional = [parameter.name for parameter in parameters if parameter.kind in _POSITIONAL]
        by_kind: dict[object, str] = {parameter.kind: parameter.name for parameter in parameters}
        self._more_args, self._more_kwargs = by_kind.get(_VARIADIC[0], ""), by_kind.get(_VARIADIC[1], "")
        runner = runner_for(self)
        runner.__signature__ = inspect.Signature(parameters)
        runner.__module__, runner.__doc__ = task.func.__module__, task.func.__doc__
        runner.__name__, runner.__qualname__ = task.func.__name__, task.func.__qualname__
        self.native: Task[..., Any, Any] = app.task(runner, name=task.module_path, **options)
        self._variant = functools.lru_cache(_MOST_VARIANTS)(self._using)
        self._placed = functools.lru_cache(_MOST_VARIANTS)(self._placed_at)

    def _using(self, queue: str, priority: int) -> Task[..., Any, Any]:
        return self.native.using(queue=queue, priority=int(priority))

    def variant_for(self, task: DjangoTask[..., Any]) -> Task[..., Any, Any]:
        variant, due = self._variant(task.queue_name, task.priority), task.run_after
        if due is None:
            return variant
        return variant.using(run_at=due if timezone.is_aware(due) else timezone.make_aware(due, _zone()))

    def prepare(self, task: DjangoTask[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Prepared[Any]:
        job = self.variant_for(task).prepare(*args, **kwargs)
        if kwargs and len(args) < len(self._positional) and self._positional[len(args)] in kwargs:
            job.envelope = replace(job.envelope, options=_with_count(job.envelope.options, len(args)))
        return job

    def arguments_of(self, row: Row) -> tuple[list[Any], dict[str, Any]]:
        """As they were passed to `enqueue`."""
        kwargs, args = self.native.signature.decode(row.payload), []
        count = read_options(row.options).metadata.get(_BY_POSITION, "") if row.options else ""
        for name in self._positional[: int(count)] if count.isdecimal() else self._positional:
            if name not in kwargs:
                break
            args.append(kwargs.pop(name))
        args += kwargs.pop(self._more_args, ())
        kwargs |= kwargs.pop(self._more_kwargs, {})
        return args, kwargs

    def _placed_at(self, queue: str, priority: int, due: int = 0) -> DjangoTask[..., Any]:
        # Past Django's validation: a job is where it is, even on a queue that has since left the settings.
        task = object.__new__(type(self.task))
        changes = {"backend": self.backend, "queue_name": queue, "priority": priority, "run_after": moment(due)}
        for field in dataclasses.fields(task):
            object.__setattr__(task, field.name, changes.get(field.name, getattr(self.task, field.name)))
        return task

    def result_of(self, row: Row) -> TaskResult[..., Any]:
        try:
            args, kwargs = self.arguments_of(row)
        except InvalidArguments:  # the task has changed since
            args, kwargs = [], Job[Any](self.app, row).arguments
        errors = read_notes(row.notes).errors if row.notes else ()
        created, started = stamp_of(row.id), moment(row.started_at)
        is_deferred = row.run_at > created and row.attempt <= 1 and not errors  # a retry has a time of its own
        result: TaskResult[..., Any] = TaskResult(
            task=self._placed_at(row.queue, row.priority, row.run_at)
            if is_deferred
            else self._placed(row.queue, row.priority),
            id=row.id,
            status=_STATUSES.get(row.status, _READY),
            enqueued_at=moment(created),
            started_at=started,
            last_attempted_at=started,
            finished_at=moment(row.finished_at),
            args=args,
            kwargs=kwargs,
            backend=self.backend,
            errors=[_StoredError(exception_class_path=_class_path(e), traceback=e.traceback) for e in errors],
            # Django counts attempts by this list, and a job knows only the worker that holds it now.
            worker_ids=[""] * (row.attempt - 1) + [row.worker] * bool(row.attempt),
        )
        if row.status == COMPLETED and row.result:
            object.__setattr__(result, "_return_value", self.native.signature.result.decode(row.result))
        return result


def _parameters_of(task: DjangoTask[..., Any]) -> list[inspect.Parameter]:
    """With no annotations, which Django does not hold arguments to, and which may not resolve at run time."""
    parameters = list(outline(task.func).parameters.values())[task.takes_context :]
    if hasattr(task.func, "__wrapped__"):  # a decorator may supply any of them
        parameters = [
            p.replace(default=None) if p.default is p.empty and p.kind not in _VARIADIC else p for p in parameters
        ]
    return [parameter.replace(annotation=parameter.empty) for parameter in parameters]


@functools.lru_cache(256)
def _with_count(options: bytes, count: int) -> bytes:
    return replace(read_options(options), metadata={_BY_POSITION: str(count)}).encode()


def _zone() -> Any:
    return timezone.get_default_timezone()


def moment(stamp: int) -> datetime | None:
    if not stamp:
        return None
    return as_datetime(stamp) if settings.USE_TZ else timezone.make_naive(as_datetime(stamp), _zone())


def _class_path(error: RunError) -> str:
    # A traceback ends with the class's full name, unless it is built in.
    modules = re.findall(rf"^(?:  \| )?((?:[\w<>]+\.)*){re.escape(error.type)}(?::|$)", error.traceback, re.MULTILINE)
    return f"{(modules and modules[-1]) or 'builtins.'}{error.type}"


class _StoredError(TaskError):
    @property
    def exception_class(self) -> type[BaseException]:
        """Django would import the path, and this one was read from the store."""
        parts = self.exception_class_path.split(".")
        for depth in range(len(parts) - 1, 0, -1):
            found: object = sys.modules.get(".".join(parts[:depth]))
            for name in parts[depth:]:
                found = getattr(found, "__dict__", {}).get(name)
            if isinstance(found, type) and issubclass(found, BaseException):
                return found
        raise ValueError(f"{self.exception_class_path!r} is not an exception that this process has imported.")
