"""`manage.py stoker_worker`, which is `stoker worker` for the project's app."""

import os
import sys
from typing import Any

import click
from django.conf import ENVIRONMENT_VARIABLE
from django.core.exceptions import ImproperlyConfigured
from django.core.management.base import BaseCommand, CommandError, CommandParser
from django.db import connections

from stoker import cli
from stoker.cli import worker
from stoker.cli.reload import Reloader
from stoker.contrib.django import BACKEND_VARIABLE
from stoker.contrib.django.homes import home_of

_ADDRESS = "stoker.contrib.django.project:app"
_OPTIONS = {str(option.name): option for option in worker.command.params if isinstance(option, click.Option)}


class Command(BaseCommand):
    help = "Run the project's tasks. A first Ctrl-C or SIGTERM lets running jobs finish. A second stops at once."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--backend", default="default", metavar="ALIAS", help="The entry of TASKS.")
        for name, option in _OPTIONS.items():
            if option.is_flag:
                parser.add_argument(*option.opts, dest=name, action="store_true", help=option.help)
            else:
                default = f" Default: {option.default}." if isinstance(option.default, int | str) else ""
                described = f"{option.help or ''}{default}".replace("%", "%%")
                parser.add_argument(*option.opts, dest=name, action="append", metavar=option.metavar, help=described)

    def handle(self, *args: Any, backend: str, **options: Any) -> None:
        if not os.environ.get(ENVIRONMENT_VARIABLE):
            raise CommandError(f"A worker's processes find the settings by ${ENVIRONMENT_VARIABLE}, which is not set.")
        try:
            url = home_of(backend).app.url
        except ImproperlyConfigured as error:
            raise CommandError(error) from error
        if url == "memory://" and not options["url"]:
            raise CommandError("No other process can see a database in memory. Give it a file, or the backend a 'url'.")
        os.environ[BACKEND_VARIABLE] = backend
        connections.close_all()  # this process runs no jobs
        arguments = ["worker", _ADDRESS]
        for name, option in _OPTIONS.items():
            given = options[name]
            if option.is_flag:
                arguments += option.opts[:1] if given else []
            elif given is not None:  # `call_command` passes a value as it is
                arguments += [f"{option.opts[0]}={each}" for each in (given if isinstance(given, list) else [given])]
        if options["reload"]:
            os.environ["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
            sys.exit(Reloader(arguments).run())
        cli.main(arguments, prog_name="stoker")
