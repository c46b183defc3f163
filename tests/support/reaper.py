"""Ends a process group if the process that started it dies without doing so.

This file runs as a script beside the owner. Linux's parent-death signal would not do: it fires when the
starting *thread* ends, and removes no files.
"""

import os
import select
import sys
import time

# The tests start hundreds of reapers, and nearly all end without needing these.
lazy import contextlib
lazy import shutil
lazy import signal
lazy import subprocess


class Reaper:
    """A server's `folder` is deleted too."""

    def __init__(self, folder: os.PathLike | None = None) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-IS", __file__, str(os.getpid()), folder or ""],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )

    def guard(self, leader: int) -> None:
        """From now on, the group that this process leads; or none, for 0."""
        self._process.stdin.write(b"%d\n" % leader)

    def close(self) -> None:
        with self._process:
            self._process.kill()


def _watch(owner: int) -> int:
    """Return the last pid reported before the owner went away."""
    pid = 0
    while True:
        if select.select([0], [], [], 0.5)[0]:
            lines = os.read(0, 4096).split()
            if not lines:
                return pid
            pid = int(lines[-1])
        elif os.getppid() != owner:  # a fork of the owner may be keeping the pipe open
            return pid


def _end(leader: int, is_server: bool) -> None:
    with contextlib.suppress(ProcessLookupError):
        if is_server:  # this lets PostgreSQL end its backends and free its shared memory
            os.kill(leader, signal.SIGQUIT)
            for _ in range(100):
                time.sleep(0.01)
                os.kill(leader, 0)
        os.killpg(leader, signal.SIGKILL)


if __name__ == "__main__":
    _, owner, folder = sys.argv
    if leader := _watch(int(owner)):
        _end(leader, is_server=bool(folder))
    if folder:
        shutil.rmtree(folder, ignore_errors=True)
