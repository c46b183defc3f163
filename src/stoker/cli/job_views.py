"""Jobs in tables and in full, with their secrets masked."""

from collections.abc import Sequence
from textwrap import indent
from typing import Any

from rich.text import Text

from stoker import Job, Status
from stoker.cli.output import compact, plain
from stoker.cli.tables import cell, local_time, new_console, new_table, print_fields, status_cell
from stoker.shown import ShownJob

_ROOM_FOR_DETAILS = 130
_LONGEST_DETAIL = 200


def print_list(jobs: Sequence[Job[Any]]) -> None:
    console = new_console()
    headers = ["Id", "Task", "Queue", "Status", "Attempt"]
    is_wide = console.width >= _ROOM_FOR_DETAILS
    if is_wide:
        headers += ["Created", "Error or arguments"]
    table = new_table(*headers, numbers=["Attempt"], whole=["Id", "Status", "Created"])
    rows = [_summary(job) for job in jobs]
    if is_wide:
        taken = sum(max(len(text) for text in column) + 2 for column in zip(headers, *rows, strict=False))
        room = min(max(console.width - taken, 20), _LONGEST_DETAIL)
        rows = [[*row, _detail(job, room)] for row, job in zip(rows, jobs, strict=True)]
    for row in rows:
        table.add_row(*row[: len(headers)])
    console.print(table)


def _summary(job: Job[Any]) -> list[Text]:
    status = status_cell(job.status)
    if job.status == Status.ACTIVE and job.progress:
        status.append(f" {job.progress}%")
    attempt = cell(f"{job.attempt}/{job.attempts}")
    return [cell(job.id), cell(job.name), cell(job.queue), status, attempt, cell(local_time(job.created_at))]


def _detail(job: Job[Any], room: int) -> Text:
    shown = ShownJob.of(job)
    if job.status in (Status.FAILED, Status.DELAYED) and (error := shown.last_error):
        return cell(f"{error.type}: {error.message}", "red", room)
    return cell(shown.preview, "dim", room)


def print_one(job: Job[Any]) -> None:
    console, shown = new_console(), ShownJob.of(job)
    arguments, result = shown.in_full()
    fields = [
        ("Id", job.id),
        ("Task", job.name),
        ("Queue", job.queue),
        ("Status", status_cell(job.status)),
        ("Priority", job.priority),
        ("Attempt", f"{job.attempt} of {job.attempts}"),
        ("Progress", f"{job.progress}%" if job.progress else None),
        ("Inputs", "{:,} of {:,} done".format(*job.count_inputs()) if job.after else None),
        ("Schedule", job.schedule),
        ("Created", local_time(job.created_at)),
        ("Due", local_time(job.run_at)),
        ("Started", local_time(job.started_at)),
        ("Finished", local_time(job.finished_at)),
        ("Arguments", compact(arguments)),
        ("Result", compact(result) if job.status == Status.COMPLETED else None),
    ]
    print_fields(console, fields)
    for number, error in enumerate(errors := shown.errors, 1):
        console.print()
        console.print(cell(f"Error {number} of {len(errors)}, at {local_time(error.at)}", "bold red"))
        story = error.traceback or f"{error.type}: {error.message}"
        console.print(Text(indent(plain(story).rstrip(), "  ")), soft_wrap=True)
