"""Imports point one way: the command line, then the public API and the engine, then the stores."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import stoker

SOURCE = Path(stoker.__file__).parent


def imports():
    """Each module of ours with each name of ours that it imports, inside functions too."""
    for path in sorted(SOURCE.rglob("*.py")):
        parts = path.relative_to(SOURCE.parent).with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                names = [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                base = resolve_name("." * node.level + (node.module or ""), ".".join(parts[:-1]))
                names = [f"{base}.{alias.name}" for alias in node.names]
            else:
                continue
            yield from ((".".join(parts), name) for name in names if is_within(name, "stoker"))


def is_within(name, *packages):
    return any(f"{name}.".startswith(f"{package}.") for package in packages)


def test_stores_know_nothing_of_the_engine():
    of_stores = [(module, name) for module, name in imports() if is_within(module, "stoker.stores")]
    allowed = ("stoker.stores", "stoker.errors", "stoker.threads")
    assert of_stores
    assert [(module, name) for module, name in of_stores if not is_within(name, *allowed)] == []


def test_the_library_knows_nothing_of_the_command_line():
    top = ("stoker.cli", "stoker.demo", "stoker.__main__", "stoker.contrib.django.management")
    users = [module for module, name in imports() if is_within(name, *top)]
    assert users
    assert [module for module in users if not is_within(module, *top)] == []
