"""Loopback ports that stay ours while a server is down."""

import errno
import random
import socket

# Below the range that kernels hand to outgoing connections, so no client takes a stopped server's port.
PORTS = range(15000, 32000)

_random = random.SystemRandom()  # tests may seed the global generator


class Port:
    """A free TCP port, reserved against other test processes by holding the UDP port of that number."""

    def __init__(self) -> None:
        while True:
            self.number = _random.choice(PORTS)
            self._lock = socket.socket(type=socket.SOCK_DGRAM)
            try:
                self._lock.bind(("127.0.0.1", self.number))
                with socket.socket() as probe:
                    probe.bind(("127.0.0.1", self.number))
                return
            except OSError as error:
                self._lock.close()
                if error.errno != errno.EADDRINUSE:
                    raise

    def release(self) -> None:
        self._lock.close()
