"""`stoker migrate`."""

import click

from stoker.cli.output import json_option, print_json, remark, say
from stoker.cli.target import described, open_app, store_options


@click.command("migrate")
@click.argument("address", metavar="[APP]", required=False)
@click.option("--sql", is_flag=True, help="Print the SQL, and connect to nothing.")
@store_options
@json_option
def command(address: str | None, sql: bool, url: str | None, namespace: str | None, as_json: bool) -> None:
    """Set up the store, or bring it up to date."""
    app = open_app(address, url, namespace, create=not sql)
    outcome = {"sql": app.store.schema()} if sql else {"warnings": app.store.open()}
    if as_json:
        print_json({"store": app.url, "namespace": app.namespace, **outcome})
    elif sql:
        click.echo(str(outcome["sql"]).rstrip())
    else:
        for warning in outcome["warnings"]:
            remark(f"Warning: {warning}")
        say(f"{described(app)} is up to date.")
