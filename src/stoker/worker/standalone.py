"""A worker that has its process to itself, as under `stoker worker`."""

import asyncio
import gc
import signal
import time
from collections.abc import Callable
from contextlib import ExitStack

from stoker.errors import Unsupported
from stoker.loops import run_to_end
from stoker.worker import child
from stoker.worker.checker import Checker
from stoker.worker.config import WorkerConfig
from stoker.worker.supervisor import Supervisor
lazy from stoker.app import App
lazy from stoker.observe.listener import Listener

STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGBREAK") if hasattr(signal, name)]

# Wrappers such as `timeout` signal both us and our group, which is one request to stop, not two.
_SAME_SIGNAL = 0.03


def run_worker(
    app: App, config: WorkerConfig, address: str, on_ready: Callable[[], object], listener: Listener | None = None
) -> bool:
    """Work until a signal comes or a burst is done, and say whether every outcome was stored.

    The first signal drains, and a second stops at once. `address` is where the app can be imported.
    """
    if app.url == "memory://":
        raise Unsupported("No other process can see a memory:// store. Use `with app.worker():`, or a SQLite file.")

    async def work() -> bool:
        loop, supervisor = asyncio.get_running_loop(), Supervisor(app, config, address)
        signalled_at: list[float] = []

        def on_signal(*_: object) -> None:
            signalled_at.append(time.monotonic())
            at_once = signalled_at[-1] - signalled_at[0] > _SAME_SIGNAL
            if not loop.is_closed():
                loop.call_soon_threadsafe(lambda: supervisor.stop(at_once=at_once))

        for number in STOP_SIGNALS:
            signal.signal(number, on_signal)
        if listener is not None:
            loop.call_soon(listener.start)  # once the supervisor has its place in the reports
        gc.freeze()
        return await supervisor.run(on_ready)

    with ExitStack() as stack:
        stack.callback(app.metrics.close)
        if listener is not None and app.health.declared:
            stack.callback(Checker(app, lambda: child.launch(app, config, address, 0)).close)
        return run_to_end(work())
