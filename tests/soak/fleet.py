"""The workers: real `stoker worker` commands, each leading a process group."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.places import wait_for
from tests.support.reaper import Reaper

from . import ledger
from .settings import CONCURRENCY, GRACE, LEASE, PATIENCE

_ROOT = Path(__file__).parents[2]


class Seat:
    """A place for one worker at a time. Each life has its own name and log."""

    def __init__(self, index: int, url: str, processes: int, folder: Path, incidents: list[str]) -> None:
        self.index, self.name = index, ""
        self._url, self._processes, self._folder, self._incidents = url, processes, folder, incidents
        self._lives = 0
        self._process: subprocess.Popen | None = None
        self._reaper = Reaper()

    @property
    def _log(self) -> Path:
        return self._folder / f"worker-{self.name}.log"

    def launch(self) -> None:
        self._lives += 1
        self.name = f"{self.index}.{self._lives}"
        options = {"processes": self._processes, "concurrency": CONCURRENCY, "grace": GRACE, "lease": LEASE}
        flags = [word for name, value in options.items() for word in (f"--{name}", str(value))]
        variables = {
            "STOKER_URL": self._url,
            ledger.FOLDER_VARIABLE: str(self._folder / "ledger"),
            ledger.WORKER_VARIABLE: self.name,
        }
        with open(self._log, "wb") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "stoker", "worker", "tests.soak.tasks:app", "--log-level", "warning", *flags],
                cwd=_ROOT,
                env=os.environ | variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._reaper.guard(self._process.pid)

    def attend(self) -> None:
        """Return once a worker is ready here."""
        wait_for(self._is_ready, PATIENCE, f"the worker of seat {self.index} to be ready")

    def _is_ready(self) -> bool:
        has_exited = self._process.poll() is not None
        with open(self._log, errors="replace") as log:
            was_ready = any(line.startswith("Ready") for line in log)
        if not has_exited:
            return was_ready
        # A worker may refuse to start while the store is away, but once ready it must outlive anything.
        if was_ready:
            self._incidents.append(f"worker {self.name} exited unasked, with status {self._process.returncode}")
        time.sleep(0.2)
        self.launch()
        return False

    def signal(self, number: signal.Signals) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, number)

    def kill(self) -> None:
        self.signal(signal.SIGKILL)
        self._process.wait()

    def terminate(self) -> int:
        self._process.terminate()
        try:
            self._process.wait(PATIENCE)
        except subprocess.TimeoutExpired:
            self._incidents.append(f"worker {self.name} was still there {PATIENCE:g} s after SIGTERM")
            self.kill()
        return self._process.returncode

    def children(self) -> list[psutil.Process]:
        """The busiest first."""
        files = {
            child: ledger.file_of(self._folder / "ledger", self.name, child.pid)
            for child in psutil.Process(self._process.pid).children()
        }
        sizes = {child: path.stat().st_size if path.exists() else 0 for child, path in files.items()}
        return sorted(sizes, key=sizes.get, reverse=True)

    def close(self) -> None:
        if self._process is not None and self._process.returncode is None:
            self.kill()
        self._reaper.close()
