"""Finding the server that holds a namespace, and checking that it is fit to.

A namespace is one cluster slot, so there is always exactly one. Each new connection looks for it
again, which is all that a failover or a moved slot needs.
"""

import time
from contextlib import closing
from typing import Any

from redis.crc import key_slot

from stoker.errors import ConfigError
from stoker.stores.pool import Transient
from stoker.stores.redis.link import READ_ONLY, Link, Refusal, is_bad_login, translate
from stoker.stores.redis.target import Address, Target

_OLDEST_VERSION = 7
_LOGIN = ("username", "password", "credential_provider")


class Primary:
    def __init__(self, target: Target, label: str, prefix: str) -> None:
        self._target, self._label = target, label
        self._slot = key_slot(prefix.encode())
        self._guides = target.addresses
        self.warnings: list[str] = []

    def connect(self, deadline: float) -> Link:
        target = self._target
        address = self._locate(deadline) if target.kind else target.addresses[0]
        link = Link(address, target.tls, target.options, deadline)
        try:
            # INFO, because hosted servers often disable CONFIG.
            lines = link.ask(deadline, "INFO").decode(errors="replace").splitlines()
            self._check(dict(line.split(":", 1) for line in lines if ":" in line))
        except BaseException:
            link.close()
            raise
        return link

    def _check(self, info: dict[str, str]) -> None:
        version, policy = info.get("redis_version", "0"), info.get("maxmemory_policy", "")
        mode = info.get("redis_mode") or info.get("server_mode")
        if int(version.partition(".")[0]) < _OLDEST_VERSION:
            raise ConfigError(f"{self._label} is Redis {version}. Stoker needs Redis 7 or later, or Valkey.")
        if mode in ("sentinel", "cluster") and not self._target.kind:
            raise ConfigError(f"{self._label} runs in {mode} mode. Use a redis+{mode}:// URL.")
        if info.get("role") == "slave":
            raise Transient(READ_ONLY)
        if policy.startswith("allkeys"):
            raise ConfigError(
                f"{self._label} has the maxmemory-policy {policy}, which drops jobs when memory runs "
                "short. Set it to noeviction."
            )
        at_risk = f"{self._label} has no append-only persistence, so a restart loses jobs. Set appendonly yes."
        self.warnings = [at_risk] if info.get("aof_enabled") == "0" else []

    def _locate(self, deadline: float) -> Address:
        ask = self._ask_sentinel if self._target.kind == "sentinel" else self._ask_node
        guides, errors = self._guides, []
        for number, guide in enumerate(guides):
            now = time.monotonic()
            try:
                # A silent one must leave time for the others.
                return ask(guide, now + (deadline - now) / min(len(guides) - number + 1, 3))
            except Exception as error:
                errors.append(error)
                self._guides = [*(other for other in self._guides if other != guide), guide]
        # Give up at once only if no other try could go better.
        raise next((e for e in errors if isinstance(translate(self._label, e), Transient)), errors[0])

    def _ask_sentinel(self, guide: Address, deadline: float) -> Address:
        target = self._target
        options = {name: value for name, value in target.options.items() if name != "db"}
        anonymous = {name: value for name, value in options.items() if name not in _LOGIN}
        question = ("SENTINEL", "GET-MASTER-ADDR-BY-NAME", target.service)
        try:
            found = self._ask(guide, anonymous | target.sentinel_login, deadline, question)
        except Exception as error:
            if target.sentinel_login or not is_bad_login(error):
                raise
            found = self._ask(guide, options, deadline, question)
        if found is None:
            raise ConfigError(f"the sentinels of {self._label} know no service {target.service!r}.")
        return found[0].decode(), int(found[1])

    def _ask_node(self, guide: Address, deadline: float) -> Address:
        for first, last, *nodes in self._ask(guide, self._target.options, deadline, ("CLUSTER", "SLOTS")):
            if first <= self._slot <= last:
                shard = [((node[0] or b"").decode() or guide[0], node[1]) for node in nodes]
                # Its replicas can tell of a failover, even if the URL names only the node that failed.
                self._guides = list(dict.fromkeys([guide, *self._target.addresses, *shard]))
                return shard[0]
        raise Transient("no node serves the namespace's slot")

    def _ask(self, guide: Address, options: dict[str, Any], deadline: float, question: tuple[str, ...]) -> Any:
        with closing(Link(guide, self._target.tls, options, deadline)) as link:
            try:
                return link.ask(deadline, *question)
            except Refusal as refusal:
                if refusal.code != "ERR":
                    raise
                kind = self._target.kind
                raise ConfigError(f"{self._label} does not run in {kind} mode: {refusal}") from refusal
