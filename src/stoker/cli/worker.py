"""`stoker worker`."""

from __future__ import annotations

import os
import re
import sys
from typing import Any

import click

from stoker.loading import load_app
from stoker.logs import log_to_stderr
from stoker.stores import resolve_url
from stoker.worker.config import WorkerConfig
from stoker.worker.standalone import run_worker


def _size(text: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([KMG]?)(?:I?B)?", text.upper())
    if not match:
        raise ValueError(f"should be a size such as 512MB, got {text!r}.")
    return int(float(match[1]) * 1024 ** " KMG".index(match[2] or " "))


@click.command("worker")
@click.argument("address", metavar="APP")
@click.option("--queues")
@click.option("--processes", default=1)
@click.option("--concurrency", default=10)
@click.option("--grace", default=25.0)
@click.option("--lease", default=10.0)
@click.option("--burst", is_flag=True)
@click.option("--max-jobs", type=int)
@click.option("--max-memory", type=_size)
@click.option("--log-level", default="info")
@click.option("--url")
@click.option("--namespace")
def command(address: str, queues: str | None, url: str | None, namespace: str | None, **options: Any) -> None:
    """Run the jobs of an app, such as shop:app."""
    app = load_app(address)
    if url:
        app.reconfigure(url=resolve_url(url))
    if namespace:
        app.reconfigure(namespace=namespace)
    log_to_stderr(options["log_level"])
    config = WorkerConfig.of(app, queues.split(",") if queues else None, **options)
    banner = (
        f"Store      {app.url}\nNamespace  {app.namespace}\nQueues     {', '.join(config.queues)}\n"
        f"Tasks      {', '.join(app.tasks)}\nReady"
    )
    is_stored = run_worker(app, config, address, lambda: print(banner, flush=True))
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0 if is_stored else 1)
