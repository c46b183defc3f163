"""Finding the project's tasks. What is imported depends on the project's code and settings, and never on a job."""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from django.apps import apps
from django.conf import settings
from django.tasks import Task

known: dict[str, Task[..., Any]] = {}  # by name, each as it was first seen

_DECORATED = re.compile(rb"^@(?:\w+\.)*task\b", re.MULTILINE)
_NOT_SEARCHED = re.compile(r"migrations|node_modules|__pycache__|tests?|test_\w*|\w*_tests?|conftest")


def remember(task: Task[..., Any]) -> None:
    first = known.get(name := task.module_path)
    if first is None or first.func is not task.func:
        known[name] = task


def discover(imports: Iterable[str]) -> None:
    names = [*_task_modules(config.name, config.path) for config in apps.get_app_configs()]
    for name in filter(None, [*imports, *names, getattr(settings, "ROOT_URLCONF", None)]):
        import_module(name)
    # A task that was declared for another backend can still be sent here, with `using(backend=...)`.
    for module in list(sys.modules.values()):
        if issubclass(type(module), ModuleType):
            for value in list(object.__getattribute__(module, "__dict__").values()):
                if issubclass(type(value), Task):  # `isinstance` would wake lazy objects
                    known.setdefault(value.module_path, value)


def _task_modules(package: str, root: str) -> Iterator[str]:
    """An app's `tasks` module or package, and any other of its modules that uses Django's `@task`."""
    if package.startswith(("django.", "stoker.")):
        return
    for folder, folders, files in os.walk(root):
        folders[:] = sorted(name for name in folders if _is_searched(name) and not _is_environment(Path(folder, name)))
        within = Path(folder).relative_to(root).parts
        for stem in sorted(name[:-3] for name in files if name.endswith(".py") and _is_searched(name[:-3])):
            parts = [*within, stem]
            if stem != "__main__" and (parts[0] == "tasks" or _declares_tasks(Path(folder, f"{stem}.py"))):
                yield ".".join([package, *parts]).removesuffix(".__init__")


def _is_searched(name: str) -> bool:
    return name.isidentifier() and not _NOT_SEARCHED.fullmatch(name)


def _is_environment(folder: Path) -> bool:
    return (folder / "pyvenv.cfg").exists()


def _declares_tasks(file: Path) -> bool:
    source = file.read_bytes()
    return (b"django.tasks" in source or b"django import tasks" in source) and _DECORATED.search(source) is not None
