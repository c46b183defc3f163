"""A Redis primary and its replica, watched by two sentinels."""

from pathlib import Path

from .group import Group
from .redis import Redis, replica_of
from .waiting import wait_until

SERVICE = "stoker"


class RedisSentinel(Group):
    service = SERVICE

    def __init__(self, *, binary: str = "redis-server") -> None:
        self._first_primary = Redis(binary=binary)
        self._binary = binary

    @property
    def url(self) -> str:
        addresses = ",".join(f"127.0.0.1:{sentinel.port}" for sentinel in self.sentinels)
        return f"redis+sentinel://{addresses}/{SERVICE}/0"

    @property
    def primary(self) -> Redis:
        # Asked each time: a starved machine can set off a failover of its own.
        port = next(sentinel for sentinel in self.sentinels if sentinel.running).primary_port()
        return next(node for node in self._nodes if node.port == port)

    @property
    def replica(self) -> Redis:
        primary = self.primary
        return next(node for node in self._nodes if node is not primary)

    def failover(self) -> None:
        """Kill the primary and wait for the promotion. No acknowledged write is lost.

        The old primary stays down until the next failover, which brings it back as the replica.
        """
        old, new = self.primary, self.replica
        if not new.running:
            new.replica_of(old)
        self._wait_for_sentinels()
        with old.client() as client:
            # Without the pause, a busy client would get writes in between the catch-up and the kill.
            client.client_pause(60_000, all=False)
        offset = old.info("replication")["master_repl_offset"]
        wait_until(lambda: new.info("replication")["slave_repl_offset"] >= offset, "the replica to catch up")
        old.kill()
        wait_until(lambda: all(each.primary_port() == new.port for each in self.sentinels), "the promotion")

    def _assemble(self) -> None:
        primary = self._members.enter_context(self._first_primary)
        # The replica first: a sentinel looks for new replicas only every ten seconds.
        self._nodes = [primary, replica_of(primary)]
        self.sentinels = [self._members.enter_context(_Sentinel(primary, self._binary)) for _ in range(2)]
        self._wait_for_sentinels()

    def _wait_for_sentinels(self) -> None:
        wait_until(lambda: all(each.can_fail_over() for each in self.sentinels), "the sentinels to meet")


class _Sentinel(Redis):
    def __init__(self, primary: Redis, binary: str) -> None:
        super().__init__(binary=binary)
        self._primary = primary

    def primary_port(self) -> int:
        with self.client() as client:
            return int(client.execute_command("SENTINEL", "GET-MASTER-ADDR-BY-NAME", SERVICE)[1])

    def can_fail_over(self) -> bool:
        with self.client(decode_responses=True) as client:
            peers = client.sentinel_sentinels(SERVICE)
            replicas = client.sentinel_slaves(SERVICE)
        healthy = [each for each in replicas if each.get("master-link-status") == "ok"]
        return bool(peers) and any(not (each["is_sdown"] or each["is_disconnected"]) for each in healthy)

    def _prepare(self) -> None:
        self._write(
            "sentinel.conf",
            f"bind 127.0.0.1\n"
            f"port {self.port}\n"
            f"sentinel monitor {SERVICE} 127.0.0.1 {self._primary.port} 2\n"
            f"sentinel down-after-milliseconds {SERVICE} 1000\n"
            f"sentinel failover-timeout {SERVICE} 3000\n",
        )

    def _command(self) -> list[str | Path]:
        return [self._program, self.directory / "sentinel.conf", "--sentinel"]
