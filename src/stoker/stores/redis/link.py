"""One connection, and what its errors mean.

The driver connects and logs in. After that we use its socket directly: the driver's timeout starts
afresh at each read, where ours is a deadline for the whole call.
"""

import socket
import ssl
import time
from collections.abc import Mapping
from typing import Any

import hiredis
import redis

from stoker.errors import ConfigError, StoreUnavailable
from stoker.stores.pool import Transient
from stoker.stores.redis.scripts import Script
from stoker.stores.redis.target import Address

# With these a server turns a command away before running it, and it or another may soon take it.
_NOT_NOW = {"ASK", "BUSY", "CLUSTERDOWN", "LOADING", "MASTERDOWN", "MOVED", "NOREPLICAS", "TRYAGAIN"}
_SLACK = 0.005
READ_ONLY = "it is a read-only replica"


class Refusal(Exception):
    """An error reply."""

    @property
    def code(self) -> str:
        return str(self).partition(" ")[0]


class Link:
    def __init__(self, address: Address, tls: bool, options: Mapping[str, Any], deadline: float) -> None:
        self._timeout = max(deadline - time.monotonic(), 0.001)
        connect: Any = redis.SSLConnection if tls else redis.Connection
        self._driver = connect(
            host=address[0],
            port=address[1],
            protocol=2,
            socket_timeout=self._timeout,
            socket_connect_timeout=self._timeout,
            **{"socket_keepalive": True, **options},
        )
        self._driver.connect()
        self._socket: socket.socket = self._driver._sock
        self._reader: Any = hiredis.Reader(protocolError=redis.InvalidResponse, replyError=Refusal)
        self._buffer = bytearray(1 << 16)

    def close(self) -> None:
        self._driver.disconnect()

    def check_idle(self) -> None:
        """Find out, before sending what may not be repeated, whether the server has hung up."""
        try:
            is_closed = self._driver.can_read(0)
        except redis.RedisError, OSError:
            is_closed = True
        if is_closed:
            raise Transient("the connection was closed", applied=False)

    def run(self, deadline: float, script: Script, key: str, *args: Any) -> Any:
        try:
            return self.ask(deadline, "EVALSHA", script.sha, "1", key, *args)
        except Refusal as refusal:
            if refusal.code != "NOSCRIPT":
                raise
        return self.ask(deadline, "EVAL", script.text, "1", key, *args)

    def ask(self, deadline: float, *command: Any) -> Any:
        self.send(deadline, *command)
        return self.receive(deadline)

    def send(self, deadline: float, *command: Any) -> None:
        try:
            self._end_by(deadline)
            self._socket.sendall(hiredis.pack_command(command))
        except OSError as error:
            # Redis runs no command that it has only a part of.
            raise Transient(_reason(error), applied=False) from error

    def receive(self, deadline: float) -> Any:
        """The next reply. After a TimeoutError it can be asked for again."""
        while (reply := self._reader.gets()) is False:
            self._end_by(deadline)
            size = self._socket.recv_into(self._buffer)
            if not size:
                raise ConnectionError("the server closed the connection")
            self._reader.feed(self._buffer, 0, size)
        if isinstance(reply, Refusal):
            raise reply
        return reply

    def discard_replies(self) -> int:
        """Drop the replies that came with the last one, and say how many."""
        return sum(1 for _ in iter(self._reader.gets, False))

    def _end_by(self, deadline: float) -> None:
        left = deadline - time.monotonic()
        if left < -_SLACK:
            raise TimeoutError("timed out")
        if abs(left - self._timeout) > _SLACK:  # setting it is a system call
            self._timeout = max(left, 0.001)
            self._socket.settimeout(self._timeout)


def is_bad_login(error: Exception) -> bool:
    if isinstance(error, Refusal):
        return error.code in ("NOAUTH", "WRONGPASS")
    return isinstance(error, redis.AuthenticationError)


def translate(label: str, error: Exception) -> Exception:
    if is_bad_login(error):
        return StoreUnavailable(f"{label} refused the username or password: {_reason(error)}.")
    if isinstance(error, Refusal):
        if error.code == "READONLY":
            return Transient(READ_ONLY, applied=False)
        if error.code in _NOT_NOW:
            return Transient(_reason(error), applied=False)
        if error.code == "OOM":
            return StoreUnavailable(f"{label} is out of memory (maxmemory), and refused the call.")
    if isinstance(error, redis.ResponseError) and "DB index" in str(error):
        return ConfigError(f"{label} has no database with that number.")
    if isinstance(error, Refusal | redis.ResponseError):
        return StoreUnavailable(f"{label} refused the call: {_reason(error)}.")
    if isinstance(error.__context__, ssl.SSLCertVerificationError):
        return StoreUnavailable(f"{label} has a certificate that is not trusted: {_reason(error)}.")
    if isinstance(error, redis.RedisError | OSError):
        return Transient(_reason(error))
    return error


def _reason(error: Exception) -> str:
    return str(error).rstrip(". ") or type(error).__name__
