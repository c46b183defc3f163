"""One system on one empty store: its client, its worker, and the pipe on which its handlers report."""

import json
import os
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.environments import Environment
from benchmarks.processes import PATIENCE, Failed, Process

PAYLOAD = {
    "user_id": 1234567,
    "email": "ada.lovelace@example.com",
    "template": "welcome-back",
    "locale": "en-GB",
}


class Timing(NamedTuple):
    calls: int
    start: float
    end: float
    result: Any


class Mark(NamedTuple):
    """A handler's report: this process began its `run`th run at this time."""

    process: int
    run: int
    at: float


class Trial(ExitStack):
    def __init__(self, environment: Environment, measure: str, url: str, folder: Path, backlog: int) -> None:
        super().__init__()
        self.measure = measure
        self.backlog = backlog
        # A hundred reports in a drain cost nothing; one for each job would slow the fastest most.
        self.stride = backlog // 100 if measure.startswith("drain") else 1
        self._environment = environment
        self._url = url
        self._folder = folder

    def start_client(self) -> None:
        pipe = self._folder / "marks"
        os.mkfifo(pipe)
        # Opened for writing too, so that opening never blocks and reading never meets an end.
        self._marks = os.open(pipe, os.O_RDWR)
        self.callback(os.close, self._marks)
        setting = {"url": self._url, "measure": self.measure, "payload": PAYLOAD}
        self._setting = json.dumps({**setting, "pipe": str(pipe), "stride": self.stride})
        self._client = self._start("client", self._environment.client)
        self._adapter = self._read_reply()

    def start_worker(self) -> None:
        self._worker = self._start("worker", [self._environment.interpreter, *self._adapter["worker"]])

    def send(self, function: str, *arguments: int, calls: int = 1, seconds: float = 0) -> None:
        request = {"function": function, "arguments": arguments, "calls": calls, "seconds": seconds}
        assert self._client.popen.stdin
        try:
            self._client.popen.stdin.write(json.dumps(request).encode() + b"\n")
        except BrokenPipeError:
            raise self._client.failure("exited") from None

    def receive(self) -> Timing:
        return Timing(**self._read_reply())

    def call(self, function: str, *arguments: int, calls: int = 1, seconds: float = 0) -> Timing:
        self.send(function, *arguments, calls=calls, seconds=seconds)
        return self.receive()

    def marks(self) -> list[Mark]:
        lines = self._worker.read_lines(self._marks)
        return [Mark(int(process), int(run), float(at)) for process, run, at in map(bytes.split, lines)]

    def wait_until_settled(self) -> float:
        """Poll the store until every outcome is in it, and say when that was."""
        deadline = time.monotonic() + PATIENCE
        while (poll := self.call("unfinished")).result:
            if time.monotonic() > deadline:
                raise self._worker.failure(f"left {poll.result:,} jobs unfinished")
            time.sleep(0.002)
        return poll.end

    def check_unfinished(self, expected: int) -> None:
        self._check("unfinished", expected)

    def check_completed(self, expected: int) -> None:
        if self._adapter["completed"]:
            self._check("completed", expected)

    def _check(self, count: str, expected: int) -> None:
        if (found := self.call(count).result) != expected:
            raise Failed(f"the store holds {found:,} {count} jobs, not {expected:,}")

    def _start(self, role: str, command: list[str]) -> Process:
        variables = {**self._environment.variables, "BENCHMARK": self._setting}
        process = Process(command, variables, self._folder / f"{role}.log", piped=role == "client")
        self.callback(process.stop)
        return process

    def _read_reply(self) -> dict[str, Any]:
        assert self._client.popen.stdout
        while True:
            # Skip what else the system prints.
            for line in self._client.read_lines(self._client.popen.stdout.fileno()):
                if line.startswith((b'{"calls"', b'{"worker"')):
                    return json.loads(line)
