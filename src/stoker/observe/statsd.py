"""Sending to StatsD over UDP, once a second from a thread. No caller ever waits for the network."""

import re
import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple
from urllib.parse import urlsplit

from stoker.errors import ConfigError
from stoker.forks import start_in_each_process
from stoker.observe.registry import Change
from stoker.stores.urls import hide_password
from stoker.threads import start_thread

_EVERY = 1.0
_LOOK_UP_EVERY = 30.0
_PACKET = 1_400  # bytes; within one Ethernet frame
_PREFIX = re.compile(r"/?|/([A-Za-z0-9_-]+(?:\.[A-Za-z0-9_-]+)*)")
_UNFIT_IN_TAG = re.compile(r"[^\w./{}()-]", re.ASCII)
_UNFIT_IN_NAME = re.compile(r"[^\w-]", re.ASCII)


class Address(NamedTuple):
    host: str
    port: int
    prefix: str
    has_tags: bool


def parse_address(given: object) -> Address:
    try:
        if not isinstance(given, str):
            raise ValueError
        url = urlsplit(given.strip() if "://" in given else f"udp://{given.strip()}")
        host, port, prefix = url.hostname or "", url.port, _PREFIX.fullmatch(url.path)
        is_plain = url.scheme in ("udp", "statsd") and url.username is None and not url.fragment
        if not (is_plain and prefix and re.fullmatch(r"[\w.:%-]+", host)) or url.query not in ("", "tags=off"):
            raise ValueError
        if port == 0 or not host.encode("idna"):
            raise ValueError
    except ValueError:
        shown = repr(hide_password(given)) if isinstance(given, str) else type(given).__name__
        raise ConfigError(
            f"App: statsd should read like 'localhost:8125' or 'udp://host:8125/prefix?tags=off', got {shown}."
        ) from None
    return Address(host, port or 8125, f"{prefix[1]}." if prefix[1] else "", not url.query)


def _number(value: float) -> str:
    return f"{value:.6f}".rstrip("0").rstrip(".")  # not every server reads an exponent


def _lines(address: Address, changes: Iterable[Change]) -> Iterator[str]:
    for metric, labels, series in changes:
        name, tags = address.prefix + metric.dotted, ""
        if not address.has_tags:
            name += "".join(f".{_UNFIT_IN_NAME.sub('_', value) or '_'}" for _, value in labels)
        elif labels:
            tags = "|#" + ",".join(f"{label}:{_UNFIT_IN_TAG.sub('_', value) or '_'}" for label, value in labels)
        if metric.kind == "gauge":
            # A sign alone would mean a step up or down. One text, so that the two go in one packet.
            reset = f"{name}:0|g{tags}\n" if series.value < 0 else ""
            yield f"{reset}{name}:{_number(series.value + 0.0)}|g{tags}"
        elif series.samples:
            share = len(series.samples) / sum(series.counts)
            rate = f"|@{share:.9f}".rstrip("0") if share < 1 else ""
            scale, unit = (1000, "ms") if metric.is_ours else (1, "h" if address.has_tags else "ms")
            yield from (f"{name}:{_number(sample * scale)}|{unit}{rate}{tags}" for sample in series.samples)
        elif metric.kind == "counter" and series.value:
            yield f"{name}:{_number(series.value)}|c{tags}"


def _packets(lines: Iterable[str]) -> Iterator[bytes]:
    packet = ""
    for line in lines:
        if packet and len(packet) + len(line) >= _PACKET:
            yield packet.encode()
            packet = ""
        packet = f"{packet}\n{line}" if packet else line
    if packet:
        yield packet.encode()


class Sender:
    """Sends what `take` gives, from `start` until `stop`."""

    def __init__(self, address: Address, take: Callable[[], list[Change]], warn: Callable[[str], object]) -> None:
        self._address, self._take, self._warn = address, take, warn
        self._target: tuple[socket.AddressFamily, tuple[object, ...]] | None = None
        self._looked_up_at = 0.0
        self._has_warned = False
        start_in_each_process(self)

    def start_afresh(self) -> None:
        self._lock = threading.RLock()
        self._shift: tuple[threading.Thread, threading.Event] | None = None

    def start(self) -> None:
        with self._lock:
            if self._shift is None:
                stopping = threading.Event()
                try:
                    self._shift = start_thread("statsd", self._keep_sending, stopping), stopping
                except RuntimeError:  # the interpreter is ending
                    return

    def stop(self) -> None:
        """Send what is left, without waiting long for a name server."""
        with self._lock:
            shift, self._shift = self._shift, None
        if shift is not None:
            shift[1].set()
            shift[0].join(1)

    def _keep_sending(self, stopping: threading.Event) -> None:
        is_last = False
        while not is_last:
            is_last = stopping.wait(_EVERY)
            self.send(self._take())

    def send(self, changes: list[Change]) -> None:
        if not (packets := list(_packets(_lines(self._address, changes)))):
            return
        host, port = self._address[:2]
        try:
            if self._target is None or time.monotonic() - self._looked_up_at > _LOOK_UP_EVERY:
                self._looked_up_at = time.monotonic()
                # IPv4 first: servers listen there by default, and UDP would not tell us of a miss.
                found = min(socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM), key=lambda each: each[0])
                self._target = found[0], found[4]
            with socket.socket(self._target[0], socket.SOCK_DGRAM) as channel:
                channel.settimeout(1)
                for packet in packets:
                    channel.sendto(packet, self._target[1])
        except OSError as error:
            if not self._has_warned:
                self._has_warned = True
                self._warn(f"Metrics cannot be sent to StatsD at {host}:{port}, and are dropped meanwhile: {error}")
