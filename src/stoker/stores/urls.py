"""Building store URLs, and showing them without their secrets."""

import os
import re
from urllib.parse import quote

from stoker.errors import ConfigError

# Up to the last "@", because a password that was not escaped may hold "/", "?" or "@" itself.
# So may a user's name hold "@".
_IN_AUTHORITY = re.compile(r"^((?:[^:/@]*://)?[^:/]*:(?!//)).*@", re.DOTALL)
_IN_QUERY = re.compile(r"(password\s*=\s*)[^&]*", re.IGNORECASE)


def hide_password(url: str) -> str:
    return _IN_AUTHORITY.sub(r"\1***@", _IN_QUERY.sub(r"\1***", url))


def url(
    scheme: str,
    *,
    host: str | None = None,
    port: int | str | None = None,
    database: str | int | os.PathLike[str] | None = None,
    username: str | None = None,
    password: str | None = None,
) -> str:
    """Build a store URL from its parts, escaping each. For SQLite, `database` is the file's path."""
    for part, text in {"scheme": scheme, "host": host, "username": username, "password": password}.items():
        if not isinstance(text, str | None):
            raise ConfigError(f"url: {part} should be a str, got {type(text).__name__}.")
    if scheme in ("sqlite", "memory"):
        unused = (host, port, username, password, database if scheme == "memory" else None)
        if any(part is not None for part in unused):
            raise ConfigError(f"url: {scheme} takes {'only database=' if scheme == 'sqlite' else 'no other part'}.")
        path = quote(str(database or "stoker.db"), safe="/:")
        return "memory://" if scheme == "memory" else f"sqlite:///{path}"
    login = quote(username or "", safe="")
    if password is not None:
        login += ":" + quote(password, safe="")
    host = host or "localhost"
    is_ipv6 = host.count(":") > 1 and "," not in host and "[" not in host
    address = f"[{host}]" if is_ipv6 else quote(host, safe=",:[]")
    if port is not None:
        if not re.fullmatch(r"[0-9]{1,5}", str(port)) or not 0 < int(port) <= 65_535:
            raise ConfigError(f"url: port should be a whole number from 1 to 65,535, got {port!r:.40}.")
        address += f":{int(port)}"
    path = "" if database is None else "/" + quote(str(database), safe="")
    return f"{scheme}://{login}{'@' if login else ''}{address}{path}"
