"""The app under test. Every task writes to the ledger, and returns or raises the tag of its run."""

import asyncio
import time

from stoker import App, Backoff, Keep, current_job

from . import ledger
from .settings import STORE_TIMEOUT

ATTEMPTS = 5
QUEUES = ("default", "special")


class PlannedFailure(Exception):
    pass


def quick(number: int) -> str:
    with ledger.recorded(number) as tag:
        return tag


async def aquick(number: int) -> str:
    with ledger.recorded(number) as tag:
        return tag


def sleepy(number: int, seconds: float, customer: int | None = None) -> str:
    with ledger.recorded(number) as tag:
        time.sleep(seconds)
        return tag


async def asleepy(number: int, seconds: float) -> str:
    with ledger.recorded(number) as tag:
        await asyncio.sleep(seconds)
        return tag


def flaky(number: int, failures: int) -> str:
    with ledger.recorded(number) as tag:
        if current_job().attempt <= failures:
            raise PlannedFailure(tag)
        return tag


def build_app(url: str | None = None) -> App:
    # Nothing is pruned, so that every job can be accounted for at the end.
    app = App(url, store_timeout=STORE_TIMEOUT, attempts=ATTEMPTS, backoff=Backoff.fixed(0.1), keep_completed=Keep())
    for function in (quick, aquick, sleepy, asleepy, flaky):
        app.task(function, name=function.__name__)
    special = app.queue("special")
    special.task(sleepy, name="isolated", isolated=True)
    special.task(sleepy, name="once", on_crash="fail")
    special.task(sleepy, name="keyed", key="{customer}")
    app.on("completed")(lambda job: ledger.confirm(job.result()))
    return app


app = build_app()
