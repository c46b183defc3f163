"""Reading a Redis URL and the driver's options. No message here may quote what could be a password."""

import difflib
import os
import re
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import parse_qsl, unquote

from msgspec import Struct

from stoker.errors import ConfigError
from stoker.stores.urls import hide_password

Address = tuple[str, int]


class Target(Struct, frozen=True):
    kind: str  # "", "sentinel" or "cluster"
    tls: bool
    addresses: list[Address]
    service: str
    options: dict[str, Any]  # for redis.Connection
    sentinel_login: dict[str, Any]

    def __repr__(self) -> str:
        return f"Target({self.addresses})"


def _one_of(**choices: object) -> Callable[[Any], object]:
    def choose(value: Any) -> object:
        if value in choices.values():
            return value
        if str(value).lower() not in choices:
            raise ValueError(f"should be one of {', '.join(choices)}")
        return choices[str(value).lower()]

    return choose


def _whole(value: Any) -> int:
    if not re.fullmatch("[0-9]+", str(int(value) if isinstance(value, int) else value)):
        raise ValueError("should be a whole number")
    return int(value)


def _text(value: Any) -> str | bytes:
    if not isinstance(value, str | bytes):
        raise ValueError("should be text")
    return value


def _path(value: Any) -> str:
    if not isinstance(value, str | os.PathLike) or not os.path.exists(value):
        raise ValueError("names no file or folder that exists")
    return os.path.abspath(value)


def _object(value: Any) -> Any:
    if isinstance(value, str):
        raise ValueError("takes an object, in driver_options")
    return value


_flag = _one_of(true=True, false=False, yes=True, no=False, **{"1": True, "0": False})
# The driver's other options concern timeouts, retries and decoding, which are ours to decide.
_OPTIONS: dict[str, Callable[[Any], object]] = {
    **dict.fromkeys(["username", "password", "sentinel_username", "sentinel_password", "client_name"], _text),
    **dict.fromkeys(["ssl_ca_certs", "ssl_ca_path", "ssl_certfile", "ssl_keyfile"], _path),
    **dict.fromkeys(["ssl_ca_data", "ssl_password", "ssl_ciphers"], _text),
    **dict.fromkeys(["ssl_check_hostname", "socket_keepalive"], _flag),
    **dict.fromkeys(["credential_provider", "socket_keepalive_options"], _object),
    **dict.fromkeys(["db", "ssl_min_version"], _whole),
    "ssl_cert_reqs": _one_of(none=0, optional=1, required=2),
}
_URL = re.compile(r"(rediss?)(?:\+(sentinel|cluster))?://(?:([^/?#]*)@)?([^/?@]*)([^?@]*)(?:\?([^@]*))?")
_ADDRESS = re.compile(r"(?:\[([0-9a-fA-F:.]+)\]|((?:[\w-]{1,63}\.)*[\w-]{0,63}))(?::([0-9]{1,5}))?")


def parse_target(url: str, driver_options: Mapping[str, Any]) -> Target:
    try:
        return _parse(url, driver_options)
    except ValueError as error:
        raise ConfigError(f"{hide_password(url)}: {error}.") from None


def _parse(url: str, driver_options: Mapping[str, Any]) -> Target:
    match = _URL.fullmatch(url)
    if match is None:
        raise ValueError("escape any /, ?, # or @ in a password or an option, as stoker.url() does")
    scheme, kind, login, hosts, path, query = match.groups("")
    addresses = [_address(host, 26379 if kind == "sentinel" else 6379) for host in hosts.split(",")]
    if len(addresses) > 1 and not kind:
        raise ValueError(f"several hosts need {scheme}+sentinel:// or {scheme}+cluster://")
    service, db = "", path.strip("/")
    if kind == "sentinel":
        service, _, db = db.partition("/")
        if not service:
            raise ValueError(f"name the service, as in {scheme}+sentinel://host:26379/SERVICE/0")
    username, _, password = login.partition(":")
    in_url = {"username": unquote(username), "password": unquote(password), "db": db}
    given = {name: value for name, value in in_url.items() if value}
    given |= dict(parse_qsl(query, keep_blank_values=True)) | dict(driver_options)
    tls = scheme == "rediss"
    options = {name: _option(name, value, kind, tls) for name, value in given.items() if value is not None}
    if kind == "cluster" and options.get("db"):
        raise ValueError("a cluster has only the database 0")
    if "credential_provider" in options and options.keys() & {"username", "password"}:
        raise ValueError("give either a credential_provider or a username and password")
    for_sentinel = [name for name in options if name.startswith("sentinel_")]
    sentinel_login = {name.removeprefix("sentinel_"): options.pop(name) for name in for_sentinel}
    return Target(kind, tls, addresses, unquote(service), options, sentinel_login)


def _address(text: str, default_port: int) -> Address:
    match = _ADDRESS.fullmatch(text)
    if match is None or not 0 < (port := int(match[3] or default_port)) < 65536:
        raise ValueError("each address should be a host, or host:port with a port from 1 to 65535")
    return match[1] or match[2] or "localhost", port


def _option(name: str, value: Any, kind: str, tls: bool) -> object:
    if name not in _OPTIONS:
        if "timeout" in name:
            raise ValueError(f"the option {name!r} cannot be set. Use store_timeout")
        nearest = difflib.get_close_matches(name, _OPTIONS, n=1)
        advice = f"The nearest is {nearest[0]!r}" if nearest else f"Known are {', '.join(sorted(_OPTIONS))}"
        raise ValueError(f"unknown option {name!r}. {advice}")
    if name.startswith("ssl_") and not tls:
        raise ValueError(f"the option {name!r} needs a URL that starts with rediss")
    if name.startswith("sentinel_") and kind != "sentinel":
        raise ValueError(f"the option {name!r} needs a redis+sentinel:// URL")
    try:
        return _OPTIONS[name](value)
    except ValueError as error:
        raise ValueError(f"{name!r} {error}") from None
