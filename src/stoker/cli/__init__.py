"""The `stoker` command. Each command is the function `command` in the module of its name.

The other modules serve them:

target     which app and store a command means
values     times, sizes, lists and name=value pairs, as people type them
lines      JSON Lines
output     plain text and JSON; `tables` is the only way to rich
failures   errors as one line
reload     the outer process of `stoker worker --reload`
tether     a worker that another command starts, and that cannot outlive it
"""

import atexit
import gc
import importlib
from typing import Any

import click

from stoker.cli.failures import reported
from stoker.cli.output import tolerate_any_text

COMMANDS = ("worker", "serve", "enqueue", "stats", "jobs", "queues", "schedules", "workers", "migrate", "demo")


class _Commands(click.Group):
    """Imports only the command that is run, which keeps workers small and every command quick to start."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"stoker.cli.{cmd_name}").command
        return command

    def make_context(self, *args: Any, **kwargs: Any) -> click.Context:
        tolerate_any_text()
        with reported():
            return super().make_context(*args, **kwargs)

    def invoke(self, ctx: click.Context) -> object:
        with reported():
            return super().invoke(ctx)


@click.group(
    "stoker",
    cls=_Commands,
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="stoker", prog_name="stoker")
@click.pass_context
def main(ctx: click.Context) -> None:
    """Durable background jobs for Python."""
    atexit.register(gc.freeze)  # or Python's last search for garbage takes a tenth of a short command's time
    if ctx.invoked_subcommand is None:
        click.echo(ctx.get_help())
