"""Every error that Stoker raises, and the two that a task raises to steer its job."""

from datetime import timedelta
from typing import Any

lazy from stoker.job import Job


class StokerError(Exception):
    """The base of every error that Stoker raises."""


class ConfigError(StokerError, ValueError):
    """A URL, an option or a declaration is wrong, or the store is not fit for use."""


class InvalidArguments(StokerError, ValueError):
    """A value cannot be accepted, or could not reach the other side unchanged."""

    # Set when it is about the running job's own arguments or result, which no retry can mend.
    is_fatal = False


class TooLarge(InvalidArguments):
    """A value or a batch is past a stated limit."""


class StoreUnavailable(StokerError):
    """The store did not answer in time, or refused the call."""


class Unsupported(StokerError):
    """This store, connection or worker cannot do what was asked."""


class NotFound(StokerError, LookupError):
    """The job does not exist, or no longer does."""


class KeyTaken(StokerError):
    """Another unfinished job has this job's unique key."""


class DependencyFailed(StokerError):
    """A job that this one waits for failed, was cancelled or was deleted."""


class LeaseLost(StokerError):
    """What was held has since been given to someone else."""


class PartlyStored(StokerError):
    """A streamed enqueue failed midway. `stored` holds the jobs that are certainly stored."""

    def __init__(self, message: str, stored: list[Job[Any]]) -> None:
        super().__init__(message)
        self.stored = stored


class JobFailed(StokerError):
    """The job whose result was asked for failed or was cancelled. `job.errors` says why."""

    def __init__(self, message: str, job: Job[Any]) -> None:
        super().__init__(message)
        self.job = job


class JobTimeout(StokerError, TimeoutError):
    """Recorded for a run that was stopped by its timeout."""


class ProcessDied(StokerError):
    """Recorded for a run whose process or worker ended under it."""


class Fatal(Exception):
    """Raise this in a task to fail its job for good, whatever attempts remain."""


class Retry(Exception):
    """Raise this in a task to run its job again later, without spending an attempt.

    Without `after`, the task's backoff gives the delay.
    """

    def __init__(self, after: float | timedelta | None = None) -> None:
        super().__init__(after)
        self.after = after
