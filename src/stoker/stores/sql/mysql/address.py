"""From a URL and driver options to PyMySQL's arguments."""

import inspect
import ssl
from collections.abc import Mapping
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import pymysql

from stoker.errors import ConfigError
from stoker.stores.urls import hide_password

_PARAMETERS = ("unix_socket", "ssl_mode", "ssl_ca", "ssl_cert", "ssl_key", "charset")
_SSL_MODES = ("disabled", "preferred", "required", "verify_ca", "verify_identity")
# Our statements and our deadlines depend on these.
_NOT_OPTIONS = {"autocommit", "charset", "collation", "conv", "cursorclass", "defer_connect", "sql_mode"}
_NOT_OPTIONS |= {"use_unicode", "connect_timeout", "read_timeout", "write_timeout"}


def connection_arguments(url: str, driver_options: Mapping[str, Any]) -> dict[str, Any]:
    allowed = inspect.signature(pymysql.Connection).parameters.keys() - _NOT_OPTIONS
    if refused := sorted(driver_options.keys() - allowed):
        raise ConfigError(f"driver_options: {refused[0]!r} is not an option of PyMySQL that Stoker lets you set.")
    try:
        arguments = _from_url(url) | dict(driver_options)
        if not arguments["database"]:
            raise ValueError("it names no database, as in mysql://user:password@host/database")
    except ValueError as error:
        raise ConfigError(f"{hide_password(url)} is not a MySQL URL: {error}.") from None
    if isinstance(arguments["password"], str):
        arguments["password"] = arguments["password"].encode()  # PyMySQL would take it for Latin-1
    if "ssl_ca" in arguments:
        arguments.setdefault("ssl_verify_cert", True)  # or PyMySQL would load it and check nothing
    return arguments


def _from_url(url: str) -> dict[str, Any]:
    try:
        parts = urlsplit(url)
        port = parts.port
        if "@" in parts.path or parts.fragment or ("@" in parts.query and not parts.path):
            raise ValueError
    except ValueError:  # its message would quote a part of the password
        raise ValueError("check its port, and escape any @, /, # or ? in its password, as stoker.url() does") from None
    query = {name.lower().replace("-", "_"): value for name, value in parse_qsl(parts.query, keep_blank_values=True)}
    if query.keys() - set(_PARAMETERS) or not all(query.values()):
        raise ValueError(f"its parameters may be {', '.join(_PARAMETERS)}, each with a value")
    if query.get("charset", "utf8mb4") != "utf8mb4":
        raise ValueError("its charset can only be utf8mb4")
    return {
        "host": unquote(parts.hostname or "localhost"),
        "port": port or 3306,
        "user": unquote(parts.username or "") or None,
        "password": unquote(parts.password or ""),
        "database": unquote(parts.path[1:]),
        "unix_socket": query.get("unix_socket"),
        **_tls(query),
    }


def _tls(query: Mapping[str, str]) -> dict[str, Any]:
    implied = "verify_ca" if "ssl_ca" in query else "required" if "ssl_cert" in query else "preferred"
    mode = query.get("ssl_mode", implied).lower().replace("-", "_")
    if mode not in _SSL_MODES:
        raise ValueError(f"ssl_mode should be one of {', '.join(_SSL_MODES)}")
    if "ssl_key" in query and "ssl_cert" not in query:
        raise ValueError("ssl_key needs ssl_cert")
    if _SSL_MODES.index(mode) < _SSL_MODES.index(implied) and (mode, implied) != ("disabled", "preferred"):
        raise ValueError(f"ssl_mode={mode} would leave its certificate unused")
    if mode in ("disabled", "preferred"):
        return {"ssl_disabled": True} if mode == "disabled" else {}
    try:
        context = ssl.create_default_context(cafile=query.get("ssl_ca"))
        if "ssl_cert" in query:
            context.load_cert_chain(query["ssl_cert"], query.get("ssl_key"))
    except OSError as error:
        raise ValueError(f"its ssl_ca, ssl_cert or ssl_key cannot be read ({error})") from None
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # which the certificates that MySQL makes for itself fail
    context.check_hostname = mode == "verify_identity"
    if mode == "required":
        context.verify_mode = ssl.CERT_NONE
    return {"ssl": context}
