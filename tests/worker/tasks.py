"""The app that the workers under test run. $STOKER_TEST_TRAITS switches on what only some tests want."""

import asyncio
import contextvars
import ctypes
import faulthandler
import os
import resource
import signal
import subprocess
import sys
import time
from contextlib import suppress

from stoker import App, Backoff, current_job
from tests.worker import journal

TRAITS = os.environ.get("STOKER_TEST_TRAITS", "").split()

if skew := 600 * (("fast-clock" in TRAITS) - ("slow-clock" in TRAITS)):
    _true_time_ns = time.time_ns
    time.time_ns = lambda: _true_time_ns() + skew * 10**9
    time.time = lambda: time.time_ns() / 1e9

if "no-more-processes" in TRAITS and journal.entries("start"):
    journal.note("held")
    time.sleep(60)

app = App("memory://", backoff=Backoff.fixed(0), store_timeout=2 if "impatient" in TRAITS else 10)

ERRORS = {
    error.__name__: error for error in (ValueError, TimeoutError, asyncio.CancelledError, SystemExit, KeyboardInterrupt)
}
_hoard = []


def _behave(tag: str, how: str, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    match how:
        case "sleep":
            time.sleep(seconds)
        case "gate":
            while not journal.is_gate_open():
                time.sleep(0.01)
        case "heed":
            while not current_job().cancelled:
                time.sleep(0.01)
        case "spin":
            while time.monotonic() < deadline:
                pass
        case "c-call":
            ctypes.CDLL(None).sleep(int(seconds))
        case "hold-gil":
            ctypes.PyDLL(None).sleep(int(seconds))
        case "subprocess":
            process = subprocess.Popen([sys.executable, "-IS", "-c", f"import time; time.sleep({seconds})"])
            journal.note("subprocess", tag, child=process.pid)
            process.wait()
        case "hoard":
            _hoard.append(b"x" * (150 << 20))
        case "progress":
            current_job().report_progress(40)
            _behave(tag, "gate", 0)
        case "exit":
            os._exit(7)
        case "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        case "segfault":
            faulthandler.disable()
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            ctypes.string_at(0)
        case "close-files":
            os.closerange(3, 1000)
        case "exec":
            os.execv(sys.executable, [sys.executable, "-IS", "-c", "import time; time.sleep(60)"])
        case "kill-worker":
            os.kill(os.getppid(), signal.SIGKILL)
            time.sleep(60)
        case _:
            raise ERRORS[how]("on purpose")


def _work(tag: str, how: str = "sleep", seconds: float = 0) -> int:
    """Returns the process id of its worker."""
    with journal.run(tag):
        _behave(tag, how, seconds)
    return os.getppid()


async def _awork(tag: str, how: str = "sleep", seconds: float = 0) -> int:
    with journal.run(tag):
        match how:
            case "sleep":
                try:
                    await asyncio.sleep(seconds)
                except asyncio.CancelledError:
                    journal.note("interrupted", tag)
                    raise
            case "gate":
                while not journal.is_gate_open():
                    await asyncio.sleep(0.01)
            case "swallow":
                while True:
                    with suppress(asyncio.CancelledError):
                        await asyncio.sleep(seconds)
            case "block":
                time.sleep(seconds)
            case "wait-then-block":
                await asyncio.sleep(0.01)
                time.sleep(seconds)
            case _:
                _behave(tag, how, seconds)
    return os.getppid()


work = app.task(_work, name="work")
awork = app.task(_awork, name="awork")
keyed = app.task(_work, name="keyed", key="{tag}")
# On a queue of their own, or every worker would start an isolated process in advance.
isolated = app.task(_work, name="isolated", queue="apart", isolated=True)
once = app.task(_work, name="once", queue="apart", on_crash="fail")

rated = app.task(_work, name="rated", rate="5/s")
alone = app.task(_work, name="alone", concurrency=1)


@app.task(name="in_order", key="{who}", ordered=True, attempts=5)
def in_order(who: str, number: int, how: str = "sleep") -> None:
    journal.note("step", who, number=number)
    if current_job().attempt == 1:
        _behave(who, how, 0)


if "newcomer" in TRAITS:
    app.task(_work, name="newcomer")


@app.task(name="noop")
async def noop() -> None:
    pass


def _leave(job, error) -> float:
    sys.exit(3)


bad_backoff = app.task(_work, name="bad_backoff", backoff=_leave)

_variable = contextvars.ContextVar("variable", default="unset")


@app.task(name="swap")
def swap(value: str) -> str:
    found = _variable.get()
    _variable.set(value)
    return found


@app.task(name="aswap")
async def aswap(value: str, waits: bool) -> str:
    found = swap(value)
    if waits:
        await asyncio.sleep(0.001)
    assert _variable.get() == value
    return found


@app.task(name="context")
def context() -> tuple[int, int]:
    time.sleep(0.05)
    return current_job().context["pid"], os.getpid()


if "lifespan" in TRAITS:

    @app.lifespan
    def resources():
        journal.note("enter")
        yield {"pid": os.getpid()}
        journal.note("leave")


if "broken-lifespan" in TRAITS:

    @app.lifespan
    async def broken():
        if not journal.is_gate_open():
            journal.note("refused")
            raise RuntimeError("no coal")
        yield


if "stuck-lifespan" in TRAITS:

    @app.lifespan
    def stuck():
        journal.note("enter")
        time.sleep(60)
        yield


if "lingering-lifespan" in TRAITS:

    @app.lifespan
    def lingering():
        yield
        journal.note("leaving")
        journal.wait("may leave")


if "events" in TRAITS:
    for _event in ("started", "progress", "retrying", "completed", "failed", "cancelled"):

        @app.on(_event)
        def listener(job, event=_event):
            journal.note(event, job.arguments["tag"], stored=app.jobs.get(job.id).status)
