"""One soak, from start to end."""

import json
import shutil
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from dataclasses import asdict
from functools import partial
from pathlib import Path

import stoker
from stoker import App
from tests.support.durable import DURABLE_KINDS, durable_server

from .evidence import Evidence, Stored, StoredError
from .faults import Saboteur, insist
from .fleet import Seat
from .ledger import read_runs
from .producers import Producers
from .report import Report
from .schedule import tracks_for
from .settings import PATIENCE, PROCESSES
from .tasks import build_app

STORES = ("sqlite", *DURABLE_KINDS)
_THREAD_DIED = b"Exception in thread"
_LIVE = ["waiting", "delayed", "blocked", "active"]
_TRANSIENT_RECORDS = ("gate:", "line:", "unique:", "parent:", "dependants:", "result:", "inputs:", "cascade:")


def server_for(store: str) -> AbstractContextManager:
    return nullcontext() if store == "sqlite" else durable_server(store)


def soak(store: str, server, seed: int, jobs: int = 100_000, seconds: float = 20) -> Report:
    """`seconds` is how long the producers and the faults go on, if the machine keeps up."""
    folder = Path(tempfile.mkdtemp(prefix=f"stoker-soak-{store}-"))
    (folder / "ledger").mkdir()
    began = time.monotonic()
    try:
        evidence = _gather(store, server, seed, jobs, seconds, folder)
        report = Report.of(evidence, seed, time.monotonic() - began)
    except BaseException as error:
        error.add_note(f"The seed was {seed}, and the logs are in {folder}")
        raise
    if not report.violations:
        shutil.rmtree(folder)
        return report
    report.logs = str(folder)
    details = {"wall_clock_ahead_by": time.time() - time.monotonic(), "faults": list(map(asdict, evidence.faults))}
    (folder / "faults.json").write_text(json.dumps(details, indent=1))
    (folder / "violations.txt").write_text("\n".join(text for found in report.violations.values() for text in found))
    if server is not None:
        (folder / "server.log").write_text(server.log())
    return report


def _gather(store: str, server, seed: int, jobs: int, seconds: float, folder: Path) -> Evidence:
    incidents: list[str] = []
    with ExitStack() as stack:
        if server is None:
            url, proxies = stoker.url("sqlite", database=str(folder / "stoker.db")), []
        else:
            from tests.support.proxy import Proxy

            url, proxies = server.url, [stack.enter_context(Proxy(server.port)) for _ in range(len(PROCESSES) + 1)]
        *worker_urls, producer_url = [proxy.url_for(url) for proxy in proxies] or [url] * (len(PROCESSES) + 1)
        app, producer_app = (stack.enter_context(closing(build_app(each))) for each in (url, producer_url))
        insist(app.store.open)

        seats = [
            stack.enter_context(closing(Seat(index, worker_urls[index], processes, folder, incidents)))
            for index, processes in enumerate(PROCESSES)
        ]
        for step in (Seat.launch, Seat.attend):
            for seat in seats:
                step(seat)

        stop = threading.Event()
        producers, saboteur = Producers(producer_app, seed, jobs, seconds, stop), Saboteur(app, seats, server, proxies)
        tracks = [partial(saboteur.play, track, seed, lambda: producers.are_done, stop) for track in tracks_for(store)]
        _side_by_side([*producers.duties, *tracks], stop, incidents)

        _drain(app, seats)
        # Before the workers stop, since they would hand back a job that is stuck with them.
        stored = list(_read_store(app))
        scans = [insist(partial(app.store.scan, prefix)) for prefix in _TRANSIENT_RECORDS]
        for seat in seats:
            if status := seat.terminate():
                incidents.append(f"worker {seat.name} answered the last SIGTERM with exit status {status}")
    incidents += [f"a thread died: see {log.name}" for log in folder.glob("*.log") if _THREAD_DIED in log.read_bytes()]
    leftovers = [f"{key} {value!r}" for scan in scans for key, value in scan.items()]
    runs = read_runs(folder / "ledger")
    return Evidence(store, producers.orders, runs, stored, saboteur.faults, leftovers, incidents)


def _side_by_side(duties: list[Callable[[], None]], stop: threading.Event, incidents: list[str]) -> None:
    def perform(duty: Callable[[], None]) -> None:
        try:
            duty()
        except Exception:
            incidents.append(traceback.format_exc())
            stop.set()

    threads = [threading.Thread(target=perform, args=[duty], daemon=True) for duty in duties]
    for thread in threads:
        thread.start()
    try:
        for thread in threads:
            thread.join()
    finally:
        # Also after Ctrl-C: a fault under way would start a worker that nobody ends.
        stop.set()
        for thread in threads:
            thread.join(PATIENCE)


def _drain(app: App, seats: list[Seat]) -> None:
    """Wait for as long as the backlog shrinks. What is left then is stuck."""
    least, shrank_at = float("inf"), time.monotonic()
    while least and time.monotonic() - shrank_at < PATIENCE / 2:
        time.sleep(0.25)
        for seat in seats:
            seat.attend()
        left = sum(group["count"] for group in insist(partial(app.jobs.aggregate, status=_LIVE)))
        if left < least:
            least, shrank_at = left, time.monotonic()


def _read_store(app: App) -> Iterator[Stored]:
    ahead, cursor = time.time() - time.monotonic(), None
    while True:
        page = insist(partial(app.jobs.query, sort="created_at", limit=10_000, cursor=cursor))
        for job in page:
            result = job.result() if job.status == "completed" else None
            errors = [StoredError(error.type, error.message, error.at.timestamp() - ahead) for error in job.errors]
            started_at = job.started_at.timestamp() - ahead if job.started_at else 0
            yield Stored(job.id, job.arguments["number"], str(job.status), job.attempt, result, errors, started_at)
        if (cursor := page.next_cursor) is None:
            return
