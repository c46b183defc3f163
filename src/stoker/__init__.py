"""Durable background jobs for Python."""

from stoker.app import App
from stoker.cache import Cache, Cached, CacheStats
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
from stoker.limits import Limits
from stoker.messages import Delivery
from stoker.observe.health import HealthReport
from stoker.observe.tracing import OpenTelemetry
from stoker.options import Backoff, Keep
from stoker.plugins import Outgoing, Plugin
from stoker.prepared import Prepared
from stoker.queue import Queue
from stoker.running import RunningJob, current_job
from stoker.schedules.cron import Cron
from stoker.schedules.query import SchedulePage
from stoker.schedules.schedule import Schedule
from stoker.stores.urls import url
from stoker.task import Task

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
