"""`stoker enqueue`."""

import re
import reprlib
import time
import typing
from collections.abc import Iterable, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

import click
import msgspec

from stoker import App, InvalidArguments, Job, NotFound, Prepared, TooLarge, checks
from stoker.cli import values
from stoker.cli.lines import read_lines
from stoker.cli.output import compact, counted, json_option, print_json, remark, say
from stoker.cli.target import described, looks_like_address, open_app, store_options
from stoker.codec import UNREADABLE
from stoker.options import JobOptions, checked
from stoker.prepared import MAX_BYTES, MAX_JOBS
from stoker.search import json_or_text

_NAME = re.compile(r"[^\W\d][\w.:/-]*")
_FILE_ENDINGS = (".jsonl", ".ndjson")


@click.command("enqueue")
@click.argument("words", metavar="[APP] TASK [JSON]", nargs=-1)
@click.option("--arg", "pairs", multiple=True, type=values.pair, metavar="NAME=VALUE", help="One argument.")
@click.option("--file", "-f", metavar="PATH", help="JSON Lines, one job each, stored all or none. - is stdin.")
@click.option("--queue", "-q", metavar="NAME", help="Default: the task's if APP is given, else default.")
@click.option("--priority", type=int, metavar="N", help="Higher runs first.")
@click.option("--delay", type=values.duration, metavar="TIME", help="Run after this long, such as 30 or 15m.")
@click.option("--run-at", type=values.instant, metavar="TIME", help="Run at a time, such as 2030-01-31T09:00Z.")
@click.option("--attempts", type=int, metavar="N", help="Runs in all, the first included.")
@click.option("--timeout", type=values.duration, metavar="TIME", help="Stop a run that takes longer.")
@click.option("--key", metavar="TEMPLATE", help="The job's key, such as {customer_id}.")
@click.option("--unique", metavar="TEMPLATE", help="Store nothing while such a job is unfinished, as in {order_id}.")
@click.option("--after", multiple=True, metavar="ID,ID", help="Jobs that must end first.")
@click.option("--if-failed", type=click.Choice(["fail", "run"]), help="If one of those fails. Default: fail.")
@click.option("--wait", is_flag=True, help="Wait for the result and print it. Fail if the job fails.")
@click.option("--wait-timeout", type=values.duration, metavar="TIME", help="Wait, but no longer than this.")
@store_options
@json_option
def command(
    words: Sequence[str],
    pairs: Sequence[tuple[str, str]],
    file: str | None,
    wait: bool,
    wait_timeout: float | None,
    url: str | None,
    namespace: str | None,
    as_json: bool,
    **given: Any,
) -> None:
    """Enqueue a job, or one for each line of a file.

    With APP, the arguments are checked against the task, and the job goes to the task's own queue.

    \b
      stoker enqueue shop:app shop.welcome '{"to": "a@example.com"}'
      stoker enqueue shop.welcome --arg to=a@example.com --queue mail --wait
      stoker enqueue shop:app shop.welcome --file customers.jsonl
    """
    address, name, text = _understand(words)
    if file is None and text is not None and (text == "-" or text.endswith(_FILE_ENDINGS)):
        file, text = text, None
    if (text is not None) + bool(pairs) + (file is not None) > 1:
        raise click.UsageError("Give the arguments in one way: as JSON, with --arg, or with --file.")
    given["after"] = values.listed(given["after"]) or None
    options = {option: value for option, value in given.items() if value is not None}
    checked(checks.name("A task's name", name), options, JobOptions)
    app = open_app(address, url, namespace, create=True)
    if app.tasks and name not in app.tasks:
        _check_foreign(app, name, options)

    def prepare(line: str) -> Prepared[Any]:
        return app.prepare(name, _from_json(app, name, line), **options)

    if file is not None:
        prepared = _within_limits(read_lines(file, prepare))
    else:
        prepared = [app.prepare(name, _from_pairs(app, name, pairs), **options) if text is None else prepare(text)]
    jobs = app.enqueue_many(prepared)
    duplicates = sum(job.duplicate for job in jobs)

    wait = wait or wait_timeout is not None
    if wait or not as_json:
        what = f"job {jobs[0].id}" if file is None else counted(len(jobs) - duplicates, "job")
        where = f" on the queue {jobs[0].queue}" if jobs else ""
        if duplicates and file is None:
            line = f"Enqueued nothing: {what} has the same unique key, and is {jobs[0].status}."
        else:
            left_out = f" Left out {counted(duplicates, 'duplicate')}." if duplicates else ""
            line = f"Enqueued {what}{where} in {described(app)}.{left_out}"
        (remark if wait else say)(line)
    if wait:
        _wait_for(jobs, wait_timeout)
    if as_json and file is None:
        print_json(jobs[0].as_dict() | {"duplicate": jobs[0].duplicate})
    elif as_json:
        results = {"results": [job.as_dict()["result"] for job in jobs]} if wait else {}
        print_json({"enqueued": len(jobs) - duplicates, "ids": [job.id for job in jobs], **results})
    elif wait:
        for job in jobs:
            say(compact(job.as_dict()["result"]))


def _understand(words: Sequence[str]) -> tuple[str | None, str, str | None]:
    match words:
        case [name] if not looks_like_address(name) or not name.endswith((":app", ".py")):
            return None, name, None
        case [address, name] if _NAME.fullmatch(name) and not name.endswith(_FILE_ENDINGS):
            return address, name, None
        case [name, text] if not name.endswith((":app", ".py")):
            return None, name, text
        case [address, name, text]:
            return address, name, text
    raise click.UsageError("Give [APP] TASK [JSON], with the JSON in quotes.")


def _check_foreign(app: App, name: str, options: dict[str, Any]) -> None:
    """A name that the app does not declare is a typo, unless a queue says where its task lives."""
    if "queue" in options:
        remark(f"Note: this app does not declare {name}, so its arguments are not checked.")
        return
    try:
        checks.one_of("a task of this app", name, app.tasks)
    except ValueError as error:
        raise NotFound(f"{error} For a task of another service, give its --queue.") from None


def _from_json(app: App, name: str, text: str) -> dict[str, Any]:
    if name in app.tasks:
        # Straight to the parameters' types, so that a Decimal does not pass through a float.
        with suppress(InvalidArguments, UnicodeError):
            return app.tasks[name].signature.decode(text.encode())
    try:
        return msgspec.json.decode(text, type=dict[str, Any])
    except UNREADABLE as error:
        raise InvalidArguments(
            f'The arguments should be one JSON object such as {{"order_id": 7}}, got {reprlib.repr(text)}: {error}.'
        ) from None


def _from_pairs(app: App, name: str, pairs: Sequence[tuple[str, str]]) -> dict[str, Any]:
    hints: dict[str, Any] = {}
    if name in app.tasks:
        with suppress(NameError, TypeError):
            hints = typing.get_type_hints(app.tasks[name].function)
    return values.nested((path, _value_of(text, hints.get(path))) for path, text in pairs)


def _value_of(text: str, annotation: object) -> Any:
    """JSON if it reads as JSON, except that zip=10115 is text to a parameter that takes text."""
    value = json_or_text(text)
    takes_text = annotation in (str, Decimal) or (annotation in (str | None, Decimal | None) and value is not None)
    return text if takes_text and not isinstance(value, str) else value


def _within_limits(jobs: Iterable[Prepared[Any]]) -> list[Prepared[Any]]:
    kept, size = [], 0
    for job in jobs:
        kept.append(job)
        size += len(job.payload)
        if len(kept) > MAX_JOBS or size > MAX_BYTES:
            raise TooLarge(f"A file may hold {MAX_JOBS:,} jobs or {MAX_BYTES >> 20} MiB. Split it. Nothing was stored.")
    return kept


def _wait_for(jobs: Sequence[Job[Any]], timeout: float | None) -> None:
    began = time.monotonic()
    for job in jobs:
        job.result(None if timeout is None else max(round(timeout - (time.monotonic() - began), 3), 0))
