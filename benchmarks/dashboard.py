"""Each dashboard page's time with a full store, through a real `stoker serve`.

    python -m benchmarks.dashboard [--store sqlite] [--url URL] [--jobs 1000000] [--follow 60]

Of the jobs, 40% have completed, 4% have failed and the rest wait. "first" is a page's first visit, and "worst" is the
slowest of all. A page may answer while a count or a search goes on. It is then asked again, as its script would do, and
"whole" is the time until it has everything. A store at --url is filled only if it is empty.
"""

import argparse
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, nullcontext
from pathlib import Path

import httpx

from benchmarks.stores import STORES
from stoker import App
from stoker.engine import moves
from stoker.engine.formats import describe_error
from stoker.observe import history
from stoker.stores.clock import SECOND
from stoker.stores.rows import Claim, Move, Row, Want
from tests.web.served import Served

QUEUES = ("orders", "mail", "stock", "courier", "analytics")
_VISITS = 5
_PARTIAL = 'data-refresh="400"'


def fill(app: App, jobs: int) -> None:
    tasks = [app.task(_work, name=f"shop.{queue}", queue=queue) for queue in QUEUES]
    app.enqueue_many((tasks[n % 5].prepare(n, f"user{n}@example.com") for n in range(jobs)), atomic=False)
    for queue in QUEUES:
        left, ended = jobs * 44 // 100 // len(QUEUES), list[Move]()
        while left or ended:
            claim = Claim("filler", moves.fresh_token(), [Want(queue)], min(left, 4000)) if left else None
            rows = app.store.exchange(ended, claim).claimed
            left, ended = left - len(rows), list(_endings(rows, app.store.clock.now()))
    now = app.store.clock.now() // SECOND
    history.add(app.store, {(now - 60 * n, q, o): n for n in range(1440) for q in QUEUES for o in history.OUTCOMES})
    app.schedules.create("report", tasks[0], cron="* * * * *", arguments={"order_id": 0, "email": ""}).trigger()


def _work(order_id: int, email: str) -> None:
    pass


def _endings(rows: list[Row], now: int) -> Iterator[Move]:
    try:
        raise ConnectionError("the mail server is busy")
    except ConnectionError as error:
        verdict = moves.Verdict(describe_error(error), None)
    for place, row in enumerate(rows):
        yield moves.completed(row, b"", now, now, 1) if place % 11 else moves.judged(row, verdict, now, now)


def visit(http: httpx.Client, label: str, path: str, follow: float, form: dict[str, str] | None = None) -> None:
    times, whole, began = [], None, time.perf_counter()
    while len(times) < _VISITS or (whole is None and time.perf_counter() - began < follow):
        asked = time.perf_counter()
        reply = http.post(path, data=form, follow_redirects=True) if form else http.get(path)
        times.append(1000 * (time.perf_counter() - asked))
        reply.raise_for_status()
        path, form = str(reply.url), None
        if whole is None and _PARTIAL not in reply.text:
            whole = time.perf_counter() - began
            if whole > 1:  # to ask again would begin the search anew
                break
        elif whole is None and follow:
            time.sleep(0.4)
    took = "" if whole is None else f"{whole:.2f} s"
    print(f"  {label:<34}{times[0]:>7.0f}{statistics.median(times):>8.0f}{max(times):>7.0f}{took:>10}", flush=True)


def measure(url: str, folder: Path, jobs: int, follow: float) -> None:
    with closing(App(url)) as app:
        if not app.jobs.query(limit=1):
            fill(app, jobs)
        failed = app.jobs.query(status="failed", limit=1)[0]
    pages = {
        "overview": "/",
        "overview, last day": "/?period=day",
        "queues": "/queues",
        "a queue": "/queue?name=mail",
        "failures": "/failures",
        "a job": f"/job?id={failed.id}",
        "schedules": "/schedules",
        "a schedule": "/schedule?name=report",
        "workers": "/workers",
        "jobs": "/jobs",
        "jobs, a deep page": f"/jobs?before={failed.id}",
        "jobs of a status and queue": "/jobs?status=failed&queue=mail",
        "an order id among the failed": f"/jobs?status=failed&q={failed.arguments['order_id']}",
        "an order id among all": "/jobs?q=order_id%3D1234",
    }
    print(f"  {'ms':<34}{'first':>7}{'median':>8}{'worst':>7}{'whole':>10}")
    with closing(Served(["--url", url], folder, folder / "serve.log")) as server:
        http = server.ready().http
        for label, path in pages.items():
            visit(http, label, path, follow)
        http.get("/jobs?q=nowhere")
        visit(http, "overview, during a search", "/", follow)
        token = re.findall(r'name="form_token" value="(\w+)"', http.get("/queues").text)[0]
        form = {"form_token": token, "action": "retry", "status": "failed"}
        visit(http, "confirming a retry of all failed", "/do/count", follow, form)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--store", action="append", choices=STORES)
    parser.add_argument("--url")
    parser.add_argument("--jobs", type=int, default=1_000_000)
    parser.add_argument("--follow", type=float, default=60, help="seconds to wait for a page to be whole")
    options = parser.parse_args()
    for name in options.store or (["sqlite"] if options.url else ["sqlite", "redis", "postgres"]):
        with (
            tempfile.TemporaryDirectory() as folder,
            STORES[name](sys.executable) as store,
            nullcontext(options.url) if options.url else store.fresh(Path(folder)) as url,
        ):
            print(url.partition(":")[0], flush=True)
            measure(url, Path(folder), options.jobs, options.follow)


if __name__ == "__main__":
    main()
