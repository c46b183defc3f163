"""The process that runs the user's health checks for `stoker worker`.

They run neither in the supervisor nor beside jobs, so one that crashes or holds the GIL harms neither.
"""

import itertools
import socket
import subprocess
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec

from stoker.logs import quoted
from stoker.masking import scrubbed
from stoker.observe.checking import Check, Result, unhealthy
from stoker.threads import start_thread
from stoker.worker import protocol
lazy from stoker.app import App
lazy from stoker.worker.child import Child

_TIME_TO_REPLY = 1.0  # beyond a check's own timeout
_TIME_TO_START = 120.0
_LONGEST_PAUSE = 30.0


def serve_checks(app: App, channel: socket.socket) -> None:
    """The process's end."""
    sending = threading.Lock()

    def answer(order: protocol.RunCheck) -> None:
        check = app.health.declared.get(order.name)
        result = check.start().result() if check else unhealthy("The app no longer declares it. Restart the worker.")
        reply = protocol.Checked(order.number, msgspec.json.encode(result), app.metrics.take_changes())
        with sending, suppress(OSError):
            channel.sendall(protocol.framed(reply))

    channel.sendall(protocol.framed(protocol.Ready()))
    for order in map(protocol.decode_order, protocol.frames(channel)):
        start_thread("check", answer, order)


class Checker:
    """The supervisor's end. Making it puts stand-ins in the place of the app's checks."""

    def __init__(self, app: App, launch: Callable[[], Child]) -> None:
        self._app, self._launch = app, launch
        self._numbers = itertools.count()
        self._pending: dict[int, Future[Result]] = {}
        self._changed = threading.Condition()
        self._process: subprocess.Popen[bytes] | None = None
        self._channel: socket.socket | None = None  # set while the process is ready
        self._is_closed = False
        for name, check in list(app.health.declared.items()):
            stand_in = partial(self._ask, name, check.timeout)
            app.health.declared[name] = Check(stand_in, check.timeout, check.probes)
        start_thread("checker", self._keep_running)

    def close(self) -> None:
        self._is_closed = True
        if self._process is not None:
            self._process.kill()

    def _ask(self, name: str, timeout: float) -> Result:
        number, reply = next(self._numbers), Future[Result]()
        with self._changed:
            channel, process = self._changed.wait_for(lambda: self._channel, timeout), self._process
            if channel is None or process is None:
                return unhealthy("The process for checks has not started.")
            self._pending[number] = reply
            with suppress(OSError):
                channel.sendall(protocol.framed(protocol.RunCheck(number, name)))
        try:
            return reply.result(timeout + _TIME_TO_REPLY)
        except TimeoutError:
            self._app.logger.warning(f"The process for health checks is stuck, and gave no answer for {name!r}.")
            process.kill()
            return unhealthy("Its process was stuck.")

    def _keep_running(self) -> None:
        # On Linux a child dies with the thread that started it, so this one stays.
        pause = 0.0
        while not self._is_closed:
            try:
                was_ready = self._attend(self._launch())
            except OSError as error:
                was_ready = False
                self._app.logger.error(f"The process for health checks could not start: {error}")
            pause = 0.25 if was_ready else min(2 * pause + 0.25, _LONGEST_PAUSE)
            time.sleep(pause)

    def _attend(self, child: Child) -> bool:
        self._process = child.process
        try:
            child.channel.settimeout(_TIME_TO_START)
            with suppress(msgspec.MsgspecError):  # a check may have written to the socket
                for reply in map(protocol.decode_reply, protocol.frames(child.channel)):
                    self._hear(reply, child.channel)
        finally:
            child.process.kill()
            status = child.process.wait()
            with self._changed:
                was_ready, self._channel = self._channel is not None, None
                child.channel.close()
                while self._pending:
                    self._pending.popitem()[1].set_result(unhealthy(f"Its process ended with exit status {status}."))
        return was_ready

    def _hear(self, reply: protocol.Reply, channel: socket.socket) -> None:
        if isinstance(reply, protocol.Ready):
            channel.settimeout(None)
            with self._changed:
                self._channel = channel
                self._changed.notify_all()
        elif isinstance(reply, protocol.Checked):
            self._app.metrics.registry.merge(reply.metrics)
            if waiting := self._pending.pop(reply.number, None):
                waiting.set_result(msgspec.json.decode(reply.result, type=dict[str, Any]))
        elif isinstance(reply, protocol.StartFailed):
            self._app.logger.error(f"The process for health checks could not start:{quoted(scrubbed(reply.reason))}")
