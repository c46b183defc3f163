"""Where things are defined: the app at an address such as "module:attribute", an app's address, a function's origin."""

import importlib
import os
import sys
from collections.abc import Callable
from pathlib import Path

from stoker.errors import ConfigError
lazy from stoker.app import App

_SCRIPT_NAMES = ("__main__", "__mp_main__")


def _as_module(path: Path) -> tuple[Path, str]:
    """The folder to import a file from, and its name there."""
    folder, parts = path.absolute().parent, [] if path.stem == "__init__" else [path.stem]
    while (folder / "__init__.py").exists():
        folder, parts = folder.parent, [folder.name, *parts]
    return folder, ".".join(parts)


def module_name(name: str) -> str:
    """The name that a module has when it is imported, even if it is being run as a script."""
    module = sys.modules.get(name)
    if name not in _SCRIPT_NAMES or module is None:
        return name
    if module.__spec__ is not None:
        return module.__spec__.name
    file = getattr(module, "__file__", None)
    return _as_module(Path(file))[1] if file else name


def origin_of(function: Callable[..., object]) -> object:
    """Equal for a definition that is run again, as by a notebook or a reload. Only its name can tell that."""
    name = getattr(function, "__qualname__", "<lambda>")
    return function if name.endswith("<lambda>") else (function.__module__, name)


def load_app(address: str) -> App:
    """Import "shop:app", "shop" or "path/to/shop.py:app". If the module raises, that error is the cause."""
    source, _, attribute = address.rpartition(":")
    if not source or not attribute.isidentifier():
        source, attribute = address, "app"
    folder, name = _as_module(Path(source)) if source.endswith(".py") else (Path(os.getcwd()), source)
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    try:
        module = importlib.import_module(name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise ConfigError(f"There is no module {name!r} in {folder} or on Python's path.") from None
        raise ConfigError(f"Importing {name!r} failed: {type(error).__name__}: {error}") from error
    app = getattr(module, attribute, None)
    if not isinstance(app, App):
        apps = [f"{source}:{found}" for found, value in vars(module).items() if isinstance(value, App)]
        advice = f"Did you mean {apps[0]}?" if apps else "It has no App at all."
        raise ConfigError(f"{name!r} has no App named {attribute!r}. {advice}")
    return app


def address_of(app: App) -> str | None:
    """Where another process can import this app with all of its tasks, if it can."""
    homes = {task.function.__module__ for task in app.tasks.values()}
    is_nested = any("<locals>" in getattr(task.function, "__qualname__", "") for task in app.tasks.values())
    if is_nested or homes & set(_SCRIPT_NAMES):
        return None
    for home in sorted(homes):
        for attribute, value in vars(sys.modules.get(home, os)).items():
            if value is app:
                return f"{home}:{attribute}"
    return None
