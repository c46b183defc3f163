"""A real `stoker serve`, in a process of its own."""

import os
import re
import subprocess
import sys

import httpx2

from tests.support.places import wait_for


class Served:
    """`url` and `port` say where it listens, and `http` is a client for it."""

    def __init__(self, arguments, folder, log, env=None):
        self._log = log
        self._clients = []
        port = () if "--port" in arguments else ("--port", "0")
        with log.open("wb") as output:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "stoker", "serve", *map(str, arguments), *port],
                cwd=folder,
                env={**os.environ, **(env or {})},
                stdout=output,
                stderr=output,
            )

    @property
    def output(self):
        return self._log.read_text("utf-8")

    def ready(self):
        def announced():
            assert self.process.poll() is None, self.output
            return re.search(r"^Ready: http://\S+:(\d+) ", self.output, re.MULTILINE)

        self.port = int(wait_for(announced, 60, "the server's banner")[1])
        self.url = f"http://127.0.0.1:{self.port}"
        self.http = self.client()
        return self

    def client(self, source="127.0.0.1", **options):
        """A client whose address is `source`, which may be any 127.0.0.x."""
        transport = httpx2.HTTPTransport(local_address=source, verify=False)  # loading certificates is slow
        self._clients.append(httpx2.Client(base_url=self.url, transport=transport, timeout=30, **options))
        return self._clients[-1]

    def stop(self):
        """Stop it with SIGTERM, and give its exit status."""
        self.process.terminate()
        return self.process.wait(40)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def close(self):
        self.kill()
        for client in self._clients:
            client.close()
