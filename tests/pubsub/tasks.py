"""The app that real workers run."""

import os
import time

from stoker import App, Backoff, current_job
from tests.pubsub.tools import PROJECT_URL
from tests.worker import journal

app = App(PROJECT_URL, backoff=Backoff.fixed(0))


@app.task
def quick(tag: str) -> None:
    journal.note("ran", tag)


@app.task
def gated(tag: str) -> None:
    with journal.run(tag):
        journal.note("attempt", tag, number=current_job().attempt)
        while not journal.is_gate_open():
            time.sleep(0.01)


@app.task(attempts=2)
def crash() -> None:
    journal.note("crash")
    os._exit(3)


@app.task(timeout=0.2, attempts=1)
def hang() -> None:
    time.sleep(60)
