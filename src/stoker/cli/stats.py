"""`stoker stats`."""

from typing import Any

import click

from stoker.cli.output import json_option, print_json
from stoker.cli.target import open_app, store_options
from stoker.summaries import counts_by, no_counts, summaries
lazy from stoker.cli.tables import cell, counts_table, new_console, print_fields, queue_cell


@click.command("stats")
@click.argument("address", metavar="[APP]", required=False)
@store_options
@json_option
def command(address: str | None, url: str | None, namespace: str | None, as_json: bool) -> None:
    """Count the jobs by queue and by task."""
    app = open_app(address, url, namespace)
    queues = summaries(app)
    stats = {
        "store": app.url,
        "namespace": app.namespace,
        "workers": len(app.workers()),
        "counts": {status: sum(queue["counts"][status] for queue in queues) for status in no_counts()},
        "queues": queues,
        "tasks": [{"name": name, "counts": counts} for name, counts in counts_by(app, "name").items()],
    }
    if as_json:
        print_json(stats)
    else:
        _print_tables(stats)


def _print_tables(stats: dict[str, Any]) -> None:
    console = new_console()
    print_fields(console, [(field.title(), stats[field]) for field in ("store", "namespace", "workers")])
    queues = [(queue_cell(queue["name"], queue["paused"]), queue["counts"]) for queue in stats["queues"]]
    console.print("", counts_table("Queue", [*queues, (cell("Total", "bold"), stats["counts"])]))
    if stats["tasks"]:
        # Tasks have long names, which get the room of the statuses that no job has.
        in_use = [status for status, count in stats["counts"].items() if count]
        tasks = [(cell(task["name"]), task["counts"]) for task in stats["tasks"]]
        console.print("", counts_table("Task", tasks, in_use))
