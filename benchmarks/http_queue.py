"""/push and /pop through `stoker serve` on SQLite, beside a do-nothing ASGI app on the same server.

    python -m benchmarks.http_queue [--waiting 1000000] [--rounds 3] [--seconds 2] [--notify]

It needs wrk. Each round times the do-nothing app and then each route; a share is the median of the rounds' shares.
"""

import argparse
import os
import re
import shutil
import statistics
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from benchmarks import machine
from benchmarks.environments import output
from benchmarks.processes import Failed, Process
from stoker import App, Queue
from stoker.web.serving import Place, serve

DATA = '{"order":12345,"customer":"someone@example.com","items":["coal","coke","kindling"],"total":129.95}'
PUSH_SCRIPT = f"""
wrk.method = "POST"
wrk.headers["Content-Type"] = "application/json"
wrk.body = '{{"data":{DATA}}}'
"""
MOST_POPS_PER_SECOND = 50_000


class DoNothing:
    async def start(self) -> None: ...

    async def stop(self) -> None: ...

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        await send({"type": "http.response.start", "status": 201, "headers": [(b"content-length", b"0")]})
        await send({"type": "http.response.body"})


def serve_nothing() -> None:
    nothing: Any = DoNothing()
    with Place.of("127.0.0.1", 0).listen() as listener:
        banner = f"Ready: http://127.0.0.1:{listener.getsockname()[1]}"
        serve(nothing, listener, lambda: print(banner, flush=True), (), False)


def start(stack: ExitStack, log: Path, *arguments: str) -> str:
    """Run a server, and give its URL."""
    process = Process([sys.executable, "-m", *arguments], dict(os.environ), log, piped=True)
    stack.callback(process.stop)
    assert process.popen.stdout is not None
    while True:
        for line in process.read_lines(process.popen.stdout.fileno()):
            if line.startswith(b"Ready: "):
                return line.split()[1].decode()


def fill(queue: Queue, length: int) -> None:
    message = queue.prepare_json(DATA.encode())
    while (missing := length - queue.length()) > 0:
        queue.app.enqueue_many([message] * min(missing, 50_000))


def load(url: str, options: argparse.Namespace, *more: str) -> tuple[int, float]:
    """How many requests were answered, and how many per second."""
    report = output("wrk", "-t1", f"-c{options.connections}", f"-d{options.seconds}s", *more, url)
    count, rate = re.search(r"(\d+) requests in", report), re.search(r"Requests/sec: *([\d.]+)", report)
    if not (count and rate) or "Non-2xx" in report or "Socket errors" in report:
        raise Failed(f"not every request to {url} succeeded:\n{report}")
    return int(count[1]), float(rate[1])


def measure(options: argparse.Namespace, folder: Path, stack: ExitStack) -> list[dict[str, float]]:
    (script := folder / "push.lua").write_text(PUSH_SCRIPT)
    app = App(f"sqlite:///{folder / 'stoker.db'}")
    stack.callback(app.close)
    queue = app.queue("messages")
    fill(queue, options.waiting)
    nothing = start(stack, folder / "nothing.log", "benchmarks.http_queue", "--serve-nothing")
    notify = ("--notify", nothing) if options.notify else ()
    ours = start(stack, folder / "server.log", "stoker", "serve", "--url", app.settings.url, "--port", "0", *notify)

    def timed(route: str, sign: int, *more: str) -> float:
        before = queue.length()
        count, rate = load(ours + route, options, *more)
        if (moved := (queue.length() - before) * sign) < count:
            raise Failed(f"{route} was answered {count:,} times, but moved {moved:,} items")
        return rate

    rounds = []
    for _ in range(options.rounds):
        rates = {"nothing": load(nothing, options)[1], "/push": timed("/push", 1, "-s", str(script))}
        fill(queue, max(options.waiting, MOST_POPS_PER_SECOND * options.seconds))
        rounds.append(rates | {"/pop": timed("/pop", -1)})
    return rounds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--waiting", type=int, default=0, help="items in the queue from the start")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=2, help="for each route in each round")
    parser.add_argument("--connections", type=int, default=64)
    parser.add_argument("--notify", action="store_true", help="with a notify URL")
    parser.add_argument("--serve-nothing", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve_nothing:
        serve_nothing()
        return 0
    if shutil.which("wrk") is None:
        raise SystemExit("This needs wrk on the PATH.")

    print(f"{machine.describe()}; Python {sys.version.split()[0]}")
    print(f"Requests per second: {options.connections} connections, {options.waiting:,} items waiting at the start")
    try:
        with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
            rounds = measure(options, Path(folder), stack)
    except Failed as failure:
        raise SystemExit(f"No figure: {failure}") from None
    for name in rounds[0]:
        share = statistics.median(rates[name] / rates["nothing"] for rates in rounds)
        print(f"{name:<8}{statistics.median(rates[name] for rates in rounds):>10,.0f}{share:>7.0%}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
