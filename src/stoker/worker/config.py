"""A worker's settings."""

from collections.abc import Iterable
from dataclasses import dataclass

from stoker import checks
from stoker.checks import Duration
from stoker.errors import ConfigError
from stoker.search import several
lazy from stoker.app import App

_SHORTEST_LEASE = 0.5


@dataclass(frozen=True)
class WorkerConfig:
    queues: list[str]
    processes: int
    concurrency: int
    grace: float
    lease: float
    burst: bool
    max_jobs: int | None
    max_memory: int | None  # bytes
    log_level: str | None  # for the processes that it starts
    log_format: str | None
    is_scraped: bool  # whether anyone could read its metrics, StatsD aside

    @classmethod
    def of(
        cls,
        app: App,
        queues: Iterable[str] | None = None,
        *,
        processes: int = 1,
        concurrency: int = 10,
        grace: Duration = 25,
        lease: Duration = 10,
        burst: bool = False,
        max_jobs: int | None = None,
        max_memory: int | None = None,
        log_level: str | None = None,
        log_format: str | None = None,
        is_scraped: bool = True,
    ) -> WorkerConfig:
        names = several("A queue's name", queues, checks.name)
        if names == []:
            raise ConfigError("A worker needs at least one queue. Leave `queues` out for all that the app declares.")
        if checks.seconds("lease", lease) < _SHORTEST_LEASE:
            raise ConfigError(f"lease should be at least {_SHORTEST_LEASE} seconds, got {lease}.")
        return cls(
            names or list(app.declared_queues) or [app.policy("").queue],
            checks.whole("processes", processes, most=1_000),
            checks.whole("concurrency", concurrency, most=100_000),
            checks.seconds("grace", grace),
            checks.seconds("lease", lease),
            burst,
            None if max_jobs is None else checks.whole("max_jobs", max_jobs),
            None if max_memory is None else checks.whole("max_memory", max_memory, most=2**62),
            log_level,
            log_format,
            is_scraped,
        )
