"""A backend for `django.tasks`. Settings may import this module, so it leaves Django's own until they are needed.

backend    what Django calls: enqueue and get_result
homes      the App behind each entry of TASKS
databases  from an entry of DATABASES to a store's URL
discovery  finding the project's tasks
declared   a Django task as a Stoker task, and its jobs as results
commits    jobs and Django's transactions
runs       one run, with its signals and its database connections
urls       the dashboard
project    the app by an address, for a worker's processes and the `stoker` command
"""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any, Unpack

lazy from django.tasks import Task as DjangoTask

from stoker.errors import ConfigError
from stoker.options import QueueOptions, checked
lazy from stoker.app import App
lazy from stoker.contrib.django.backend import StokerBackend
lazy from stoker.contrib.django.declared import OPTIONS, refuse_djangos_own
lazy from stoker.contrib.django.homes import home_of
lazy from stoker.task import Task

__all__ = ["StokerBackend", "get_app", "options", "stoker_task"]


BACKEND_VARIABLE = "STOKER_DJANGO_BACKEND"

if find_spec("django") is None or find_spec("django.tasks") is None:
    raise ConfigError("stoker.contrib.django needs Django 6.1 or later. Install stoker[django].")


def get_app(backend: str = "default") -> App:
    """The App behind an entry of TASKS, with the tasks that have been imported so far."""
    home = home_of(backend)
    home.declare_known()
    return home.app


def stoker_task(task: DjangoTask[..., Any]) -> Task[..., Any, Any]:
    """The Stoker task behind a Django task, for schedules, flows and bulk enqueue."""
    return home_of(task.backend).declare(task).variant_for(task)


def options[F](**given: Unpack[QueueOptions]) -> Callable[[F], F]:
    """Give a task Stoker's options, above or below `@task`. Other backends ignore them."""
    refuse_djangos_own("options()", given)
    checked("a task", given, QueueOptions)

    def mark(task: F) -> F:
        function = getattr(task, "func", task)
        setattr(function, OPTIONS, getattr(function, OPTIONS, {}) | dict(given))
        return task

    return mark
