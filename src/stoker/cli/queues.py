"""`stoker queues`."""

from __future__ import annotations

from collections.abc import Sequence

import click

from stoker import checks
from stoker.app import App
from stoker.cli import values
from stoker.cli.counts import in_words, limits_of, queue_summaries
from stoker.cli.output import counted, json_option, print_json, remark, say
from stoker.cli.target import described, looks_like_address, open_app, store_options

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
    known = {queue.name for queue in app.queues()}
    queues = [app.queue(name) for name in names]
    for name in sorted(set(names) - known):
        # No error: a queue may be paused before its first job arrives.
        remark(f"Note: no job is on a queue named {name!r}. Queues here: {', '.join(sorted(known)) or 'none'}.")
    outcomes: list[dict[str, object]] = []
    for queue in queues:
        if action == "clean":
            deleted = queue.clean(older_than or 0, values.listed(status) or "completed")
            outcomes.append({"name": queue.name, "deleted": deleted})
            line = f"Deleted {counted(deleted, 'job')} from {queue.name}."
        elif action in ("limit", "unlimit"):
            queue.set_limits(concurrency=concurrency, rate=rate) if action == "limit" else queue.clear_limits()
            outcomes.append({"name": queue.name, "limits": (limits := limits_of(queue))})
            line = f"Limits of {queue.name}: {in_words(limits) or 'none'}."
        else:
            (queue.pause if action == "pause" else queue.resume)()
            outcomes.append({"name": queue.name, "paused": action == "pause"})
            line = f"{action.title()}d {queue.name}."
        if not as_json:
            say(line)
    if as_json:
        print_json(outcomes)


def _understand(words: Sequence[str]) -> tuple[str | None, str, list[str]]:
    """The app may come before the action or after it."""
    rest = list(words)
    address = next((word for word in rest if "://" in word), None)
    if address is not None:
        rest.remove(address)
    elif rest and rest[0] not in _ACTIONS and (len(rest) != 2 or looks_like_address(rest[0]) or rest[1] in _ACTIONS):
        address = rest.pop(0)
    action = checks.one_of("an action on queues", rest.pop(0), _ACTIONS) if rest else "list"
    if address is None and rest and (action == "list" or (len(rest) > 1 and looks_like_address(rest[0]))):
        address = rest.pop(0)
    if action == "list" and rest:
        raise click.UsageError("list takes no queue.")
    if action != "list" and not rest:
        raise click.UsageError(f"Name the queue to {action}.")
    return address, action, rest


def _list(app: App, as_json: bool) -> None:
    queues = queue_summaries(app)
    if as_json:
        print_json(queues)
    elif not queues:
        say(f"No queues in {described(app)}.")
    else:
        from stoker.cli.tables import counts_table, new_console, queue_cell

        rows = [(queue_cell(queue["name"], queue["paused"]), queue["counts"]) for queue in queues]
        new_console().print(counts_table("Queue", rows))
        for queue in queues:
            if words := in_words(queue["limits"]):
                say(f"Limits of {queue['name']}: {words}.")
