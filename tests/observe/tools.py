"""Workers with a port, and reading what they serve."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import closing, nullcontext, suppress
from http.client import HTTPConnection
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from tests.support.places import start_or_skip, wait_for

ROOT = Path(__file__).parents[2]
PATIENCE = 60


class Scrape:
    def __init__(self, text):
        self.text = text
        self.samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    def matching(self, name, /, **labels):
        return [s for s in self.samples if s.name == name and labels.items() <= s.labels.items()]

    def total(self, name, /, **labels):
        """None if there is no such series."""
        found = self.matching(name, **labels)
        return sum(sample.value for sample in found) if found else None

    @property
    def series(self):
        return {(sample.name, *sorted(sample.labels.items())) for sample in self.samples}


def scrape(app):
    return Scrape(app.metrics.render())


def promtool(*arguments, text=None):
    def find():
        from tests.support.servers.binaries import find_binary

        return nullcontext(find_binary("promtool"))

    with start_or_skip(find) as program:
        done = subprocess.run([program, *arguments], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Worker:
    def __init__(self, log, arguments, variables):
        self._log = log
        with log.open("wb") as output:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "stoker", "worker", "tests.observe.shop:app", *map(str, arguments)],
                cwd=ROOT,
                env=os.environ | variables,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    @property
    def log(self):
        return self._log.read_text()

    @property
    def port(self):
        wait_for(lambda: "Ready: " in self.log or self.process.poll() is not None, PATIENCE, "the worker to start")
        return int(re.search(r"http://127\.0\.0\.1:(\d+)/health", self.log)[1])

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=PATIENCE)

    def ask(self, path, method="GET"):
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)) as connection:
            connection.request(method, path)
            response = connection.getresponse()
            return response.status, response.read().decode()

    def scrape(self):
        return Scrape(self.ask("/metrics")[1])

    def wait_for_check(self, name, status, path="/health"):
        def reached():
            check = json.loads(self.ask(path)[1])["checks"][name]
            return check["status"] == status and check

        return wait_for(reached, PATIENCE, f"{name} to be {status}")

    def kill(self):
        if self.process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()


class Statsd:
    """A server of our own, on loopback."""

    def __init__(self):
        self.socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self.socket.bind(("127.0.0.1", 0))
        self.socket.setblocking(False)
        self.address = f"127.0.0.1:{self.socket.getsockname()[1]}"
        self.packets = []

    def lines(self, start=""):
        with suppress(BlockingIOError):
            while True:
                self.packets.append(self.socket.recv(65_536))
        return [line for packet in self.packets for line in packet.decode().split("\n") if line.startswith(start)]

    def total(self, name):
        return sum(float(line.split(":")[1].split("|")[0]) for line in self.lines(f"{name}:"))
