"""A Redis cluster of three primaries."""

from pathlib import Path

import redis

from .group import Group
from .redis import Redis
from .waiting import wait_until

SLOTS = [(0, 5460), (5461, 10922), (10923, 16383)]


class RedisCluster(Group):
    def __init__(self, *, binary: str = "redis-server") -> None:
        self.nodes = [_Node(binary=binary) for _ in SLOTS]

    @property
    def url(self) -> str:
        return "redis+cluster://" + ",".join(f"127.0.0.1:{node.port}" for node in self.nodes)

    def client(self, **options) -> redis.RedisCluster:
        return redis.RedisCluster("127.0.0.1", self.nodes[0].port, **options)

    def _assemble(self) -> None:
        for index, (node, slots) in enumerate(zip(self.nodes, SLOTS, strict=True)):
            self._members.enter_context(node)
            with node.client() as client:
                client.execute_command("CLUSTER", "SET-CONFIG-EPOCH", index + 1)
                client.execute_command("CLUSTER", "ADDSLOTSRANGE", *slots)
                for peer in self.nodes[:index]:
                    client.execute_command("CLUSTER", "MEET", "127.0.0.1", peer.port, peer.bus_port)
        wait_until(lambda: all(node.sees_every_slot() for node in self.nodes), "the cluster to form")


class _Node(Redis):
    def sees_every_slot(self) -> bool:
        with self.client(decode_responses=True) as client:
            return "cluster_state:ok" in client.execute_command("CLUSTER", "INFO")

    def _prepare(self) -> None:
        super()._prepare()
        self.bus_port = self._reserve_port()  # the default, 10,000 above ours, may be taken

    def _command(self) -> list[str | Path]:
        return [*super()._command(), "--cluster-enabled", "yes", "--cluster-port", str(self.bus_port)]
