"""From an entry of DATABASES to the URL of the same database."""

import os
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, unquote, urlencode, urlsplit

from django.core.exceptions import ImproperlyConfigured
from django.db import connections

from stoker.stores import resolve_url
from stoker.stores.urls import url

Database = Mapping[str, Any]

# These are for Django or psycopg. All others are libpq's.
_NOT_FOR_LIBPQ = {
    "assume_role", "isolation_level", "pool", "server_side_binding", "context", "cursor_factory", "row_factory",
    "prepare_threshold", "client_encoding",
}  # fmt: skip


def url_of(alias: str) -> str:
    vendor = connections[alias].vendor
    build = {"sqlite": _sqlite, "postgresql": _postgres, "mysql": _mysql}.get(vendor)
    if build is None:
        raise ImproperlyConfigured(
            f"Stoker keeps jobs in SQLite, PostgreSQL or MySQL, and DATABASES[{alias!r}] is "
            f"{connections.settings[alias]['ENGINE']}. Name a store with 'url' in the backend's OPTIONS."
        )
    return resolve_url(build(connections.settings[alias]))


def _sqlite(database: Database) -> str:
    name = os.fspath(database["NAME"])
    if name.startswith("file:"):
        parts = urlsplit(name)
        name = ":memory:" if "mode=memory" in parts.query else unquote(parts.path)
    return "memory://" if name in ("", ":memory:") else url("sqlite", database=name)


def _postgres(database: Database) -> str:
    given = database["OPTIONS"]
    query = {name: value for name, value in given.items() if name not in _NOT_FOR_LIBPQ and value is not None}
    if role := given.get("assume_role"):
        escaped = role.replace("\\", "\\\\").replace(" ", "\\ ")
        query["options"] = f"{query.get('options', '')} -c role={escaped}".strip()
    # As parameters, a socket's folder, several hosts, and no host at all mean to us what they mean to Django.
    query |= {part.lower(): database[part] for part in ("HOST", "PORT", "USER", "PASSWORD") if database[part]}
    name = quote(database["NAME"] or "", safe="")
    return f"postgresql:///{name}?{urlencode(query, quote_via=quote)}".removesuffix("?")


def _mysql(database: Database) -> str:
    given = database["OPTIONS"]
    parts = _option_file(given) if "read_default_file" in given else {}
    parts |= {part.lower(): database[part] for part in ("HOST", "PORT", "USER", "PASSWORD") if database[part]}
    parts |= {"database": database["NAME"]} if database["NAME"] else {}
    parts |= {{"db": "database", "passwd": "password"}.get(name, name): value for name, value in given.items()}
    if str(parts.get("host")).startswith("/"):
        parts["unix_socket"] = parts.pop("host")
    elif parts.get("host", "localhost") == "localhost":
        parts.setdefault("unix_socket", parts.get("socket"))
    if isinstance(tls := parts.get("ssl"), Mapping):
        parts |= {f"ssl_{name}": value for name, value in tls.items()}
    names = ("unix_socket", "ssl_mode", "ssl_ca", "ssl_cert", "ssl_key")
    query = urlencode({name: parts[name] for name in names if parts.get(name)}, quote_via=quote)
    address = url(
        "mysql",
        host=parts.get("host"),
        port=parts.get("port") or None,
        database=parts.get("database"),
        username=parts.get("user"),
        password=parts.get("password"),
    )
    return f"{address}?{query}".removesuffix("?")


def _option_file(given: Database) -> dict[str, Any]:
    from pymysql.optionfile import Parser

    parser = Parser(interpolation=None, strict=False)
    parser.read(os.path.expanduser(given["read_default_file"]), "utf-8-sig")
    groups = [group for group in ("client", given.get("read_default_group", "client")) if parser.has_section(group)]
    return {
        name.replace("-", "_"): parser.get(group, name) for group in groups for name, raw in parser.items(group) if raw
    }
