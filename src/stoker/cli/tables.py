"""Tables for people. Every cell is a `Text`, so rich finds no markup in it."""

import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from stoker.cli.output import one_line

STYLES = {
    "waiting": "cyan",
    "delayed": "yellow",
    "blocked": "magenta",
    "active": "blue",
    "completed": "green",
    "failed": "red",
    "cancelled": "bright_black",
}


def new_console() -> Console:
    # A pipe has no width to fit, and grep wants whole lines.
    return Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 10_000)


def cell(value: object, style: str = "", longest: int | None = None) -> Text:
    text = "" if value is None else str(value)
    return Text(one_line(text if longest is None or len(text) <= longest else f"{text[: longest - 3]}..."), style)


def status_cell(status: str) -> Text:
    return cell(status, STYLES[status])


def local_time(moment: datetime | None) -> str:
    if moment is None:
        return ""
    try:
        return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}"
    except OverflowError, ValueError, OSError:  # too far off for the system's time zones
        return moment.isoformat()


def new_table(*headers: str, numbers: Iterable[str] = (), whole: Iterable[str] = ()) -> Table:
    """The columns of `whole` and `numbers` are the last to give way on a narrow terminal."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    numbers, whole = set(numbers), set(whole)
    for header in headers:
        is_number = header in numbers
        table.add_column(
            header, justify="right" if is_number else "left", no_wrap=is_number or header in whole, overflow="fold"
        )
    return table


def counts_table(
    first: str, rows: Iterable[tuple[Text, Mapping[str, int]]], statuses: Collection[str] = STYLES
) -> Table:
    headers = [status.title() for status in statuses]
    table = new_table(first, *headers, numbers=headers)
    for label, counts in rows:
        table.add_row(label, *(cell(f"{counts[s]:,}", STYLES[s] if counts[s] else "dim") for s in statuses))
    return table


def queue_cell(name: str, paused: bool) -> Text:
    return cell(name) + Text(" (paused)" if paused else "", "yellow")


def print_fields(console: Console, fields: Sequence[tuple[str, object]]) -> None:
    width = max(len(label) for label, _ in fields) + 2
    for label, value in fields:
        if value not in (None, ""):
            text = value if isinstance(value, Text) else cell(value)
            console.print(Text.assemble((label.ljust(width), "bold"), text), soft_wrap=True)
