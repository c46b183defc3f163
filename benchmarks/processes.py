"""A client or a worker as a child process, and waiting on it without using a core."""

import contextlib
import os
import select
import signal
import subprocess
import time
from pathlib import Path

from benchmarks.environments import ROOT

PATIENCE = 60  # seconds without news before a measurement is given up


class Failed(Exception):
    """The measurement has no figure to give."""


class Process:
    def __init__(self, command: list[str], variables: dict[str, str], log: Path, *, piped: bool) -> None:
        self._log = log
        with log.open("wb") as file:
            self.popen = subprocess.Popen(
                command,
                cwd=ROOT,
                env=variables,
                stdin=subprocess.PIPE if piped else subprocess.DEVNULL,
                stdout=subprocess.PIPE if piped else file,
                stderr=file,
                bufsize=0,
                start_new_session=True,  # so that its children can be ended with it
            )

    def failure(self, what: str) -> Failed:
        last_lines = self._log.read_text(errors="replace").splitlines()[-30:]
        return Failed("\n".join([f"the {self._log.stem} {what}", *last_lines]))

    def read_lines(self, descriptor: int) -> list[bytes]:
        """Block until this process, or a child of it, has written whole lines to the pipe."""
        deadline = time.monotonic() + PATIENCE
        data = b""
        while not data.endswith(b"\n"):
            if select.select([descriptor], [], [], 1)[0] and (chunk := os.read(descriptor, 65536)):
                data += chunk
            elif self.popen.poll() is not None:
                raise self.failure(f"exited with status {self.popen.returncode}")
            elif time.monotonic() > deadline:
                raise self.failure(f"was silent for {PATIENCE} s")
        return data.splitlines()

    def stop(self) -> None:
        with self.popen:
            self.popen.terminate()
            # Some peers wait out a long poll, and the store is about to be thrown away.
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.popen.wait(0.5)
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.popen.pid, signal.SIGKILL)
