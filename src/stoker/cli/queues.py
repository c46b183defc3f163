"""`stoker queues`."""

from collections.abc import Sequence

import click

from stoker.app import App
from stoker.cli import values
from stoker.cli.output import counted, json_option, print_json, remark, say
from stoker.cli.target import app_action_and_names, described, open_app, store_options
from stoker.limits import OPTIONS, Limits
from stoker.queue import Queue
from stoker.summaries import summaries
lazy from stoker.cli.tables import counts_table, new_console, queue_cell

_ACTIONS = ("list", "pause", "resume", "clean", "limit", "unlimit")


@click.command("queues")
@click.argument("words", metavar="[APP] [pause|resume|clean|limit|unlimit QUEUE...]", nargs=-1)
@click.option("--older-than", type=values.duration, metavar="AGE", help="Clean only jobs this old, such as 7d.")
@click.option("--status", multiple=True, metavar="A,B", help="The statuses to clean. Default: completed.")
@click.option("--concurrency", type=int, metavar="N", help="For limit: the most jobs running at once.")
@click.option("--rate", metavar="RATE", help="For limit: the most starts, such as 5/s.")
@store_options
@json_option
def command(
    words: Sequence[str],
    older_than: float | None,
    status: Sequence[str],
    concurrency: int | None,
    rate: str | None,
    url: str | None,
    namespace: str | None,
    as_json: bool,
) -> None:
    """List, pause, resume, clean or limit queues.

    \b
      stoker queues shop:app
      stoker queues pause mail
      stoker queues clean mail --status failed --older-than 7d
      stoker queues limit mail --rate 5/s
    """
    address, action, names = _understand(words)
    if action != "clean" and (status or older_than is not None):
        raise click.UsageError("--status and --older-than go with clean.")
    if (action == "limit") != (concurrency is not None or rate is not None):
        raise click.UsageError("limit goes with --concurrency or --rate.")
    app = open_app(address, url, namespace)
    if action == "list":
        _list(app, as_json)
        return
    queues = [app.any_queue(name) for name in names]
    _note_unknown(app, queues)
    outcomes: list[dict[str, object]] = []
    for queue in queues:
        if action == "clean":
            deleted = queue.clean(older_than or 0, values.listed(status) or "completed")
            outcomes.append({"name": queue.name, "deleted": deleted})
            line = f"Deleted {counted(deleted, 'job')} from {queue.name}."
        elif action in ("limit", "unlimit"):
            queue.set_limits(concurrency=concurrency, rate=rate) if action == "limit" else queue.clear_limits()
            outcomes.append({"name": queue.name, "limits": (limits := queue.limits())})
            line = f"Limits of {queue.name}: {_in_words(limits) or 'none'}."
        else:
            (queue.pause if action == "pause" else queue.resume)()
            outcomes.append({"name": queue.name, "paused": action == "pause"})
            line = f"{action.title()}d {queue.name}."
        if not as_json:
            say(line)
    if as_json:
        print_json(outcomes)


def _understand(words: Sequence[str]) -> tuple[str | None, str, list[str]]:
    address, action, names = app_action_and_names(words, "queues", _ACTIONS)
    if action == "list" and names:
        raise click.UsageError("list takes no queue.")
    if action != "list" and not names:
        raise click.UsageError(f"Name the queue to {action}.")
    return address, action, names


def _note_unknown(app: App, queues: Sequence[Queue]) -> None:
    """No error, as a queue may be paused before its first job arrives. To list them all is to count every job."""
    if app.settings.keeps_jobs and all(app.jobs.query(queue=queue.name, limit=1) for queue in queues):
        return
    known = [queue.name for queue in app.queues()]
    for name in sorted({queue.name for queue in queues}.difference(known)):
        remark(f"Note: no job is on a queue named {name!r}. Queues here: {', '.join(known) or 'none'}.")


def _in_words(limits: Limits) -> str:
    return ", ".join(
        f"{option} {value}{' (set by an operator)' * (option in limits.overridden)}"
        for option in OPTIONS
        if (value := getattr(limits, option))
    )


def _list(app: App, as_json: bool) -> None:
    queues = summaries(app)
    if as_json:
        print_json(queues)
    elif not queues:
        say(f"No queues in {described(app)}.")
    else:
        rows = [(queue_cell(queue["name"], queue["paused"]), queue["counts"]) for queue in queues]
        new_console().print(counts_table("Queue", rows))
        for queue in queues:
            if words := _in_words(queue["limits"]):
                say(f"Limits of {queue['name']}: {words}.")
