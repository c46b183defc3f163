"""The `stoker` command. Each command is the function `command` in the module of its name."""

from __future__ import annotations

import importlib

import click

from stoker.cli.failures import reported

COMMANDS = ("worker",)


class _Commands(click.Group):
    """Imports only the command that is run, which keeps workers small and every command quick to start."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"stoker.cli.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> object:
        with reported():
            return super().invoke(ctx)


@click.group("stoker", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="stoker")
def main() -> None:
    """Durable background jobs for Python."""
