"""`stoker workers`."""

import click

from stoker import WorkerInfo
from stoker.cli.output import json_option, print_json, say
from stoker.cli.target import described, open_app, store_options
lazy from stoker.cli.tables import cell, local_time, new_console, new_table


@click.command("workers")
@click.argument("address", metavar="[APP]", required=False)
@store_options
@json_option
def command(address: str | None, url: str | None, namespace: str | None, as_json: bool) -> None:
    """List the live workers, and what each is running."""
    app = open_app(address, url, namespace)
    workers = app.workers()
    if as_json:
        print_json(workers)
    elif workers:
        _print_tables(workers)
    else:
        say(f"No worker is alive on {described(app)}.")


def _print_tables(workers: list[WorkerInfo]) -> None:
    alive = new_table("Worker", "Queues", "Running", "Started", "State", numbers=["Running"], whole=["Started"])
    running = new_table("Job", "Task", "Queue", "Worker", "Started", whole=["Job"])
    for worker in workers:
        label = cell(f"{worker.host}:{worker.pid}")
        alive.add_row(
            label,
            cell(", ".join(worker.queues)),
            cell(f"{len(worker.running)}/{worker.processes * worker.concurrency}"),
            cell(local_time(worker.started_at)),
            cell("stopping", "yellow") if worker.stopping else cell("working", "green"),
        )
        for job in worker.running:
            running.add_row(cell(job.id), cell(job.name), cell(job.queue), label, cell(local_time(job.started_at)))
    console = new_console()
    console.print(alive)
    if running.rows:
        console.print("", running)
