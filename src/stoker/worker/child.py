"""The process of a runner, or of the health checks. `launch` starts one, and `main` is what it runs."""

import gc
import json
import mmap
import os
import secrets
import signal
import socket
import subprocess
import sys
import threading
import traceback
from contextlib import suppress
from typing import IO, Any, NamedTuple
lazy import tempfile

from stoker.errors import ConfigError
from stoker.loading import load_app
from stoker.logs import log_to_stderr
from stoker.loops import new_loop
from stoker.masking import scrubbed
from stoker.worker.checker import serve_checks
from stoker.worker.protocol import Board, StartFailed, framed
from stoker.worker.runner import Runner
lazy from stoker.app import App
lazy from stoker.worker.config import WorkerConfig

# Signals sent to the whole process group are the supervisor's to act on. A handler, not SIG_IGN,
# which the programs that a task starts would inherit. Settings come on stdin, since a URL holds a password.
_BOOTSTRAP = """\
import gc, json, signal, sys
gc.disable()
for name in ("SIGINT", "SIGTERM", "SIGBREAK"):
    if hasattr(signal, name):
        signal.signal(getattr(signal, name), lambda *_: None)
settings = json.load(sys.stdin)
sys.path[:] = settings["path"]
from stoker.worker.child import main
gc.freeze()
gc.enable()
main(settings)
"""
_PR_SET_PDEATHSIG = 1


class Child(NamedTuple):
    process: subprocess.Popen[bytes]
    channel: socket.socket
    board: Board


def launch(app: App, config: WorkerConfig, address: str | None, cells: int) -> Child:
    """With no cells for jobs, it runs health checks."""
    size = Board.size(cells)
    command = [sys.executable, "-P", "-c", _BOOTSTRAP]
    ours, theirs = socket.socketpair()
    with theirs:
        if sys.platform == "win32":
            name = f"stoker-{secrets.token_hex(16)}"
            memory = mmap.mmap(-1, size, tagname=name)
            # A venv's python.exe is only a launcher, and the socket must go to the real process.
            python, env = vars(sys)["_base_executable"], {**os.environ, "__PYVENV_LAUNCHER__": sys.executable}
            process = subprocess.Popen(command, stdin=subprocess.PIPE, executable=python, env=env)
            handles = {"board": name, "channel": theirs.share(process.pid).hex()}
        else:
            with _nameless_file() as file:
                file.truncate(size)
                memory = mmap.mmap(file.fileno(), size)
                handles = {"board": file.fileno(), "channel": theirs.fileno()}
                process = subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=list(handles.values()))
    assert process.stdin is not None
    everything = {
        "address": address,
        "url": app.settings.url,
        "namespace": app.namespace,
        "tasks": list(app.tasks),
        "log_level": config.log_level,
        "log_format": config.log_format,
        **handles,
        "size": size,
        "path": list(map(str, sys.path)),
        "supervisor": os.getpid(),
    }
    with suppress(OSError), process.stdin:  # if it is dead already, its exit is reported as any other
        process.stdin.write(json.dumps(everything).encode())
    return Child(process, ours, Board(memory))


def _nameless_file() -> IO[bytes]:
    if hasattr(os, "memfd_create"):  # needs no writable folder; conda's Pythons lack it even on Linux
        return open(os.memfd_create("stoker"), "r+b")
    return tempfile.TemporaryFile()


def _attach(settings: dict[str, Any]) -> tuple[socket.socket, Board]:
    if sys.platform == "win32":
        channel = socket.fromshare(bytes.fromhex(settings["channel"]))
        return channel, Board(mmap.mmap(-1, settings["size"], tagname=settings["board"]))
    channel = socket.socket(fileno=settings["channel"])
    channel.set_inheritable(False)
    with open(settings["board"], "r+b") as file:
        return channel, Board(mmap.mmap(file.fileno(), settings["size"]))


def _die_with(supervisor: int) -> None:
    # Elsewhere a runner exits when its socket closes, which needs the GIL. Linux can do it regardless.
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != supervisor:
            os._exit(1)


def _restore_signals() -> None:
    # A process that a task forks must still be one that `terminate()` can end.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


def main(settings: dict[str, Any]) -> None:
    _die_with(settings["supervisor"])
    channel, board = _attach(settings)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_restore_signals)
    try:
        app = load_app(settings["address"])
        if missing := sorted(set(settings["tasks"]) - set(app.tasks)):
            raise ConfigError(f"{settings['address']} no longer declares {missing[0]}. Restart the worker.")
        app.reconfigure(url=settings["url"], namespace=settings["namespace"], housekeeping=False)
        if settings["log_level"]:
            log_to_stderr(settings["log_level"], settings["log_format"])
        app.metrics.leave_to_supervisor()
        if not board.cells:
            serve_checks(app, channel)
            os._exit(0)
        runner = Runner(app, channel, board, on_abandoned=lambda: os._exit(1), is_apart=True)
        gc.freeze()
        _serve(runner)
    except Exception:
        reason = scrubbed(traceback.format_exc())
        channel.sendall(framed(StartFailed(reason.encode(errors="backslashreplace").decode())))
        sys.exit(1)
    if runner.is_busy:
        # Stay, so that the supervisor can still find and kill whatever those jobs have started.
        channel.shutdown(socket.SHUT_WR)
        threading.Event().wait()


def _serve(runner: Runner) -> None:
    loop = new_loop()
    serving = loop.create_task(runner.serve())
    while not serving.done():
        # asyncio lets these out of any task that a job has created. They concern that job alone.
        with suppress(SystemExit, KeyboardInterrupt):
            loop.run_until_complete(serving)
    serving.result()
