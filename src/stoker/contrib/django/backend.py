"""What Django calls."""

from typing import Any

from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.tasks import Task, TaskResult, TaskResultStatus
from django.tasks.backends.base import BaseTaskBackend
from django.tasks.exceptions import InvalidTask, TaskResultDoesNotExist
from django.tasks.signals import task_enqueued

from stoker.contrib.django import commits, discovery
from stoker.contrib.django.declared import moment, plain
from stoker.contrib.django.homes import home_of
from stoker.engine.formats import stamp_of
from stoker.errors import StokerError
from stoker.job import Job


class StokerBackend(BaseTaskBackend):
    supports_defer = True
    supports_async_task = True
    supports_get_result = True
    supports_priority = True

    def __init__(self, alias: str, params: dict[str, Any]) -> None:
        super().__init__(alias, params)
        if str(self.options.get("url")).startswith("pubsub:"):
            self.supports_get_result = self.supports_priority = False

    def validate_task(self, task: Task[..., Any]) -> None:
        super().validate_task(task)
        if task.name == "<lambda>":
            raise InvalidTask("A job names its task, and a lambda has no name. Use def.")
        discovery.remember(task)

    def enqueue[**P, R](self, task: Task[P, R], args: list[Any], kwargs: dict[str, Any]) -> TaskResult[P, R]:
        if task.backend != self.alias:  # or else it was validated here when it was made
            self.validate_task(task)
        home = home_of(self.alias)
        args, kwargs = [plain(value) for value in args], {name: plain(value) for name, value in kwargs.items()}
        prepared = home.declare(task).prepare(task, args, kwargs)
        result: TaskResult[P, R] = TaskResult(
            task=task if task.backend == self.alias else task.using(backend=self.alias),
            id="",
            status=TaskResultStatus.READY,
            enqueued_at=None,
            started_at=None,
            last_attempted_at=None,
            finished_at=None,
            args=args,
            kwargs=kwargs,
            backend=self.alias,
            errors=[],
            worker_ids=[],
        )

        def on_stored(job: Job[Any]) -> None:
            object.__setattr__(result, "id", job.id)
            object.__setattr__(result, "enqueued_at", moment(stamp_of(job.id)))
            if not job.duplicate:
                task_enqueued.send(type(self), task_result=result)

        if promised := commits.send(home, prepared, on_stored):
            object.__setattr__(result, "id", promised)
        return result

    def get_result(self, result_id: str) -> TaskResult[..., Any]:
        if not self.supports_get_result:
            return super().get_result(result_id)
        home = home_of(self.alias)
        row = commits.uncommitted(home, result_id)
        if row is None and (job := home.app.jobs.get(str(result_id))) is not None:
            row = job._row
        if row is None or (declared := home.find(row.name)) is None:
            raise TaskResultDoesNotExist(result_id)
        return declared.result_of(row)

    def check(self, **kwargs: Any) -> list[checks.CheckMessage]:
        try:
            home_of(self.alias).discover()
        except (StokerError, ImproperlyConfigured) as error:
            return [checks.Error(str(error), obj=f"TASKS[{self.alias!r}]", id="stoker.E001")]
        return []
