"""Who takes part: how each system is installed, and what it is measured on."""

from dataclasses import dataclass

STORES = ("sqlite", "redis", "postgres", "mysql", "mariadb", "mongo")


@dataclass(frozen=True)
class System:
    name: str
    stores: tuple[str, ...]
    measures: tuple[str, ...]
    packages: tuple[str, ...]  # arguments to pip or npm
    settings: str  # for the report; the adapter applies them
    node: bool = False
    python: str | None = None  # for a system with no build for the Python that the others use
    max_backlog: int | None = None  # for a slow system: a few seconds of work

    @property
    def adapter(self) -> str:
        return self.name.replace("-", "_")

    def backlog(self, wanted: int) -> int:
        return min(wanted, self.max_backlog or wanted)


DRAINS = ("drain-async", "drain-def", "drain-nothing", "drain-isolated")

EXTRAS = ("redis", "postgres", "mysql", "mongo")

STOKER = System(
    "stoker",
    STORES,
    ("single", "bulk", "concurrent", *DRAINS, "pickup"),
    ("--editable", f".[{','.join(EXTRAS)}]"),
    "concurrency 100, but the default for def and 2 for isolated",
)

PEERS = (
    System(
        "huey",
        ("sqlite",),
        ("single", "drain-def", "pickup"),
        ("huey==3.6.*",),
        "1 thread, 1 ms poll; synced, but loses a job on a crash",
        max_backlog=10_000,
    ),
    System(
        "taskito",
        ("sqlite",),
        ("single", "bulk", "drain-def", "pickup"),
        ("taskito==0.22.*",),
        "8 threads, batch 100, 1 ms poll; not synced",
        python="python3.14",
        max_backlog=5000,
    ),
    System(
        "blitzq",
        ("redis",),
        ("single", "bulk", "drain-async", "pickup"),
        ("blitzq==1.1.*", "hiredis"),
        "reliable mode, concurrency 2000, batch 1000; results kept",
    ),
    System(
        "bullmq",
        ("redis",),
        ("single", "bulk", "drain-async", "pickup"),
        ("bullmq@6.9", "ioredis"),
        "concurrency 500",
        node=True,
    ),
    System(
        "ardiq",
        ("redis",),
        ("single", "bulk", "drain-async", "pickup"),
        ("ardiq==1.2.*",),
        "concurrency 100",
    ),
    System(
        "dramatiq",
        ("redis",),
        ("single", "drain-def", "pickup"),
        ("dramatiq[redis]==2.2.*", "hiredis"),
        "1 process, 8 threads, default prefetch",
        max_backlog=4000,
    ),
    System(
        "celery",
        ("redis",),
        ("single", "drain-def", "drain-isolated", "pickup"),
        ("celery[redis]==5.7.*", "hiredis"),
        "late acks; solo pool, but 2 prefork processes for isolated",
        max_backlog=3000,
    ),
    System(
        "graphile-worker",
        ("postgres",),
        ("single", "bulk", "drain-nothing", "pickup"),
        ("graphile-worker@0.18",),
        "concurrency 24, local queue 1000, batch delay 10 ms; deletes finished jobs",
        node=True,
    ),
    System(
        "pgqueuer",
        ("postgres",),
        ("single", "bulk", "drain-async", "pickup"),
        ("pgqueuer[asyncpg]==2.5.*",),
        "asyncpg, concurrency 2000, batch 1000",
    ),
)

SYSTEMS = {system.name: system for system in (STOKER, *PEERS)}
