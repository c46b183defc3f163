"""Durable background jobs for Python."""

from stoker.app import App
from stoker.cache import Cache, CacheStats
from stoker.engine.formats import RunError
from stoker.engine.records import WorkerInfo
from stoker.errors import (
    ConfigError,
    DependencyFailed,
    Fatal,
    InvalidArguments,
    JobFailed,
    JobTimeout,
    KeyTaken,
    LeaseLost,
    NotFound,
    PartlyStored,
    ProcessDied,
    Retry,
    StokerError,
    StoreUnavailable,
    TooLarge,
    Unsupported,
)
from stoker.job import Job, Status
from stoker.jobs import Page
from stoker.messages import Delivery
from stoker.observe.health import HealthReport
from stoker.options import Backoff, Keep
from stoker.plugins import Outgoing, Plugin
from stoker.prepared import Prepared
from stoker.queue import Queue
from stoker.schedules.cron import Cron
from stoker.stores.urls import url
from stoker.task import Task
lazy from stoker.cache import Cached
lazy from stoker.limits import Limits
lazy from stoker.observe.tracing import OpenTelemetry
lazy from stoker.running import RunningJob, current_job
lazy from stoker.schedules.query import SchedulePage
lazy from stoker.schedules.schedule import Schedule

__all__ = [
    "App",
    "Backoff",
    "Cache",
    "CacheStats",
    "Cached",
    "ConfigError",
    "Cron",
    "Delivery",
    "DependencyFailed",
    "Fatal",
    "HealthReport",
    "InvalidArguments",
    "Job",
    "JobFailed",
    "JobTimeout",
    "Keep",
    "KeyTaken",
    "LeaseLost",
    "Limits",
    "NotFound",
    "OpenTelemetry",
    "Outgoing",
    "Page",
    "PartlyStored",
    "Plugin",
    "Prepared",
    "ProcessDied",
    "Queue",
    "Retry",
    "RunError",
    "RunningJob",
    "Schedule",
    "SchedulePage",
    "Status",
    "StokerError",
    "StoreUnavailable",
    "Task",
    "TooLarge",
    "Unsupported",
    "WorkerInfo",
    "current_job",
    "url",
]
