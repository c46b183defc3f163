"""The options of apps, queues, tasks and single jobs: their types, checks and defaults."""

from __future__ import annotations

import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Literal, TypedDict

from stoker import checks
from stoker.checks import Duration
from stoker.errors import ConfigError
from stoker.templates import Template

if TYPE_CHECKING:
    from stoker.job import Job

_JITTER = 0.25
_dice = random.SystemRandom()  # a task that seeds `random` must not line up every worker's retries


@dataclass(frozen=True)
class Backoff:
    """How long a job waits after a failed run."""

    first: float
    factor: float
    cap: float
    jitter: float

    @classmethod
    def fixed(cls, delay: Duration) -> Backoff:
        seconds = checks.seconds("Backoff.fixed: the delay", delay)
        return cls(seconds, 1, seconds, 0)

    @classmethod
    def exponential(cls, first: Duration = 1, *, cap: Duration | None = None, jitter: bool | float = True) -> Backoff:
        """Double the delay after each run, up to `cap` (an hour, or `first` if that is longer).

        Jitter adds up to a quarter, or the fraction given, so that jobs that failed together spread out.
        """
        seconds = checks.seconds("Backoff.exponential: the first delay", first)
        longest = max(seconds, 3600) if cap is None else checks.seconds("Backoff.exponential: cap", cap)
        if not isinstance(jitter, int | float) or not 0 <= jitter <= 1:
            raise ConfigError(f"Backoff.exponential: jitter should be a bool or 0 to 1, got {checks.shown(jitter)}.")
        return cls(seconds, 2, longest, _JITTER if jitter is True else jitter)

    def __call__(self, job: Job[Any], error: BaseException) -> float:
        spread = 1 + _dice.random() * self.jitter
        delay = self.first * self.factor ** min(max(job.attempt - 1, 0), 64) * spread
        return delay if delay <= self.cap else self.cap / spread


@dataclass(frozen=True, kw_only=True)
class Keep:
    """How long a queue keeps finished jobs, and how many. None sets no limit."""

    days: float | None = None
    count: int | None = None

    NOTHING: ClassVar[Keep]

    def __post_init__(self) -> None:
        if self.days is not None and not (isinstance(self.days, int | float) and 0 <= self.days <= 36_525):
            raise ConfigError(f"Keep: days should be a number from 0 to 36,525, got {checks.shown(self.days)}.")
        if self.count is not None:
            checks.whole("Keep: count", self.count, least=0)


Keep.NOTHING = Keep(days=0, count=0)


class _SharedOptions(TypedDict, total=False):
    priority: int
    delay: Duration | None
    run_at: datetime | None
    timeout: Duration | None
    key: str | None


class JobOptions(_SharedOptions, total=False):
    """What `using()` and `app.enqueue` take."""

    queue: str
    attempts: int
    connection: object


class QueueOptions(_SharedOptions, total=False):
    attempts: int | Callable[[Job[Any]], int]
    backoff: Callable[[Job[Any], Any], Duration]
    fatal: type[BaseException] | tuple[type[BaseException], ...] | list[type[BaseException]]
    isolated: bool
    on_crash: Literal["retry", "fail"]
    keep_completed: Keep
    keep_failed: Keep
    key_concurrency: int


class AppOptions(QueueOptions, total=False):
    queue: str


class QueueTaskOptions(QueueOptions, total=False):
    name: str


class TaskOptions(AppOptions, QueueTaskOptions, total=False):
    pass


@dataclass(frozen=True, slots=True)
class Policy:
    """The options in force for one task on one queue."""

    queue: str = "default"
    priority: int = 0
    delay: float | None = None
    run_at: int | None = None
    attempts: int | Callable[[Job[Any]], int] = 3
    backoff: Callable[[Job[Any], Any], Duration] = field(default=Backoff.exponential())
    fatal: tuple[type[BaseException], ...] = ()
    timeout: float | None = None
    isolated: bool = False
    on_crash: str = "retry"
    keep_completed: Keep = field(default=Keep(days=30, count=5000))
    keep_failed: Keep = field(default=Keep(days=30))
    key: Template | None = None
    key_concurrency: int = 1


def cascade(*levels: Mapping[str, Any]) -> Policy:
    """Later levels win. `delay` and `run_at` say the same thing, so either replaces both."""
    merged: dict[str, Any] = {}
    for level in levels:
        if "delay" in level or "run_at" in level:
            merged.update(delay=None, run_at=None)
        merged.update(level)
    return Policy(**{option: value for option, value in merged.items() if option not in ("name", "connection")})


def _optional(check: Callable[[str, Any], object]) -> Callable[[str, Any], object]:
    return lambda what, value: None if value is None else check(what, value)


def _backoff(what: str, value: object) -> object:
    if not callable(value):
        raise ConfigError(
            f"{what} should be Backoff.fixed(...), Backoff.exponential(...) or a function of the job and the "
            f"error, got {checks.shown(value)}."
        )
    return value


def _exception_types(what: str, value: object) -> object:
    types = tuple(value) if isinstance(value, tuple | list | set | frozenset) else (value,)
    if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in types):
        raise ConfigError(f"{what} should be exception classes, got {checks.shown(value)}.")
    return types


def _keep(what: str, value: object) -> object:
    if not isinstance(value, Keep):
        raise ConfigError(f"{what} should be Keep(days=, count=) or Keep.NOTHING, got {checks.shown(value)}.")
    return value


_CHECKS: dict[str, Callable[[str, Any], object]] = {
    "name": checks.name,
    "queue": checks.name,
    "priority": partial(checks.whole, least=-(2**31)),
    "delay": _optional(checks.seconds),
    "run_at": _optional(checks.instant),
    "attempts": lambda what, value: value if callable(value) else checks.whole(what, value),
    "backoff": _backoff,
    "fatal": _exception_types,
    "timeout": _optional(partial(checks.seconds, allow_zero=False)),
    "isolated": checks.flag,
    "on_crash": lambda what, value: checks.one_of(f"a value for {what}", value, ("retry", "fail")),
    "keep_completed": _keep,
    "keep_failed": _keep,
    "key": _optional(Template),
    "key_concurrency": checks.whole,
    "connection": lambda what, value: value,
}


def checked(owner: str, given: Mapping[str, Any], level: Any, also: tuple[str, ...] = ()) -> dict[str, Any]:
    """Check the options that a user gave. `level` is the TypedDict of those allowed there."""
    allowed = level.__annotations__
    options = {}
    for option, value in given.items():
        if option not in allowed:
            if option in _CHECKS:
                raise ConfigError(f"{owner}: {option!r} cannot be set here, only: {', '.join(allowed)}.")
            checks.one_of(f"an option of {owner}", option, (*allowed, *also))
        options[option] = _CHECKS[option](f"{owner}: {option}", value)
    if options.get("delay") is not None and options.get("run_at") is not None:
        raise ConfigError(f"{owner}: give delay or run_at, not both.")
    if level is JobOptions and callable(options.get("attempts")):
        raise ConfigError(f"{owner}: a function cannot be stored with a job. Set it as the task's attempts.")
    return options
