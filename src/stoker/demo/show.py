"""Runs the shop under a real worker, and watches it through the store as any other process could."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rich.live import Live

from stoker import ProcessDied
from stoker.cli.tables import new_console
from stoker.cli.tether import Tethered
from stoker.demo import screen, shop
from stoker.summaries import counts_by

NAMESPACE = "stoker_demo"
_BETWEEN_ORDERS = 0.03
_FRAME = 0.08


def run(folder: Path, *, is_kept: bool) -> None:
    app, console = shop.app, new_console()
    clear_the_shop()
    sold = shop.todays_orders()
    expected = dict.fromkeys(app.declared_queues, len(sold))
    expected["orders"] += 1  # one order has a bad address, which makes a job for support
    log = folder / "worker.log"
    with running_worker(log) as worker:
        console.print(screen.introduction(app, len(sold), worker.process.pid))
        began = time.monotonic()
        report = shop.sales_report(sold)
        expected["analytics"] += len(report.after) + 1
        app.enqueue_many(
            shop.place_order.using(delay=turn * _BETWEEN_ORDERS).prepare(order) for turn, order in enumerate(sold)
        )
        # When stdout is no terminal, only the last frame is printed.
        with Live(console=console, auto_refresh=False) as live:
            while True:
                counts, receipts = counts_by(app, "queue"), app.jobs.query(queue="mail", limit=len(sold))
                live.update(screen.frame(counts, expected, report.refresh(), receipts), refresh=True)
                if all(screen.ended(counts[queue]) >= total for queue, total in expected.items()):
                    break
                if counts["orders"]["failed"] or worker.process.poll() is not None:
                    raise _broke_down(log)
                time.sleep(_FRAME)
        took = time.monotonic() - began
    if not console.is_terminal:
        console.print()
    console.print(screen.summary(app, report.result(), took, is_kept=is_kept), soft_wrap=not console.is_terminal)


def clear_the_shop() -> None:
    """Of what an earlier demo left."""
    shop.app.reconfigure(namespace=NAMESPACE)
    for schedule in shop.app.schedules.query():
        schedule.delete()
    shop.app.jobs.delete(name=list(shop.app.tasks))
    for queue in shop.app.declared_queues.values():
        queue.resume()
        queue.clear_limits()


@contextmanager
def running_worker(log: Path) -> Iterator[Tethered]:
    with log.open("wb") as output:
        worker = Tethered(["worker", f"{shop.__name__}:app", "--namespace", NAMESPACE, "--log-level", "error"], output)
    try:
        while b"Ready" not in log.read_bytes():
            if worker.process.poll() is not None:
                raise _broke_down(log)
            time.sleep(0.02)
        yield worker
    finally:
        worker.stop_soon()
        shop.app.close()


def _broke_down(log: Path) -> ProcessDied:
    last_words = log.read_text(errors="replace").strip().rpartition("\n")[2].strip()
    return ProcessDied(f"The demo's worker could not go on. Its last line was: {last_words or 'nothing'}")
