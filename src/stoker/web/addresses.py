"""IP addresses, networks and host names, as users and peers write them."""

from collections.abc import Iterable
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from urllib.parse import urlsplit

from stoker import checks
from stoker.errors import ConfigError

Network = IPv4Network | IPv6Network

LOOPBACK = (ip_network("127.0.0.0/8"), ip_network("::1"))


def address_of(text: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(text)
    except ValueError:
        return None
    # A socket for both families shows IPv4 peers as ::ffff:10.0.0.1.
    return (address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address


def is_loopback(text: str) -> bool:
    return (address := address_of(text)) is not None and address.is_loopback


def networks(what: str, texts: Iterable[str]) -> list[Network]:
    found: list[Network] = []
    for text in map(str.strip, texts):
        try:
            found += LOOPBACK if text.lower() == "localhost" else [ip_network(address_of(text) or text, strict=False)]
        except ValueError:
            raise ConfigError(
                f"{what} takes IP addresses, or networks such as 10.0.0.0/24, got {checks.shown(text)}."
            ) from None
    return found


def name_in(host: str) -> str:
    """The name in a Host header, without its port. Empty if there is none."""
    try:
        return (urlsplit(f"//{host}").hostname or "").rstrip(".")
    except ValueError:
        return ""
