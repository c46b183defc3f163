"""`stoker demo`."""

import os
import signal
import tempfile
from pathlib import Path

import click

import stoker
from stoker.web import require_extra
lazy from stoker.demo import show, trading


@click.command("demo")
@click.option(
    "--url", metavar="URL", help="A store to run it on, in a namespace of its own. Default: a temporary file."
)
@click.option("--serve", is_flag=True, help="Keep the shop open, and serve its dashboard on this machine.")
@click.option("--port", type=click.IntRange(0, 65_535), metavar="N", help="For --serve. Default: 8080.")
def command(url: str | None, serve: bool, port: int | None) -> None:
    """Run an example shop under a real worker."""
    if serve:
        require_extra()
    elif port is not None:
        raise click.UsageError("--port goes with --serve.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it tidies up as after Ctrl-C
    with tempfile.TemporaryDirectory(prefix="stoker-demo-", ignore_cleanup_errors=True) as folder:
        chosen = stoker.App(stoker.url("sqlite", database=os.path.join(folder, "shop.db")) if url is None else url)
        if chosen.url == "memory://":
            raise stoker.Unsupported("The demo's worker is another process, which cannot see a memory:// store.")
        # The shop reads this as it is imported, here and in the worker.
        os.environ["STOKER_URL"] = chosen.settings.url
        if serve:
            trading.run(Path(folder), 8080 if port is None else port)
        else:
            show.run(Path(folder), is_kept=url is not None)
