"""Each dashboard page's time with a full store, through a real `stoker serve`.

    python -m benchmarks.dashboard [--store sqlite,redis] [--stored 1000000] [--queues 5] [--payload 100] [--follow 60]

The store is filled as `benchmarks.filling` says. "first" is a page's first visit, and "worst" is the
slowest of all. A page may answer while a count or a search goes on. It is then asked again, as its script would do, and
"whole" is the time until it has everything. A store that is given by its URL is filled only if it is empty.
"""

import argparse
import re
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

import httpx2

from benchmarks.filling import fill, store_at
from stoker import App
from tests.web.served import Served

_VISITS = 5
_PARTIAL = 'data-refresh="400"'


def visit(http: httpx2.Client, label: str, path: str, follow: float, form: dict[str, str] | None = None) -> None:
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


def measure(url: str, folder: Path, options: argparse.Namespace) -> None:
    follow = options.follow
    with closing(App(url)) as app:
        fill(app, options.stored, options.queues, options.payload)
        failed = app.jobs.query(status="failed", limit=1)[0]
    pages = {
        "overview": "/",
        "overview, last day": "/?period=day",
        "queues": "/queues",
        "a queue": "/queue?name=queue0",
        "failures": "/failures",
        "a job": f"/job?id={failed.id}",
        "schedules": "/schedules",
        "a schedule": "/schedule?name=report",
        "workers": "/workers",
        "jobs": "/jobs",
        "jobs, a deep page": f"/jobs?before={failed.id}",
        "jobs of a status and queue": "/jobs?status=failed&queue=queue0",
        "an order id among the failed": f"/jobs?status=failed&q={failed.arguments['order_id']}",
        "an order id among all": "/jobs?q=order_id%3D1234",
    }
    print(f"  {'ms':<34}{'first':>7}{'median':>8}{'worst':>7}{'whole':>10}")
    with closing(Served(["--url", url], folder, folder / "serve.log")) as server:
        http = server.ready().http
        for label, path in pages.items():
            visit(http, label, path, follow)
        token = re.findall(r'name="form_token" value="(\w+)"', http.get("/queues").text)[0]
        form = {"form_token": token, "action": "resume", "name": "queue0", "back": "/queues"}
        visit(http, "resuming a queue", "/do/queue", follow, form)
        http.get("/jobs?q=nowhere")
        visit(http, "overview, during a search", "/", follow)
        form = {"form_token": token, "action": "retry", "status": "failed"}
        visit(http, "confirming a retry of all failed", "/do/count", follow, form)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--store", default="sqlite,redis,postgres,mysql,mongo", help="or URLs")
    parser.add_argument("--stored", type=int, default=1_000_000, help="jobs in the store")
    parser.add_argument("--queues", type=int, default=5, help="that they are spread over")
    parser.add_argument("--payload", type=int, default=100, help="bytes of arguments")
    parser.add_argument("--follow", type=float, default=60, help="seconds to wait for a page to be whole")
    options = parser.parse_args()
    for name in options.store.split(","):
        with tempfile.TemporaryDirectory() as folder, store_at(name, Path(folder)) as url:
            print(url.partition(":")[0], flush=True)
            measure(url, Path(folder), options)


if __name__ == "__main__":
    main()
