"""Plain text and JSON. Whatever came from a user passes through `plain` or `one_line` on its way to a terminal."""

import io
import json
import sys

import click
import msgspec

_CONTROLS = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160)) if chr(code) not in "\n\t"}
# These reorder the text around them, or break the line.
_LAYOUT = {code: f"\\u{code:04x}" for code in (*range(0x2028, 0x202F), *range(0x2066, 0x206A))}
_ESCAPED = _CONTROLS | _LAYOUT

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")
log_level_option = click.option(
    "--log-level",
    default="info",
    type=click.Choice(["debug", "info", "warning", "error", "critical"], case_sensitive=False),
    metavar="LEVEL",
    help="debug, info, warning or error.",
)


def plain(text: object) -> str:
    """Text that cannot steer a terminal."""
    return str(text).translate(_ESCAPED)


def one_line(text: object) -> str:
    return plain(text).replace("\n", "\\n").replace("\t", "\\t")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def compact(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def say(line: str) -> None:
    click.echo(one_line(line))


def remark(line: str) -> None:
    """A note for the person, kept out of what a program reads."""
    click.echo(one_line(line), err=True)


def print_json(value: object) -> None:
    click.echo(json.dumps(msgspec.to_builtins(value), indent=2))


def tolerate_any_text() -> None:
    """A pipe on Windows, or a bare locale, cannot encode every name."""
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors != "backslashreplace":
        sys.stdout.reconfigure(errors="backslashreplace")
