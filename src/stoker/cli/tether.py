"""A worker that another command starts, and that cannot outlive it."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import IO

lazy import psutil

from stoker.threads import start_thread

_OWNER = "STOKER_OWNER_PID"
_SHORT_GRACE = 2.0
_TIME_TO_DIE = 5.0


class Tethered:
    """It has a process group of its own. Otherwise one Ctrl-C would reach it twice: directly, and through us."""

    def __init__(self, arguments: Sequence[str], output: IO[bytes] | None = None) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "stoker", *arguments],
            env={**os.environ, _OWNER: str(os.getpid())},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )

    def ask_to_stop(self) -> None:
        """The first time drains, and the second stops at once."""
        self.process.send_signal(getattr(signal, "CTRL_BREAK_EVENT", signal.SIGTERM))

    def stop_soon(self) -> None:
        for patience in (_SHORT_GRACE, _TIME_TO_DIE):
            self.ask_to_stop()
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(patience)
                return
        self.process.kill()
        self.process.wait()


def follow_owner() -> bool:
    """Say whether this process is tethered. If so, it stops when its owner is gone, even by kill -9."""
    owner = os.environ.pop(_OWNER, None)
    if owner is not None:
        start_thread("tether", lambda: _stop_after(int(owner)))
    return owner is not None


def _stop_after(pid: int) -> None:
    with suppress(psutil.NoSuchProcess):
        owner = psutil.Process(pid)
        while owner.is_running() and owner.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.2)
    for patience in (_SHORT_GRACE, _TIME_TO_DIE):
        signal.raise_signal(signal.SIGTERM)
        time.sleep(patience)
    os._exit(1)
