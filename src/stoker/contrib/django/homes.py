"""The App behind each entry of TASKS. Django makes a backend for every thread and request, and they share it."""

import functools
import threading
from collections.abc import Mapping
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.core.signals import setting_changed
from django.db import DEFAULT_DB_ALIAS, connections
from django.db.backends.base.base import NO_DB_ALIAS
from django.db.backends.signals import connection_created
from django.dispatch import receiver
from django.tasks import DEFAULT_TASK_QUEUE_NAME, task_backends
from django.tasks import Task as DjangoTask
from django.utils.module_loading import import_string

from stoker import checks
from stoker.app import App
from stoker.contrib.django import discovery, runs
from stoker.contrib.django.databases import url_of
from stoker.contrib.django.declared import OPTIONS, Declared, refuse_djangos_own
from stoker.errors import ConfigError
from stoker.job import Job
from stoker.options import QueueOptions, checked
lazy from stoker.contrib.django.backend import StokerBackend

_homes: dict[str, Home] = {}
_lock = threading.RLock()


class Home:
    def __init__(self, alias: str, sender: type, params: Mapping[str, Any]) -> None:
        self.alias, self._sender, self._where = alias, sender, f"TASKS[{alias!r}]"
        options = dict(params.get("OPTIONS", {}))
        refuse_djangos_own(self._where, options)
        self.database = checks.one_of(
            "an entry of DATABASES", options.pop("database", DEFAULT_DB_ALIAS), [*connections]
        )
        self._imports = self._take(options, "imports", [], list | tuple)
        self._of_tasks = self._take(options, "tasks", {}, Mapping)
        of_queues = self._take(options, "queues", {}, Mapping)
        self._queues = list(params.get("QUEUES", [DEFAULT_TASK_QUEUE_NAME]))
        self._declared: dict[str, Declared] = {}
        self._has_discovered = False

        self._name, self._url, self._earlier_urls = None, "", set[str]()
        self._follows = "url" not in options
        if self._follows:
            self._name, self._url = connections.settings[self.database]["NAME"], url_of(self.database)
        elif not options["url"]:
            raise ConfigError(f"{self._where}: 'url' is empty. Leave it out to use the project's database.")
        self.app = App(options.pop("url", self._url), **options)
        for name in self._queues:
            self.app.queue(name)
        for name, given in of_queues.items():
            refuse_djangos_own(f"queue {name!r}", given)
            self.app.queue(checks.one_of("one of QUEUES", name, self._queues) if self._queues else name, **given)
        for event in ("completed", "failed", "cancelled"):
            self.app.on(event)(self._announce_end)

    def _take(self, options: dict[str, Any], name: str, default: object, kind: Any) -> Any:
        value = options.pop(name, default)
        is_of_dicts = not isinstance(value, Mapping) or all(isinstance(each, Mapping) for each in value.values())
        if not (isinstance(value, kind) and is_of_dicts):
            expected = "a dict of options for each name" if kind is Mapping else "a list of modules"
            raise ConfigError(f"{self._where}: {name!r} should be {expected}, got {checks.shown(value)}.")
        return value

    @property
    def shares_database(self) -> bool:
        """Whether a transaction of Django's can hold a job."""
        return self.app.settings.url == self._url != "memory://"

    def follow_database(self) -> None:
        """The test runner renames the database. An app that someone has pointed elsewhere stays there."""
        if not self._follows:
            return
        if (name := connections.settings[self.database]["NAME"]) != self._name:
            with _lock:
                self._earlier_urls.add(self._url)
                self._url, self._name = url_of(self.database), name
                self._earlier_urls.discard(self._url)
        if self.app.settings.url in self._earlier_urls:
            with _lock:
                if self.app.settings.url in self._earlier_urls:
                    self.app.reconfigure(url=self._url)

    def declare(self, task: DjangoTask[..., Any]) -> Declared:
        name = task.module_path
        if (declared := self._declared.get(name)) is not None and declared.task.func is task.func:
            return declared
        with _lock:
            discovery.remember(task)
            task = discovery.known[name]
            given = getattr(task.func, OPTIONS, {}) | dict(self._of_tasks.get(name, {}))
            refuse_djangos_own(name, given)
            checked(name, given, QueueOptions)
            is_ours = not self._queues or task.queue_name in self._queues
            given |= {"queue": task.queue_name if is_ours else self._queues[0], "priority": int(task.priority)}
            runner_for = functools.partial(runs.runner_for, self._sender)
            declared = self._declared[name] = Declared(self.app, self.alias, task, given, runner_for)
            return declared

    def declare_known(self) -> None:
        for task in list(discovery.known.values()):
            self.declare(task)

    def discover(self) -> None:
        """Import and declare every task of the project."""
        if not self._has_discovered:
            discovery.discover(self._imports)  # with no lock held, as a module that is being imported may need it
            for name in self._of_tasks:
                checks.one_of(f"a task of this project, in {self._where}", name, discovery.known)
            self._has_discovered = True
        self.declare_known()

    def find(self, name: str) -> Declared | None:
        if name not in discovery.known:
            self.discover()
        return self.declare(discovery.known[name]) if name in discovery.known else None

    def _announce_end(self, job: Job[Any]) -> None:
        if declared := self._declared.get(job.name):
            runs.announce_end(self._sender, declared, job._row)


def _class_of(alias: str) -> type | None:
    """The class of an entry of TASKS, if it is ours."""
    kind = import_string(task_backends.settings[alias]["BACKEND"])
    return kind if issubclass(kind, StokerBackend) else None


def home_of(alias: str) -> Home:
    if (home := _homes.get(alias)) is None:
        if alias not in task_backends.settings or (kind := _class_of(alias)) is None:
            raise ImproperlyConfigured(f"TASKS[{alias!r}]['BACKEND'] should be 'stoker.contrib.django.StokerBackend'.")
        with _lock:
            if (home := _homes.get(alias)) is None:
                home = _homes[alias] = Home(alias, kind, task_backends.settings[alias])
    home.follow_database()
    return home


def _holds_jobs(database: str) -> bool:
    entries = {alias: params.get("OPTIONS", {}) for alias, params in task_backends.settings.items()}
    return any(
        "url" not in options and options.get("database", DEFAULT_DB_ALIAS) == database and _class_of(alias)
        for alias, options in entries.items()
    )


@receiver(connection_created)
def _on_connection(connection: Any, **_: object) -> None:
    for home in list(_homes.values()):
        if connection.alias == NO_DB_ALIAS:  # to drop or copy a test database, which our idle connections would prevent
            home.app.close()
        elif connection.alias == home.database:
            home.follow_database()
    # A transaction that reads and then writes fails at once if anyone has written in between, and workers write
    # all the time. One that begins by taking the lock waits its turn.
    if connection.vendor == "sqlite" and connection.transaction_mode is None and _holds_jobs(connection.alias):
        connection.transaction_mode = "IMMEDIATE"


@receiver(setting_changed)
def _on_setting(setting: str, **_: object) -> None:
    while setting == "TASKS" and _homes:
        _homes.popitem()[1].app.close()
