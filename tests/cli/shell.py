"""Runs commands: quick ones through click's runner, and the rest as real processes."""

import json
import subprocess
import sys
from contextlib import suppress

import psutil
from click.testing import CliRunner

from stoker.cli import main
from stoker.loading import load_app
from tests.support.places import wait_for
from tests.support.reaper import Reaper

STOKER = (sys.executable, "-m", "stoker")

SHOP = """\
import time
from decimal import Decimal
from pathlib import Path

from stoker import App, Backoff, current_job

app = App()


@app.task(queue="mail")
def welcome(to: str, coupon: int = 0) -> str:
    return f"Hello {to}"


@app.task
def charge(amount: Decimal) -> Decimal:
    return amount


@app.task(attempts=2, backoff=Backoff.fixed(0))
def explode(why: str) -> None:
    raise RuntimeError(f"{why} on run {current_job().attempt}")


@app.task
def linger() -> None:
    Path("started").touch()
    while not Path("released").exists():
        time.sleep(0.01)
"""


class Running:
    def __init__(self, arguments, folder, number):
        self._out, self._err = folder / f"{number}.out", folder / f"{number}.err"
        self.reaper = Reaper()
        with self._out.open("wb") as out, self._err.open("wb") as err:
            self.process = psutil.Popen([*STOKER, *arguments], stdout=out, stderr=err, start_new_session=True)
        self.reaper.guard(self.process.pid)

    @property
    def stdout(self):
        return self._out.read_text("utf-8")

    @property
    def stderr(self):
        return self._err.read_text("utf-8")

    def ready(self, times=1):
        wait_for(lambda: self.stdout.count("\nReady") >= times, 40, "the worker's banner")
        return self

    def wait(self):
        return self.process.wait(40)

    def descendants(self):
        return self.process.children(recursive=True)


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


class Shell:
    def __init__(self, folder, monkeypatch):
        self.folder = folder
        self._started, self._apps = [], []
        (folder / "shop.py").write_text(SHOP)
        monkeypatch.chdir(folder)
        monkeypatch.setattr(sys, "path", list(sys.path))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for running in self._started:
            with suppress(psutil.NoSuchProcess):
                for process in [running.process, *running.descendants()]:
                    process.kill()
            running.reaper.close()
            running.wait()
        for app in self._apps:
            app.close()
        sys.modules.pop("shop", None)

    def load(self):
        sys.modules.pop("shop", None)
        self._apps.append(load_app("shop:app"))
        return self._apps[-1]

    def run(self, *arguments, status=0, input=None):
        sys.modules.pop("shop", None)  # each command gets an app of its own
        result = CliRunner().invoke(main, arguments, input=input, catch_exceptions=False, color=True)
        assert result.exit_code == status, result.output
        return result

    def json(self, *arguments, **options):
        return json.loads(self.run(*arguments, "--json", **options).stdout)

    def error(self, *arguments, status=1, **options):
        """The one line that a failing command prints."""
        result = self.run(*arguments, status=status, **options)
        assert result.stdout == ""
        (line,) = result.stderr.splitlines()
        return line

    def start(self, *arguments):
        self._started.append(Running(arguments, self.folder, len(self._started)))
        return self._started[-1]

    def finish(self, *arguments):
        return subprocess.run([*STOKER, *arguments], capture_output=True, text=True, timeout=60)
