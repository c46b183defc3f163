"""Install each system apart from the others, so that no pin of one reaches another."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from dataclasses import dataclass
from pathlib import Path

from benchmarks.systems import EXTRAS, STOKER, System

ROOT = Path(__file__).resolve().parent.parent
PEERS = ROOT / "benchmarks" / ".peers"


class NotInstalled(Exception):
    pass


@dataclass(frozen=True)
class Environment:
    system: System
    folder: Path

    @property
    def interpreter(self) -> str:
        return "node" if self.system.node else str(self.folder / "bin" / "python")

    @property
    def client(self) -> list[str]:
        script = ["benchmarks/runtime/client.mjs"] if self.system.node else ["-m", "benchmarks.runtime.client"]
        return [self.interpreter, *script, self.system.adapter]

    @property
    def variables(self) -> dict[str, str]:
        return {**os.environ, "PYTHONPATH": str(ROOT), "NODE_PATH": str(self.folder / "node_modules")}

    def version(self) -> str:
        name = self.system.name
        if self.system.node:
            package = json.loads((self.folder / "node_modules" / name / "package.json").read_text())
            return f"{package['version']} on Node {output('node', '--version').removeprefix('v')}"
        code = f"from importlib.metadata import version; print(version({name!r}))"
        return f"{output(self.interpreter, '-c', code)} on {output(self.interpreter, '--version')}"


def install(system: System, python: str) -> Environment:
    environment = Environment(system, PEERS / system.name)
    receipt = environment.folder / "installed.json"
    wanted = _recipe(system, python)
    if receipt.exists() and receipt.read_text() == wanted:
        return environment

    print(f"installing {system.name}", file=sys.stderr)
    shutil.rmtree(environment.folder, ignore_errors=True)
    environment.folder.mkdir(parents=True)
    if system.node:
        output("npm", "install", "--no-package-lock", "--prefix", str(environment.folder), *system.packages)
    else:
        output(python, "-m", "venv", str(environment.folder))
        output(environment.interpreter, "-m", "pip", "install", "--quiet", "uvloop", *system.packages)
    receipt.write_text(wanted)
    return environment


def _recipe(system: System, python: str) -> str:
    """Everything that, once changed, calls for a new environment."""
    recipe: list[object] = [system.packages, None if system.node else python]
    if system is STOKER:
        project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
        extras = project["optional-dependencies"]
        recipe += [str(ROOT), project["dependencies"], *[extras[name] for name in EXTRAS]]
    return json.dumps(recipe)


def output(*command: str) -> str:
    try:
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    except OSError as error:
        raise NotInstalled(f"{command[0]}: {error.strerror}") from None
    if done.returncode:
        lines = done.stderr.strip().splitlines() or [f"{command[0]} exited with status {done.returncode}"]
        errors = [line for line in lines if "error" in line.lower()]
        raise NotInstalled((errors or lines)[-1])
    return done.stdout.strip()
