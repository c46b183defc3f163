"""Causing faults, and noting exactly whom each hit and when."""

import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import psutil

from stoker import App, StoreUnavailable
from tests.support.places import wait_for

from .evidence import Fault, Kind
from .fleet import Seat
from .schedule import Plan, Track
from .settings import PATIENCE
from .tasks import QUEUES

_HOLD_WRITE_LOCK = """\
import sqlite3, sys, time
database = sqlite3.connect(sys.argv[1], timeout=0, isolation_level=None)
while not database.in_transaction:
    try:
        database.execute("BEGIN IMMEDIATE")
    except sqlite3.OperationalError as error:
        if "locked" not in str(error):
            raise
        time.sleep(0.001)
time.sleep(float(sys.argv[2]))
"""


class Saboteur:
    """`proxies` has one for each seat and a last for the producers. `app` reaches the store directly."""

    def __init__(self, app: App, seats: list[Seat], server, proxies: list) -> None:
        self.faults: list[Fault] = []
        self._app, self._seats, self._server, self._proxies = app, seats, server, proxies

    def play(self, track: Track, seed: int, is_over: Callable[[], bool], stop: threading.Event) -> None:
        """Play one whole round, however slow the machine, and then go on until it is over."""
        for played, plan in enumerate(track.plans(seed)):
            due = time.monotonic() + plan.after
            while True:
                if stop.wait(0.02) or (played >= len(track.kinds) and is_over()):
                    return
                if time.monotonic() >= due:
                    break
            getattr(self, f"_{plan.kind.name.lower()}")(plan)

    @contextmanager
    def _noting(self, plan: Plan, **target) -> Iterator[Fault]:
        fault = Fault(plan.kind, time.monotonic(), **target)
        yield fault
        fault.ended = time.monotonic()
        self.faults.append(fault)

    # Workers.

    def _ready_seat(self, plan: Plan) -> Seat:
        for seat in self._seats:
            seat.attend()
        return self._seats[plan.seat]

    def _kill_worker(self, plan: Plan) -> None:
        seat = self._ready_seat(plan)
        with self._noting(plan, worker=seat.name):
            seat.kill()
        seat.launch()

    def _kill_child(self, plan: Plan) -> None:
        seat = self._ready_seat(plan)
        children = wait_for(seat.children, PATIENCE, f"worker {seat.name} to have a child")
        # Mostly the busiest, which is a shared one.
        child = children[int(plan.luck**3 * len(children))]
        with self._noting(plan, worker=seat.name, pid=child.pid), suppress(psutil.NoSuchProcess):
            child.kill()

    def _terminate(self, plan: Plan) -> None:
        seat = self._ready_seat(plan)
        with self._noting(plan, worker=seat.name) as fault:
            fault.exit_status = seat.terminate()
        seat.launch()

    def _freeze(self, plan: Plan) -> None:
        seat = self._ready_seat(plan)
        with self._noting(plan, worker=seat.name):
            seat.signal(signal.SIGSTOP)
            time.sleep(plan.seconds)
            seat.signal(signal.SIGCONT)

    # Queues.

    def _pause(self, plan: Plan) -> None:
        queue = self._app.queue(QUEUES[int(plan.luck * len(QUEUES))])
        with self._noting(plan):
            insist(queue.pause)
            time.sleep(plan.seconds)
            insist(queue.resume)

    # The store, and the way to it.

    def _restart(self, plan: Plan) -> None:
        with self._noting(plan) as fault:
            self._server.kill() if plan.kind == Kind.CRASH else self._server.stop()
            time.sleep(plan.seconds)
            self._server.start()
        # A server that is slow to come back would otherwise be down so often that no worker could ever start.
        time.sleep(2 * (fault.ended - fault.began - plan.seconds))

    _crash = _restart

    def _reset(self, plan: Plan) -> None:
        with self._noting(plan):
            for proxy in self._proxies * 3:
                proxy.reset()
                time.sleep(0.03)

    def _swallow(self, plan: Plan) -> None:
        with self._noting(plan):
            for _ in range(5):
                traps = [proxy.swallow_reply() for proxy in self._proxies]
                wait_for(lambda traps=traps: any(trap.is_set() for trap in traps), PATIENCE, "a reply to swallow")
                time.sleep(0.15)

    def _black_hole(self, plan: Plan) -> None:
        # Mostly it cuts off the producers and one worker, which runs on while the others take its jobs.
        hits_all = plan.luck > 0.7
        proxies = self._proxies if hits_all else [self._proxies[plan.seat], self._proxies[-1]]
        with self._noting(plan, worker=None if hits_all else str(plan.seat)):
            for proxy in proxies:
                proxy.blackhole()
            time.sleep(plan.seconds)
            for proxy in proxies:
                proxy.restore()

    def _write_lock(self, plan: Plan) -> None:
        path = self._app.url.removeprefix("sqlite:///")
        with self._noting(plan):
            command = [sys.executable, "-c", _HOLD_WRITE_LOCK, path, str(plan.seconds)]
            subprocess.run(command, check=True, timeout=PATIENCE)


def insist(call: Callable):
    """Repeat a call until the store answers."""
    deadline = time.monotonic() + PATIENCE
    while True:
        try:
            return call()
        except StoreUnavailable:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.05)
