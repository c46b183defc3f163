"""The app of the workers that these tests start. Files in $SHOP_FOLDER steer it."""

import asyncio
import ctypes
import logging
import os
import time
from pathlib import Path

from stoker import App, current_job

app = App(statsd=os.environ.get("SHOP_STATSD"), cache="memory://")


def exists(name):
    return Path(os.environ["SHOP_FOLDER"], name).exists()


@app.lifespan
def resources():
    yield
    app.metrics.increment("lifespans.ended")


def _sell():
    app.metrics.increment("orders.created", kind="book")
    app.metrics.histogram("order.size", 2, buckets=[1, 5])
    app.metrics.gauge("cart.size", 3)
    app.cache.get("absent")


@app.task(name="sell")
def sell() -> None:
    _sell()


@app.task(name="sell_alone", isolated=True)
def sell_alone() -> None:
    _sell()


@app.task(name="linger")
async def linger() -> None:
    app.metrics.increment("lingerers")
    while not exists("gate"):
        await asyncio.sleep(0.01)


@app.task(name="block")
async def block() -> None:
    while not exists("gate"):
        time.sleep(0.01)


@app.task(name="log_in", attempts=2, backoff=lambda job, error: 0)
def log_in(user: str, password: str) -> None:
    current_job().logger.warning("%s tries\n%s", user, password)
    logging.getLogger("library").warning("sending", extra={"form": f"p={password}", "api_key": "k3y-k3y"})
    raise ValueError(f"{password!r} is wrong")


if os.environ.get("SHOP_CHECKS"):

    @app.health.check("moody", timeout=1)
    def moody():
        if exists("crash"):
            os._exit(3)
        if exists("hog"):
            ctypes.PyDLL(None).sleep(600)  # which keeps the GIL
        return {"pid": os.getpid()}
