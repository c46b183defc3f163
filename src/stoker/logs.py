"""Logging. Each call passes one finished string, so the loggers of other libraries work too."""

from __future__ import annotations

import logging
import traceback
from typing import Any, Protocol

_ESCAPED = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160)) if chr(code) not in "\n\t"}


class Logger(Protocol):
    def debug(self, message: str, /, *args: Any, **kwargs: Any) -> object: ...
    def info(self, message: str, /, *args: Any, **kwargs: Any) -> object: ...
    def warning(self, message: str, /, *args: Any, **kwargs: Any) -> object: ...
    def error(self, message: str, /, *args: Any, **kwargs: Any) -> object: ...


def quoted(text: str) -> str:
    """Indent foreign text, so that it can neither pass for a log line of its own nor steer a terminal."""
    return "".join(f"\n    {line}" for line in text.translate(_ESCAPED).splitlines())


def log_error(logger: Logger, message: str, error: BaseException) -> None:
    logger.error(f"{message}:{quoted(''.join(traceback.format_exception(error)))}")


def wants_info(logger: Logger) -> bool:
    is_enabled = getattr(logger, "isEnabledFor", None)
    return is_enabled is None or bool(is_enabled(logging.INFO))


def for_job(logger: Logger, job_id: str, task: str, attempt: int) -> Logger:
    if isinstance(logger, logging.Logger):
        return _JobAdapter(logger, {"job_id": job_id, "task": task, "attempt": attempt})
    return logger


class _JobAdapter(logging.LoggerAdapter[logging.Logger]):
    def process(self, msg: Any, kwargs: Any) -> tuple[Any, Any]:
        return msg, {**kwargs, "extra": {**(self.extra or {}), **(kwargs.get("extra") or {})}}


class _Formatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        job = f"{record.__dict__.get('task')} {record.__dict__['job_id']}: " if "job_id" in record.__dict__ else ""
        return f"{self.formatTime(record)} {record.levelname:<7} {job}{record.message}"


def log_to_stderr(level: str) -> None:
    """For our own processes, once the app is imported. Handlers that the app has set up stay as they are."""
    ours = logging.getLogger("stoker")
    ours.setLevel(level.upper())
    if not ours.handlers:
        handler = logging.StreamHandler()
        handler.setFormatter(_Formatter())
        logging.basicConfig(level=level.upper(), handlers=[handler])
