"""`stoker worker`."""

import json
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NoReturn

import click

from stoker.app import App
from stoker.cli import values
from stoker.cli.failures import reported
from stoker.cli.output import log_level_option
from stoker.cli.target import point_at, store_options
from stoker.cli.tether import follow_owner
from stoker.loading import load_app
from stoker.logs import FORMATS, log_to_stderr
from stoker.observe.listener import Listener, default_host
from stoker.worker.config import WorkerConfig
from stoker.worker.standalone import run_worker
lazy from stoker.cli.reload import Reloader


@click.command("worker", context_settings={"show_default": True})
@click.argument("address", metavar="APP")
@click.option("--queues", "--queue", "-q", multiple=True, metavar="A,B", help="Default: all that the app declares.")
@click.option("--processes", default=1, metavar="N", help="Processes that run jobs.")
@click.option("--concurrency", default=10, metavar="N", help="Jobs at once in each process.")
@click.option("--grace", default=25, type=values.duration, metavar="S", help="Time for jobs to finish at a stop.")
@click.option("--lease", default=10, type=values.duration, metavar="S", help="Silence after which it counts as dead.")
@click.option("--burst", is_flag=True, help="Exit once nothing is due or active.")
@click.option("--max-jobs", type=int, metavar="N", help="Replace a process after this many jobs.")
@click.option("--max-memory", type=values.size, metavar="SIZE", help="Replace a process that outgrows, say, 512MB.")
@click.option("--port", type=click.IntRange(0, 65_535), metavar="P", help="Serve /health and /metrics on this port.")
@click.option("--host", metavar="ADDRESS", help="Where --port listens. Default: 127.0.0.1; in Kubernetes, everywhere.")
@click.option("--log-format", type=click.Choice(list(FORMATS), case_sensitive=False), help="Default: text.")
@log_level_option
@click.option("--reload", is_flag=True, help="Restart when a .py file under this folder changes. For development.")
@store_options
def command(
    address: str,
    queues: Sequence[str],
    reload: bool,
    port: int | None,
    host: str | None,
    url: str | None,
    namespace: str | None,
    **options: Any,
) -> None:
    """Run the jobs of an app, such as shop:app.

    A first Ctrl-C or SIGTERM lets running jobs finish. A second stops at once.
    """
    if "://" in address:
        raise click.UsageError("A worker needs an app, such as shop:app. A store's URL goes after --url.")
    if host is not None and (port is None or not host.strip()):
        raise click.UsageError("--host takes an address, such as 0.0.0.0, and needs --port.")
    if not follow_owner() and reload:
        sys.exit(Reloader(sys.argv[1:]).run())
    try:
        with reported():
            app = point_at(load_app(address), url, namespace)
            log_to_stderr(options["log_level"], options["log_format"])
            config = WorkerConfig.of(app, values.listed(queues), is_scraped=port is not None, **options)
            listener = None if port is None else Listener(app, (host or default_host()).strip(), port)
            is_stored = run_worker(app, config, address, lambda: _announce(app, config, listener), listener)
    except SystemExit as failure:
        _exit_now(failure.code if isinstance(failure.code, int) else 1)
    _exit_now(0 if is_stored else 1)


def _announce(app: App, config: WorkerConfig, listener: Listener | None) -> None:
    queues = [name if name in app.declared_queues else f"{name} (not declared by this app)" for name in config.queues]
    serving = "" if listener is None else f"Serving    {listener.url}/health and /metrics\n"
    banner = (
        f"Store      {app.url}\n"
        f"Namespace  {app.namespace}\n"
        f"Queues     {', '.join(queues)}\n"
        f"Tasks      {', '.join(sorted(app.tasks)) or 'none'}\n"
        f"{serving}"
        f"Ready: pid {os.getpid()}, processes {config.processes}, concurrency {config.concurrency}\n"
    )
    if config.log_format == "json":  # a collector takes stdout and stderr as one stream
        banner = json.dumps({"level": "info", "logger": "stoker", "message": banner.strip(), "pid": os.getpid()}) + "\n"
    with suppress(OSError):  # a worker has work to do even if nobody reads this
        print(banner, end="", flush=True)


def _exit_now(status: int) -> NoReturn:
    """An ordinary exit waits for threads, and one may hang in a call to the store."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with suppress(OSError, ValueError):
            stream.flush()
    os._exit(status)
