"""Logging. Each call passes one finished string, so the loggers of other libraries work too."""

import functools
import logging
import re
import sys
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, Protocol
lazy import json
lazy import traceback
lazy from contextvars import ContextVar

from stoker.masking import masked, scrubbed
lazy from stoker.running import Run, current_run
lazy from stoker.stores.rows import Row

_ESCAPED = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160)) if chr(code) not in "\n\t"}
_UNQUOTED_LINE = re.compile(r"\n(?!    )")
_OF_EVERY_RECORD = {*vars(logging.makeLogRecord({})), "message", "asctime"}


class Logger(Protocol):
    def debug(self, message: str, /, *args: Any, **kwargs: Any) -> object: ...
    def info(self, message: str, /, *args: Any, **kwargs: Any) -> object: ...
    def warning(self, message: str, /, *args: Any, **kwargs: Any) -> object: ...
    def error(self, message: str, /, *args: Any, **kwargs: Any) -> object: ...


def quoted(text: str) -> str:
    """Indent foreign text, so that it can neither pass for a log line of its own nor steer a terminal."""
    return "".join(f"\n    {line}" for line in text.translate(_ESCAPED).splitlines())


def log_error(logger: Logger, message: str, error: BaseException, raw_arguments: bytes = b"") -> None:
    logger.error(f"{message}:{quoted(scrubbed(''.join(traceback.format_exception(error)), raw_arguments))}")


def wants_info(logger: Logger) -> bool:
    is_enabled = getattr(logger, "isEnabledFor", None)
    return is_enabled is None or bool(is_enabled(logging.INFO))


def for_job(logger: Logger, job_id: str, task: str, attempt: int) -> Logger:
    if isinstance(logger, logging.Logger):
        logger.addFilter(_mark_and_mask)
        return _JobAdapter(logger, {"job_id": job_id, "task": task, "attempt": attempt})
    return logger


def about(logger: Logger, row: Row) -> Logger:
    """For the worker's own lines about a job."""
    return for_job(logger, row.id, row.name, row.attempt)


class _JobAdapter(logging.LoggerAdapter[logging.Logger]):
    def process(self, msg: Any, kwargs: Any) -> tuple[Any, Any]:
        return msg, {**kwargs, "extra": {**(self.extra or {}), **(kwargs.get("extra") or {})}}


@functools.cache
def _current_run() -> ContextVar[Run]:
    return current_run


def _mark_and_mask(record: logging.LogRecord) -> bool:
    """Give a record the job that is running, and take that job's secrets out of it."""
    fields, arguments = vars(record), b""
    if run := _current_run().get(None):
        arguments = run.row.payload
        for field, value in (("job_id", run.row.id), ("task", run.row.name), ("attempt", run.row.attempt)):
            fields.setdefault(field, value)
    with suppress(Exception):  # a faulty call is for the handler to report
        message = record.getMessage()
        if (clean := scrubbed(message, arguments)) != message:
            record.msg, record.args = clean, ()
        if record.exc_info:
            record.exc_text = scrubbed(record.exc_text or _PLAIN.formatException(record.exc_info), arguments)
        for field in fields.keys() - _OF_EVERY_RECORD - {"job_id", "task"}:
            if isinstance(fields[field], str):
                fields[field] = scrubbed(fields[field], arguments)
    return True


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return _UNQUOTED_LINE.sub("\n    ", super().format(record).translate(_ESCAPED))

    def formatMessage(self, record: logging.LogRecord) -> str:
        fields, job = vars(record), ""
        if "job_id" in fields:
            job = f"{fields.get('task')} {fields['job_id']}"
            job = "" if record.message.startswith(job) else f"{job} attempt {fields.get('attempt')}: "
        return f"{self.formatTime(record)} {record.levelname:<7} {job}{record.message}"


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            "pid": record.process,
        }
        if record.exc_info:
            line["exception"] = record.exc_text or self.formatException(record.exc_info)
        if record.stack_info:
            line["stack"] = record.stack_info
        extra = {name: value for name, value in vars(record).items() if name not in _OF_EVERY_RECORD}
        extra = {name: value for name, value in extra.items() if name not in line}
        try:
            return json.dumps(line | masked(extra), default=lambda other: scrubbed(str(other)), allow_nan=False)
        except TypeError, ValueError, RecursionError:  # a value that JSON has no form for
            return json.dumps(line | masked({name: _as_scalar(value) for name, value in extra.items()}))


def _as_scalar(value: object) -> object:
    return value if isinstance(value, str | int | None) else f"<{type(value).__name__}>"


_PLAIN = logging.Formatter()
FORMATS = {"text": _Text, "json": _Json}


def log_to_stderr(level: str, log_format: str | None = None) -> None:
    """For our own processes, once the app is imported.

    Handlers that the app has set up stay. If a format is named, those that write to the terminal take it.
    """
    ours, root = logging.getLogger("stoker"), logging.getLogger()
    ours.setLevel(level.upper())
    formatter = FORMATS[log_format or "text"]()
    if not ours.handlers:
        to_stderr = logging.StreamHandler()
        to_stderr.setFormatter(formatter)
        logging.basicConfig(level=level.upper(), handlers=[to_stderr])
    named = [logger for logger in list(root.manager.loggerDict.values()) if isinstance(logger, logging.Logger)]
    for handler in [*logger.handlers for logger in (root, *named)]:
        handler.addFilter(_mark_and_mask)
        if log_format and getattr(handler, "stream", None) in (sys.stdout, sys.stderr):
            handler.setFormatter(formatter)
    if log_format == "json":
        logging.captureWarnings(True)
