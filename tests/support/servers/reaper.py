"""Run as a script: cleans up after one server if the process that owns it dies without doing so.

The arguments are the owner's pid and the server's folder. Each line of input is the server's
current pid, or 0 while it is stopped. Linux's parent-death signal would not do: it fires when the
starting *thread* ends, and removes no files.
"""

import contextlib
import os
import select
import shutil
import signal
import sys
import time


def watch(owner: int) -> int:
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


def end(pid: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        # SIGQUIT first: it lets PostgreSQL end its backends and free its shared memory.
        os.kill(pid, signal.SIGQUIT)
        for _ in range(100):
            time.sleep(0.01)
            os.kill(pid, 0)
        os.killpg(pid, signal.SIGKILL)


if __name__ == "__main__":
    if server := watch(int(sys.argv[1])):
        end(server)
    shutil.rmtree(sys.argv[2], ignore_errors=True)
