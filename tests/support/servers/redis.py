"""One Redis or Valkey server."""

from pathlib import Path
from urllib.parse import quote

import redis
import trustme

from .binaries import find_binary
from .server import Server
from .waiting import wait_until


class Redis(Server):
    """`config_args` are as on the command line and win over ours: `Redis("--maxmemory", "8mb")`."""

    def __init__(
        self,
        *config_args: object,
        binary: str = "redis-server",
        password: str | None = None,
        tls: bool = False,
        durable: bool = False,
    ) -> None:
        super().__init__()
        self.password = password
        self._binary = binary
        self._program = find_binary(binary)
        self._config_args = [str(arg) for arg in config_args]
        self._tls = tls
        self._durable = durable
        self._authority = trustme.CA() if tls else None

    @property
    def url(self) -> str:
        login = f":{quote(self.password, safe='')}@" if self.password else ""
        address = f"{login}127.0.0.1:{self.port}/0"
        if self._tls:
            return f"rediss://{address}?ssl_ca_certs={quote(str(self.directory / 'ca.pem'))}"
        return f"redis://{address}"

    def client(self, **options) -> redis.Redis:
        return redis.Redis.from_url(self.url, **options)

    def info(self, section: str) -> dict:
        with self.client() as client:
            return client.info(section)

    def replica_of(self, primary: Redis) -> Redis:
        """Turn this server into a read-only replica, starting it if need be, and wait for the copy."""
        self.start()
        with self.client() as client:
            client.config_set("masterauth", primary.password or "")
            client.replicaof("127.0.0.1", primary.port)
        # Again on the command line, to stay a replica after a restart.
        self._config_args += ["--replicaof", "127.0.0.1", str(primary.port)]
        self._config_args += ["--masterauth", primary.password or ""]
        wait_until(lambda: self.info("replication")["master_link_status"] == "up", "the replica to sync")
        return self

    def _prepare(self) -> None:
        self._write("redis.conf", "")
        if self._tls:
            certificate = self._authority.issue_cert("127.0.0.1", "localhost")
            certificate.private_key_and_cert_chain_pem.write_to_path(self.directory / "server.pem")
            self._authority.cert_pem.write_to_path(self.directory / "ca.pem")

    def _command(self) -> list[str | Path]:
        settings = {"bind": "127.0.0.1", "port": self.port, "save": "", "repl-diskless-sync-delay": 0}
        if self.password:
            settings["requirepass"] = self.password
        if self._durable:
            settings |= {"appendonly": "yes", "appendfsync": "always"}
        if self._tls:
            settings |= {
                "port": 0,
                "tls-port": self.port,
                "tls-cert-file": "server.pem",
                "tls-key-file": "server.pem",
                "tls-ca-cert-file": "ca.pem",
                "tls-auth-clients": "no",
                "tls-replication": "yes",
            }
        flags = [word for name, value in settings.items() for word in (f"--{name}", str(value))]
        return [self._program, "redis.conf", *flags, *self._config_args]

    def _is_ready(self) -> bool:
        try:
            with self.client(socket_timeout=1) as client:
                # After a port clash, whatever answers is not our server.
                return client.ping() and client.info("server")["process_id"] == self.pid
        except redis.AuthenticationError:
            return True  # config_args set up their own users
        except redis.RedisError:
            return False


def replica_of(primary: Redis) -> Redis:
    """Start a read-only replica with the primary's program, password and certificates."""
    replica = Redis(binary=primary._binary, password=primary.password, tls=primary._tls)
    replica._authority = primary._authority
    primary._cleanup.callback(replica.close)
    return replica.replica_of(primary)
