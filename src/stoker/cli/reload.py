"""The outer process of `stoker worker --reload`. It never imports the app, so no broken file can end it."""

import os
import signal
import time
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import cache_from_source

from stoker.cli.output import remark
from stoker.cli.tether import Tethered
from stoker.worker.standalone import STOP_SIGNALS

_POLL = 0.25
_SKIPPED = {"node_modules", "__pycache__", "site-packages"}
_MARKS_OF_AN_ENVIRONMENT = {"pyvenv.cfg", "conda-meta"}

Snapshot = dict[str, tuple[int, int]]


def snapshot(root: str) -> Snapshot:
    """The time and size of each source file under a folder."""
    found = {}
    for folder, folders, files in os.walk(root):
        if folder != root and _MARKS_OF_AN_ENVIRONMENT.intersection(folders + files):
            folders.clear()
            continue
        folders[:] = [name for name in folders if not name.startswith(".") and name not in _SKIPPED]
        for name in files:
            if name.endswith(".py") and not name.startswith("."):
                with suppress(OSError):  # an editor is replacing it
                    stat = os.stat(path := os.path.join(folder, name))
                    found[path] = stat.st_mtime_ns, stat.st_size
    return found


class Reloader:
    def __init__(self, arguments: Sequence[str]) -> None:
        self._arguments, self._root = arguments, os.getcwd()
        self._seen = snapshot(self._root)
        self._worker: Tethered | None = None
        self._is_stopping = False

    def run(self) -> int:
        """Keep a worker running on the newest code until a signal comes, and return the exit status."""
        for number in STOP_SIGNALS:
            signal.signal(number, self._pass_on)
        while not self._is_stopping:
            self._worker = None
            worker = self._worker = Tethered(self._arguments)
            if self._is_stopping:  # the signal came too early to be passed on
                worker.ask_to_stop()
            if not (changed := self._wait_for_change(worker)):
                return max(worker.process.wait(), 0)
            remark(f"{os.path.relpath(changed[0], self._root)} changed. Restarting the worker.")
            worker.stop_soon()
            # Bytecode records its source's time in whole seconds, and would hide a quick edit of the same size.
            for path in changed + self._changes():
                with suppress(OSError):
                    os.remove(cache_from_source(path))
        return 0

    def _pass_on(self, *_: object) -> None:
        self._is_stopping = True
        if self._worker is not None:
            self._worker.ask_to_stop()

    def _wait_for_change(self, worker: Tethered) -> list[str]:
        is_alive = True
        while True:
            time.sleep(_POLL)
            status = worker.process.poll()
            if self._is_stopping:
                return []
            if is_alive and status is not None:
                is_alive = False
                remark(f"The worker ended with status {status}. Waiting for a file to change.")
            if changed := self._changes():
                return changed

    def _changes(self) -> list[str]:
        before, self._seen = self._seen, snapshot(self._root)
        return sorted({path for path, _ in before.items() ^ self._seen.items()})
