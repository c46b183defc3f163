"""`stoker jobs`."""

from collections.abc import Sequence
from typing import Any

import click

from stoker import App, Job, NotFound, Page, checks
from stoker.cli import values
from stoker.cli.output import counted, json_option, print_json, remark, say
from stoker.cli.target import described, looks_like_address, open_app, store_options
from stoker.engine.formats import is_id
from stoker.search import json_or_text
lazy from stoker.cli.job_views import print_list, print_one

_DONE = {"retry": "retried", "cancel": "cancelled", "delete": "deleted"}
_ACTIONS = ("list", "show", *_DONE)


@click.command("jobs")
@click.argument("words", metavar="[APP] [show|retry|cancel|delete] [ID...]", nargs=-1)
@click.option("--queue", "--queues", "-q", multiple=True, metavar="A,B", help="Only jobs on these queues.")
@click.option("--status", "-s", multiple=True, metavar="A,B", help="Only jobs with these statuses.")
@click.option("--name", "--task", multiple=True, metavar="A,B", help="Only jobs of these tasks.")
@click.option("--kind", type=click.Choice(["job", "message"]), help="Only jobs, or only messages.")
@click.option("--arg", multiple=True, type=values.pair, metavar="NAME=VALUE", help="Only jobs with this argument.")
@click.option("--created-after", type=values.instant_or_age, metavar="TIME", help="A time, or an age such as 2h.")
@click.option("--created-before", type=values.instant_or_age, metavar="TIME", help="A time, or an age such as 7d.")
@click.option("--finished-after", type=values.instant_or_age, metavar="TIME", help="The same, for when it ended.")
@click.option("--finished-before", type=values.instant_or_age, metavar="TIME", help="The same, for when it ended.")
@click.option("--sort", metavar="FIELD", help="With a leading - for descending. Default: -created_at.")
@click.option("--limit", "-n", type=click.IntRange(1), metavar="N", help="The most to list. Default: 50.")
@click.option("--cursor", metavar="CURSOR", help="Go on from where an earlier list ended.")
@store_options
@json_option
def command(words: Sequence[str], url: str | None, namespace: str | None, as_json: bool, **options: Any) -> None:
    """List, show, retry, cancel or delete jobs.

    \b
      stoker jobs shop:app --status failed --arg order_id=7
      stoker jobs show ID
      stoker jobs retry ID
      stoker jobs cancel --queue mail
    """
    address, action, ids = _understand(words)
    paging = _given(sort=options["sort"], limit=options["limit"], cursor=options["cursor"])
    filters = _given(
        **{name: values.listed(options[name]) for name in ("queue", "status", "name")},
        **{name: options[name] for name in ("kind", "created_after", "created_before")},
        **{name: options[name] for name in ("finished_after", "finished_before")},
        arguments=values.nested((name, json_or_text(text)) for name, text in options["arg"]) or None,
    )
    if paging and action != "list":
        raise click.UsageError(f"--{next(iter(paging))} goes with a list of jobs, not with {action}.")
    if ids and (filters or action == "list"):
        raise click.UsageError("Give ids or filters, not both." if filters else "list takes filters, not ids.")
    if action == "show" and len(ids) != 1:
        raise click.UsageError("show takes the id of one job.")
    if action in _DONE and not ids and not filters:
        raise click.UsageError(f"{action} needs ids, or a filter such as --queue or --status.")

    app = open_app(address, url, namespace)
    if action == "list":
        _list(app, _search(app, filters, **paging), as_json)
    elif action == "show":
        _show(_get(app, ids[0]), as_json)
    else:
        count = _change_each(app, action, ids) if ids else getattr(app.jobs, action)(**filters)
        if as_json:
            print_json({_DONE[action]: count})
        else:
            say(f"{_DONE[action].title()} {counted(count, 'job')}.")


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _understand(words: Sequence[str]) -> tuple[str | None, str, list[str]]:
    """The app, the action and the ids, in any order."""
    rest = list(words)
    action = next((word for word in rest if word in _ACTIONS), None)
    address = next((word for word in rest if looks_like_address(word)), None)
    # A bare module name is an app only at the front: further on, it is more likely a mistyped id.
    if address is None and rest and rest[0] != action and not rest[0][:1].isdigit():
        address = rest[0]
    for word in (action, address):
        if word is not None:
            rest.remove(word)
    if action is None and rest and rest[0].isalpha():
        checks.one_of("an action on jobs", rest[0], _ACTIONS)
    return address, action or ("show" if rest else "list"), list(dict.fromkeys(rest))


def _get(app: App, job_id: str) -> Job[Any]:
    if job := app.jobs.get(job_id):
        return job
    advice = "" if is_id(job_id) else " An id is 26 hexadecimal digits."
    raise NotFound(f"There is no job {job_id!r} in {described(app)}.{advice}")


def _search(app: App, filters: dict[str, Any], limit: int = 50, cursor: str | None = None, **sort: Any) -> Page:
    """A full page. A search by argument hands back what it has whenever its time is up."""
    found = Page()
    while True:
        page = app.jobs.query(limit=limit - len(found), cursor=cursor, **sort, **filters)
        found.extend(page)
        found.next_cursor = cursor = page.next_cursor
        if cursor is None or len(found) == limit:
            return found


def _list(app: App, page: Page, as_json: bool) -> None:
    if as_json:
        print_json({"jobs": [job.as_dict() for job in page], "next_cursor": page.next_cursor})
    elif not page:
        say(f"No jobs found in {described(app)}.")
    else:
        print_list(page)
        if page.next_cursor:
            remark(f"For more, add --cursor {page.next_cursor}")


def _show(job: Job[Any], as_json: bool) -> None:
    if as_json:
        print_json(job.as_dict())
    else:
        print_one(job)


def _change_each(app: App, action: str, ids: list[str]) -> int:
    # Read them all first, so that one wrong id changes nothing.
    jobs = [_get(app, job_id) for job_id in ids]
    return sum(
        _cancel(job) if action == "cancel" else _retry(job) if action == "retry" else job.delete() for job in jobs
    )


def _retry(job: Job[Any]) -> bool:
    if not (is_retried := job.retry()):
        remark(f"Job {job.id} is {job.status}, so there is nothing to retry.")
    return is_retried


def _cancel(job: Job[Any]) -> bool:
    if job.finished_at is None and job.cancel():
        return True
    if job.finished_at is None:
        remark(f"Job {job.id} is running, and has been told to stop.")
        return True
    remark(f"Job {job.id} is already {job.status}.")
    return False
