"""The app under test. Every task writes to the ledger, and returns or raises the tag of its run."""

import asyncio
import time
from contextlib import suppress

from stoker import App, Backoff, Keep, StoreUnavailable, current_job

from . import ledger
from .settings import STORE_TIMEOUT

ATTEMPTS = 5
NARROW = 2
RATE = 10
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


def merge(number: int, parents: list[int]) -> str:
    with ledger.recorded(number) as tag:
        while True:  # so that an outage spends no attempt
            with suppress(StoreUnavailable):
                inputs = current_job().inputs
                break
        assert [int(result.rpartition(":")[2]) for result in inputs] == parents
        return tag


def flaky(number: int, failures: int, customer: int | None = None) -> str:
    with ledger.recorded(number) as tag:
        if current_job().attempt <= failures:
            raise PlannedFailure(tag)
        return tag


def build_app(url: str | None = None) -> App:
    # Nothing is pruned, so that every job can be accounted for at the end.
    app = App(url, store_timeout=STORE_TIMEOUT, attempts=ATTEMPTS, backoff=Backoff.fixed(0.1), keep_completed=Keep())
    for function in (quick, aquick, sleepy, asleepy, flaky, merge):
        app.task(function, name=function.__name__)
    special = app.queue("special")
    special.task(sleepy, name="isolated", isolated=True)
    special.task(sleepy, name="once", on_crash="fail")
    special.task(sleepy, name="keyed", key="{customer}")
    special.task(sleepy, name="narrow", concurrency=NARROW)
    special.task(quick, name="rated", rate=f"{RATE}/s")
    special.task(flaky, name="ordered", key="line {customer}", ordered=True)
    special.task(sleepy, name="unique", unique="{customer}")
    app.on("completed")(lambda job: ledger.confirm(job.result()))
    return app


app = build_app()
