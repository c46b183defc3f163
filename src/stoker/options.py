"""The options of apps, queues, tasks and single jobs: their types, checks and defaults."""

import random
import re
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import Any, ClassVar, Literal, TypedDict

from stoker import checks
from stoker.checks import Duration
from stoker.errors import ConfigError, Unsupported
from stoker.prepared import Prepared, parents_from
from stoker.stores.clock import SECOND
from stoker.stores.contract import Settings
from stoker.templates import Template
lazy from stoker.job import Job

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


_RATE = re.compile(
    r"\s*([0-9][0-9,_]{0,12})\s*(?:/|per\s)\s*([0-9]{1,9}(?:\.[0-9]{1,6})?)?\s*([a-z]+)\s*", re.IGNORECASE
)
_UNITS = {
    spelling: seconds
    for seconds, spellings in {
        0.001: "ms", 1: "s sec secs second seconds", 60: "m min mins minute minutes", 3600: "h hr hour hours",
        86_400: "d day days",
    }.items()
    for spelling in spellings.split()
}  # fmt: skip


@dataclass(frozen=True)
class Rate:
    """At most `count` starts in any window of `seconds`."""

    count: int
    seconds: float

    @classmethod
    def parse(cls, what: str, text: object) -> Rate:
        if isinstance(text, str) and (found := _RATE.fullmatch(text)) and found[3].lower() in _UNITS:
            count, seconds = int(re.sub("[,_]", "", found[1])), float(found[2] or 1) * _UNITS[found[3].lower()]
            if 0 < count < 2**31 and 0.001 <= seconds <= 366 * 86_400:
                return cls(count, seconds)
        raise ConfigError(
            f'{what} should be a whole number of starts per s, m, h or d, as in "5/s" or "100/15m", '
            f"got {checks.shown(text)}."
        )

    def __str__(self) -> str:
        unit = next((unit for unit in "dhm" if self.seconds % _UNITS[unit] == 0), "s")
        length = f"{self.seconds / _UNITS[unit]:.10g}"
        return f"{self.count}/{'' if length == '1' else length}{unit}"


class _SharedOptions(TypedDict, total=False):
    priority: int
    delay: Duration | None
    run_at: datetime | None
    timeout: Duration | None
    key: str | None
    unique: bool | str | None


class JobOptions(_SharedOptions, total=False):
    """What `using()` and `app.enqueue` take."""

    queue: str
    attempts: int
    after: Job[Any] | Prepared[Any] | str | Iterable[Job[Any] | Prepared[Any] | str]
    if_failed: Literal["fail", "run"]
    connection: object


class _DeclaredOptions(_SharedOptions, total=False):
    attempts: int | Callable[[Job[Any]], int]
    backoff: Callable[[Job[Any], Any], Duration]
    fatal: type[BaseException] | tuple[type[BaseException], ...] | list[type[BaseException]]
    isolated: bool
    on_crash: Literal["retry", "fail"]
    keep_completed: Keep
    keep_failed: Keep
    key_concurrency: int
    ordered: bool


class QueueOptions(_DeclaredOptions, total=False):
    concurrency: int | None
    rate: str | None


class AppOptions(_DeclaredOptions, total=False):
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
    ordered: bool = False
    unique: Template | bool = False


def cascade(*levels: Mapping[str, Any]) -> Policy:
    """Later levels win, and limits are left out, as those of every level apply.

    `delay` and `run_at` say the same thing, so either replaces both.
    """
    merged: dict[str, Any] = {}
    for level in levels:
        if "delay" in level or "run_at" in level:
            merged.update(delay=None, run_at=None)
        merged.update(level)
    return Policy(**{option: value for option, value in merged.items() if option in Policy.__slots__})


def _optional(check: Callable[[str, Any], object]) -> Callable[[str, Any], object]:
    return lambda what, value: None if value is None else check(what, value)


def _attempts(what: str, value: object) -> object:
    if not callable(value):
        return checks.whole(what, value)
    checks.takes(what, value, "job")
    return value


def _backoff(what: str, value: Any) -> object:
    if not callable(value):
        raise ConfigError(
            f"{what} should be Backoff.fixed(...), Backoff.exponential(...) or a function of the job and the "
            f"error, got {checks.shown(value)}."
        )
    checks.takes(what, value, "job", "error")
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


def _unique(what: str, value: object) -> object:
    return bool(value) if value is None or isinstance(value, bool) else Template(what, value)


# What other queues call them.
_KNOWN_AS = {
    "retries": "attempts", "max_retries": "attempts", "max_attempts": "attempts", "countdown": "delay", "eta": "run_at",
    "time_limit": "timeout", "rate_limit": "rate", "depends_on": "after", "queue_name": "queue",
}  # fmt: skip

_CHECKS: dict[str, Callable[[str, Any], object]] = {
    "name": checks.name,
    "queue": checks.name,
    "priority": partial(checks.whole, least=-(2**31)),
    "delay": _optional(checks.seconds),
    "run_at": _optional(checks.instant),
    "attempts": _attempts,
    "backoff": _backoff,
    "fatal": _exception_types,
    "timeout": _optional(partial(checks.seconds, allow_zero=False)),
    "isolated": checks.flag,
    "on_crash": lambda what, value: checks.one_of(f"a value for {what}", value, ("retry", "fail")),
    "keep_completed": _keep,
    "keep_failed": _keep,
    "key": _optional(Template),
    "key_concurrency": checks.whole,
    "ordered": checks.flag,
    "unique": _unique,
    "concurrency": _optional(checks.whole),
    "rate": _optional(Rate.parse),
    "after": parents_from,
    "if_failed": lambda what, value: checks.one_of(f"a value for {what}", value, ("fail", "run")),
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
            if _KNOWN_AS.get(option) in allowed:
                raise ConfigError(f"{option!r} is not an option of {owner}. Did you mean {_KNOWN_AS[option]!r}?")
            checks.one_of(f"an option of {owner}", option, (*allowed, *also))
        options[option] = _CHECKS[option](f"{owner}: {option}", value)
    if options.get("delay") is not None and options.get("run_at") is not None:
        raise ConfigError(f"{owner}: give delay or run_at, not both.")
    if level is JobOptions and callable(options.get("attempts")):
        raise ConfigError(f"{owner}: a function cannot be stored with a job. Set it as the task's attempts.")
    return options


# The options that need stored jobs, each with the one value that does not.
_WITHOUT_JOBS: dict[str, object] = {
    "priority": 0, "on_crash": "retry", "keep_completed": Keep.NOTHING, "keep_failed": Keep.NOTHING, "key": None,
    "key_concurrency": 1, "ordered": False, "unique": False, "concurrency": None, "rate": None, "after": (),
    "if_failed": "fail", "connection": None,
}  # fmt: skip
_LONGEST_CARRIED = 31 * 86_400


def supported(settings: Settings, owner: str, options: Mapping[str, Any]) -> None:
    """Refuse those of the checked options that this store cannot honour."""
    if settings.keeps_jobs:
        return
    for option, value in options.items():
        if option in _WITHOUT_JOBS and value != _WITHOUT_JOBS[option]:
            settings.need_jobs(f"{owner}: {option}=")
    if max(options.get("delay") or 0, (options.get("run_at") or 0) / SECOND - time.time()) > _LONGEST_CARRIED:
        raise Unsupported(f"{owner}: Pub/Sub drops a message after 31 days, so a job cannot be put off for longer.")


def advice_on(keyword: str) -> str:
    """For a keyword that was given to `enqueue`, and is no parameter of the task."""
    option = _KNOWN_AS.get(keyword, keyword)
    if option not in JobOptions.__annotations__:
        return ""
    return f" A job's options go in using(), as in task.using({option}=...).enqueue(...)."
