"""Waiting for a server to reach a state."""

import time
from collections.abc import Callable

PATIENCE = 60.0  # seconds; generous, because parallel tests can starve a server of CPU


def wait_until(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {PATIENCE:g} s for {what}")
        time.sleep(0.01)
