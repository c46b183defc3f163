"""The life cycle that every single-process server shares."""

import contextlib
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Self

import psutil

from ..reaper import Reaper
from .ports import Port
from .waiting import wait_until


class ServerFailed(Exception):
    """A server did not come up. The message ends with its log."""


class Server(ABC):
    """Runs from `start()` or `with` until `close()`. Its port and data outlive `stop()` and `kill()`."""

    refuses_root = False
    stop_signal = signal.SIGTERM  # shut down cleanly
    close_signal = signal.SIGKILL  # the data is about to be deleted

    directory: Path
    port: int

    def __init__(self) -> None:
        self._process: subprocess.Popen | None = None
        self._cleanup: contextlib.ExitStack | None = None

    @abstractmethod
    def _prepare(self) -> None:
        """Fill the new directory."""

    @abstractmethod
    def _command(self) -> list[str | Path]: ...

    @abstractmethod
    def _is_ready(self) -> bool: ...

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *exc_info) -> None:
        self.close()

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    @property
    def pid(self) -> int:
        return self._process.pid

    def log(self) -> str:
        return (self.directory / "log").read_text(errors="replace")

    def start(self) -> Self:
        """Return once the server answers. Does nothing if it is running."""
        if self._cleanup is None:
            self._first_start()
        elif not self.running:
            self._launch()
        return self

    def stop(self) -> None:
        self._end(self.stop_signal)

    def kill(self) -> None:
        self._end(signal.SIGKILL)

    def restart(self, kill: bool = False) -> None:
        self._end(signal.SIGKILL if kill else self.stop_signal)
        self.start()

    def close(self) -> None:
        """End the server, and any replica made from it, and delete their data."""
        cleanup, self._cleanup = self._cleanup, None
        if cleanup is not None:
            cleanup.close()

    def _first_start(self) -> None:
        for tries_left in reversed(range(5)):
            try:
                self._allocate()
                self._prepare()
                self._launch()
                return
            except BaseException as error:
                self.close()
                # Reserving a port keeps other tests off it, but not other programs.
                if not (tries_left and "already in use" in str(error)):
                    raise

    def _allocate(self) -> None:
        self._cleanup = contextlib.ExitStack()
        self.port = self._reserve_port()
        self.directory = Path(tempfile.mkdtemp(prefix=f"stoker-{type(self).__name__.lower()}-"))
        self._cleanup.callback(shutil.rmtree, self.directory, ignore_errors=True)
        if account := self._account():
            os.chown(self.directory, account["user"], account["group"])
        self._reaper = Reaper(self.directory)
        self._cleanup.callback(self._reaper.close)
        self._cleanup.callback(self._end, self.close_signal)

    def _reserve_port(self) -> int:
        port = Port()
        self._cleanup.callback(port.release)
        return port.number

    def _account(self) -> dict:
        """The `Popen` arguments that drop root, where that is needed."""
        if not self.refuses_root or os.geteuid() != 0:
            return {}
        nobody = pwd.getpwnam("nobody")
        return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

    def _write(self, name: str, text: str) -> Path:
        path = self.directory / name
        path.write_text(text)
        path.chmod(0o644)  # the server may run as another user, whatever our umask
        return path

    def _spawn(self, command: list[str | Path]) -> subprocess.Popen:
        with open(self.directory / "log", "ab") as log:
            return subprocess.Popen(
                command,
                cwd=self.directory,
                # The developer's own PGHOST, PGDATA and so on must not reach a test server.
                env={name: value for name, value in os.environ.items() if not name.startswith("PG")},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,  # out of reach of tests that signal a process group
                **self._account(),
            )

    def _run(self, *command: str | Path) -> None:
        if self._spawn(list(command)).wait() != 0:
            raise ServerFailed(f"{command[0]} failed:\n{self.log()[-3000:]}")

    def _launch(self) -> None:
        self._process = self._spawn(self._command())
        self._reaper.guard(self.pid)
        with contextlib.suppress(TimeoutError):
            wait_until(lambda: not self.running or self._is_ready(), "the server to answer")
            if self.running:
                return
        self.kill()
        raise ServerFailed(f"{type(self).__name__} did not start:\n{self.log()[-3000:]}")

    def _end(self, how: signal.Signals) -> None:
        if self._process is None:
            return
        if self.running and how != signal.SIGKILL:
            self._process.send_signal(how)
            self._process.send_signal(signal.SIGCONT)  # a test may have frozen it
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(30)
        if self.running:
            _kill_tree(self.pid)
        self._process.wait()
        self._process = None
        self._reaper.guard(0)


def _kill_tree(pid: int) -> None:
    # Each PostgreSQL backend leads its own process group, and one survivor blocks the next start.
    parent = psutil.Process(pid)
    parent.suspend()  # so that it forks no more
    family = [*parent.children(recursive=True), parent]
    for process in family:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    wait_until(lambda: all(map(_is_dead, family)), "killed processes to end")


def _is_dead(process: psutil.Process) -> bool:
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
