"""The ways in. Each turns a call into a function to time, or gives None if it does not offer that call."""

import asyncio
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from http.client import HTTPConnection
from typing import Any
from urllib.parse import urlsplit

import uvloop

from benchmarks.environments import ROOT
from benchmarks.interfaces import shop
from benchmarks.interfaces.calls import Call
from benchmarks.interfaces.scene import Scene
from benchmarks.processes import Failed
from stoker import Unsupported
from tests.web.served import Served

ADDRESS = "benchmarks.interfaces.shop:app"


def timed(call: Callable[[], Any]) -> float:
    began = time.perf_counter()
    return since(began, call())


def since(began: float, answer: object) -> float:
    took = time.perf_counter() - began
    if answer in (0, []):
        raise Failed("the call found nothing to do")
    return took


class Interface(ExitStack):
    def __init__(self, scene: Scene) -> None:
        super().__init__()
        self.scene = scene

    def offers(self, call: Call) -> bool:
        raise NotImplementedError

    def time(self, call: Call, x: Any) -> float:
        raise NotImplementedError


class Sync(Interface):
    def offers(self, call: Call) -> bool:
        return call.python is not None and call.at_once == 1

    def time(self, call: Call, x: Any) -> float:
        return timed(partial(call.python, self.scene, lambda thing: thing, x))


class _Twins:
    def __init__(self, thing: object) -> None:
        self._thing = thing

    def __getattr__(self, name: str) -> Any:
        return getattr(self._thing, f"a{name}")


class Async(Interface):
    def __init__(self, scene: Scene) -> None:
        super().__init__(scene)
        self._runner = self.enter_context(asyncio.Runner(loop_factory=uvloop.new_event_loop))

    def offers(self, call: Call) -> bool:
        return call.python is not None

    def time(self, call: Call, x: Any) -> float:
        async def awaited() -> float:
            began = time.perf_counter()
            calls = [call.python(self.scene, _Twins, x) for _ in range(call.at_once)]
            return since(began, await (asyncio.gather(*calls) if calls[1:] else calls[0]))

        return self._runner.run(awaited())


class Http(Interface):
    def __init__(self, scene: Scene) -> None:
        super().__init__(scene)
        self._port = self.enter_context(closing(Served([ADDRESS], ROOT, scene.folder / "serve.log"))).ready().port

    def offers(self, call: Call) -> bool:
        # Connected anew for each line, as the server drops a connection that was idle.
        self._connections = [HTTPConnection("127.0.0.1", self._port) for _ in range(call.at_once)]
        return bool(call.http)

    def time(self, call: Call, x: Any) -> float:
        method, path = call.http.format(x=x).split()
        body = json.dumps(call.body(self.scene, x)).encode() if call.body else None

        def ask() -> None:
            for connection in self._connections:
                connection.request(method, path, body, {"content-type": "application/json"})
            for connection in self._connections:
                text = (reply := connection.getresponse()).read()
                if reply.status == 501:
                    raise Unsupported(text)
                if reply.status >= 300 or text == b'{"count":0}' or (reply.status == 204 and method == "GET"):
                    raise Failed(f"{reply.status} {text[:300]!r}")

        return timed(ask)


class Cli(Interface):
    def offers(self, call: Call) -> bool:
        return bool(call.cli)

    def time(self, call: Call, x: Any) -> float:
        name, *rest = (word.format(x=x) for word in call.cli.split())
        command, began = [sys.executable, "-m", "stoker", name, ADDRESS, *rest, "--json"], time.perf_counter()
        ended = subprocess.run(command, cwd=ROOT, capture_output=True)
        if ended.returncode:
            raise (Unsupported if ended.stderr.startswith(b"Unsupported") else Failed)(ended.stderr.decode())
        return time.perf_counter() - began


class Django(Interface):
    """The jobs are in the project's database where Django has a backend for it, and else beside a SQLite file."""

    def __init__(self, scene: Scene) -> None:
        import django
        import pymysql
        from django.conf import settings

        super().__init__(scene)
        pymysql.install_as_MySQLdb()
        url = urlsplit(os.environ["STOKER_URL"])
        engine = {"sqlite": "sqlite3", "postgresql": "postgresql", "mysql": "mysql", "mariadb": "mysql"}.get(url.scheme)
        database = {"NAME": url.path[1:], "HOST": url.hostname, "PORT": url.port}
        database |= {"USER": url.username, "PASSWORD": url.password or ""}
        database = database if engine else {"NAME": scene.folder / "django.db"}
        options = {} if engine else {"url": os.environ["STOKER_URL"]}
        settings.configure(
            INSTALLED_APPS=["stoker.contrib.django"],
            DATABASES={"default": database | {"ENGINE": f"django.db.backends.{engine or 'sqlite3'}"}},
            TASKS={"default": {"BACKEND": "stoker.contrib.django.StokerBackend", "QUEUES": [], "OPTIONS": options}},
        )
        django.setup()
        from django.db.transaction import atomic
        from django.tasks import task

        self._atomic, self._task = atomic, task(shop.order, queue_name="new")

    def offers(self, call: Call) -> bool:
        if call.django == "get_result":
            shop.app.settings.need_jobs("get_result")
            self._id = self._task.enqueue(7, "").id
        return bool(call.django)

    def time(self, call: Call, x: Any) -> float:
        return timed(getattr(self, call.django))

    def get_result(self) -> None:
        self._task.get_result(self._id)

    def enqueue(self) -> None:
        self._task.enqueue(7, self.scene.note)

    def enqueue_in_transaction(self) -> None:
        with self._atomic():
            self.enqueue()

    def enqueue_many_in_transaction(self) -> None:
        with self._atomic():
            for _ in range(self.scene.count):
                self.enqueue()


INTERFACES = {kind.__name__.lower(): kind for kind in (Sync, Async, Http, Cli, Django)}
