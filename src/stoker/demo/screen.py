"""What the demo shows."""

from collections.abc import Mapping, Sequence
from typing import Any

from rich.console import Group, RenderableType
from rich.progress_bar import ProgressBar
from rich.text import Text

from stoker import App, Job, Status
from stoker.cli.output import counted
from stoker.cli.tables import STYLES, cell, new_table
from stoker.demo import shop

_COLUMNS = ("waiting", "delayed", "blocked", "active", "completed", "failed")
_NEWS_LINES = 5


def ended(counts: Mapping[str, int]) -> int:
    return counts["completed"] + counts["failed"] + counts["cancelled"]


def introduction(app: App, orders: int, pid: int) -> Text:
    return Text.assemble(
        ("\nStoker demo", "bold"),
        f": {orders} orders fan out to stock, courier, mail and analytics.\n",
        cell(f"Store   {app.url}", "dim"),
        (f"\nWorker  stoker worker {shop.__name__}:app (pid {pid})\n", "dim"),
    )


def frame(
    counts: Mapping[str, Mapping[str, int]], expected: Mapping[str, int], report: Job[Any], receipts: Sequence[Job[Any]]
) -> RenderableType:
    headers = [status.title() for status in _COLUMNS]
    table = new_table("Queue", "", *headers, numbers=headers, whole=["Queue"])
    for queue, total in expected.items():
        numbers = [cell(counts[queue][s], STYLES[s] if counts[queue][s] else "dim") for s in _COLUMNS]
        table.add_row(cell(queue, "bold"), _bar(ended(counts[queue]), total), *numbers)
    done, parts = report.count_inputs()
    table.add_row()
    table.add_row(cell("sales report"), _bar(done, parts), cell(f"{done}/{parts}"))
    return Group(table, Text(), cell("Receipts that met trouble", "bold"), *_news(receipts))


def _bar(done: int, total: int) -> ProgressBar:
    return ProgressBar(total, done, width=12, complete_style="cyan", finished_style="green")


def _news(receipts: Sequence[Job[Any]]) -> list[Text]:
    """The latest receipts that met trouble. One that failed for good stays in sight."""
    troubled = sorted((job for job in receipts if job.errors), key=lambda job: (job.status == Status.FAILED, job.id))
    lines = []
    for job in troubled[-_NEWS_LINES:]:
        error = job.errors[-1]
        if job.status == Status.COMPLETED:
            state, style, story = "sent", "green", f"on attempt {job.attempt}"
        elif job.status == Status.FAILED:
            state, style, story = "failed", "red", f"{error.type}: {error.message}"
        else:
            state, style, story = "retrying", "yellow", f"{error.type}: {error.message}"
        lines.append(Text.assemble(f"  order {job.arguments['order'].id}  ", (f"{state:<9}", style), cell(story)))
    return lines + [Text()] * (_NEWS_LINES - len(lines))


def summary(app: App, report: shop.Report, took: float, *, is_kept: bool) -> Text:
    jobs = app.jobs.query(name=list(app.tasks), limit=1000)
    completed = [job for job in jobs if job.status == Status.COMPLETED]
    retried = sum(job.attempt > 1 for job in completed)
    calls = [job.result() for job in completed if job.name == shop.ask_support_to_call.name]
    text = Text.assemble(
        (f"\nDone: {counted(len(jobs), 'job')} in {took:.1f} s\n", "bold"),
        (f"  {len(completed)} completed", "green"),
        f", {retried} of them after a retry.\n",
        (f"  {len(jobs) - len(completed)} failed for good", "red"),
        f". {' '.join(calls)}\n",
        f"  Revenue was ${report.revenue:,}, and the best seller was: {report.best_seller}.\n",
        "\nThe shop's code: ",
        cell(shop.__file__, "cyan"),
    )
    if is_kept:
        text.append("\nIts jobs: ").append(cell(f"stoker stats --url {app.url} --namespace {app.namespace}", "cyan"))
    return text
