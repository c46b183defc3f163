"""Imports point one way: the command line and the server, then the public API, then the engine, then the stores."""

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


# From the top down. A module may import from its own layer and those below.
LAYERS = [
    ("stoker.cli", "stoker.demo", "stoker.__main__", "stoker.contrib.django.management"),
    ("stoker.contrib",),
    ("stoker.web",),
    ("stoker",),  # the public API and the worker, which runs its tasks
    ("stoker.engine",),
    ("stoker.checks", "stoker.masking", "stoker.signatures"),
    ("stoker.stores",),
    ("stoker.errors", "stoker.forks", "stoker.threads"),
]
UPWARD = {
    ("stoker.app", "stoker.web"),  # inside app.asgi()
    ("stoker.errors", "stoker.job"),  # for annotations
    ("stoker.engine.retention", "stoker.options"),
}


def layer_of(name):
    return max((len(top), number) for number, tops in enumerate(LAYERS) for top in tops if is_within(name, top))[1]


def test_imports_point_down():
    upward = [(module, name) for module, name in imports() if layer_of(name) < layer_of(module)]
    allowed = [
        (module, name) for module, name in upward for each, top in UPWARD if each == module and is_within(name, top)
    ]
    assert sorted(set(upward) - set(allowed)) == []
    assert {module for module, _ in allowed} == {module for module, _ in UPWARD}
