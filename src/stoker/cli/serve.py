"""`stoker serve`."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import click

from stoker.app import App
from stoker.cli import values
from stoker.cli.output import log_level_option
from stoker.cli.target import open_app, store_options
from stoker.errors import ConfigError, StoreUnavailable
from stoker.logs import log_to_stderr
from stoker.web import require_extra
from stoker.web.addresses import LOOPBACK, Network, networks

_DEFAULT_PORT = 8080


@click.command("serve")
@click.argument("address", metavar="[APP]", required=False)
@click.option("--host", default="127.0.0.1", metavar="ADDRESS", help="Where to listen. Default: 127.0.0.1.")
@click.option("--port", type=click.IntRange(0, 65_535), metavar="N", help="Default: 8080. 0 takes a free one.")
@click.option("--allow", multiple=True, metavar="IP_OR_CIDR", help="Who may use messages, /health and /metrics.")
@click.option("--token", envvar="STOKER_TOKEN", metavar="T", help="Opens everything. Default: $STOKER_TOKEN.")
@click.option("--read-only", is_flag=True, help="Refuse every request that changes anything.")
@click.option("--notify", metavar="URL", help="Call URL/LENGTH after pushes over HTTP.")
@click.option("--config", type=Path, metavar="DIR", help="A folder with TQServer's main.json and notify.json.")
@click.option("--proxy", multiple=True, metavar="IP_OR_CIDR", help="A proxy whose X-Forwarded-For counts.")
@click.option("--allow-host", multiple=True, metavar="NAME", help="A name by which clients reach this server.")
@click.option("--access-log", is_flag=True, help="Log every request.")
@log_level_option
@store_options
def command(
    address: str | None,
    host: str,
    port: int | None,
    allow: Sequence[str],
    token: str | None,
    read_only: bool,
    notify: str | None,
    config: Path | None,
    proxy: Sequence[str],
    allow_host: Sequence[str],
    access_log: bool,
    log_level: str,
    url: str | None,
    namespace: str | None,
) -> None:
    """Serve message queues and the REST API over HTTP.

    With neither --allow nor --token, this machine may do everything and no other may connect. With APP, the
    arguments of new jobs are checked against its tasks.
    """
    require_extra()
    from stoker.web.access import Access
    from stoker.web.config import Config, read_config
    from stoker.web.dispatch import Server
    from stoker.web.serving import Place, serve

    app = open_app(address, url, namespace, create=not read_only)
    log_to_stderr(log_level)
    files = Config() if config is None else read_config(config, app.logger)
    place = Place.of(host, next(given for given in (port, files.port, _DEFAULT_PORT) if given is not None))
    proxies = networks("--proxy", values.listed(proxy) or ())
    allowed = networks("--allow", values.listed(allow) or ()) if allow else files.allow
    if allowed is None and token is None:
        if not place.is_local:
            raise ConfigError(f"--host {host} lets other machines connect. Say who may, with --allow or --token.")
        allowed = list(LOOPBACK)
    if place.is_local and not proxies and not all(network.is_loopback for network in allowed or ()):
        app.logger.warning(f"Other machines are allowed, but cannot reach {place.address}. Add --host 0.0.0.0.")
    hosts = (values.listed(allow_host) or []) + [host] * place.is_local
    access = Access(allow=allowed, token=token, read_only=read_only, hosts=hosts)
    server = Server(app, access, files.notify if notify is None else notify)

    with place.listen() as listener:
        _try_store(app)
        here = place._replace(port=listener.getsockname()[1]).url
        rules = _described(allowed, has_token=token is not None) + "; read-only" * read_only
        serve(server, listener, lambda: _announce(app, here, rules), proxies, access_log)


def _try_store(app: App) -> None:
    """A wrong setting stops us here. An outage does not, as it may end by itself."""
    try:
        if app.settings.keeps_records:
            app.workers()
        else:
            app.store.ping()
    except StoreUnavailable as error:
        app.logger.warning(f"Starting without the store: {error}")


def _described(allowed: Sequence[Network] | None, *, has_token: bool) -> str:
    listed = ["loopback"] if allowed == list(LOOPBACK) else [str(network) for network in allowed or ()]
    return ", ".join(listed + ["whoever has the token"] * has_token) or "no one"


def _announce(app: App, url: str, rules: str) -> None:
    banner = f"Store      {app.url}\nNamespace  {app.namespace}\nOpen to    {rules}\nReady: {url} (pid {os.getpid()})\n"
    with suppress(OSError):
        print(banner, end="", flush=True)
