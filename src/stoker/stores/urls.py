"""Building store URLs, and showing them without their secrets."""

from __future__ import annotations

import re
from urllib.parse import quote

# Up to the last "@", because a password that was not escaped may hold "/", "?" or "@" itself.
_IN_AUTHORITY = re.compile(r"^((?:[^:/@]*://)?[^:/@]*:(?!//)).*@", re.DOTALL)
_IN_QUERY = re.compile(r"(password\s*=\s*)[^&]*", re.IGNORECASE)


def hide_password(url: str) -> str:
    return _IN_AUTHORITY.sub(r"\1***@", _IN_QUERY.sub(r"\1***", url))


def url(
    scheme: str,
    *,
    host: str | None = None,
    port: int | None = None,
    database: str | int | None = None,
    username: str | None = None,
    password: str | None = None,
) -> str:
    """Build a store URL from its parts, escaping each. For SQLite, `database` is the file's path."""
    if scheme == "sqlite":
        return f"sqlite:///{quote(str(database or 'stoker.db'), safe='/:')}"
    if scheme == "memory":
        return "memory://"
    login = quote(username or "", safe="")
    if password is not None:
        login += ":" + quote(password, safe="")
    host = host or "localhost"
    is_ipv6 = host.count(":") > 1 and "," not in host and "[" not in host
    address = f"[{host}]" if is_ipv6 else quote(host, safe=",:[]")
    if port is not None:
        address += f":{port}"
    path = "" if database is None else "/" + quote(str(database), safe="")
    return f"{scheme}://{login}{'@' if login else ''}{address}{path}"
