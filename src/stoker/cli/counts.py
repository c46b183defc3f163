"""Counts by status, for the commands that show them."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from msgspec.structs import asdict

from stoker.app import App
from stoker.job import Status
from stoker.limits import OPTIONS
from stoker.queue import Queue


def no_counts() -> dict[str, int]:
    return dict.fromkeys(map(str, Status), 0)


def counts_by(app: App, field: str) -> defaultdict[str, dict[str, int]]:
    counts: defaultdict[str, dict[str, int]] = defaultdict(no_counts)
    for group in app.jobs.aggregate([field, "status"]):
        counts[group[field]][str(group["status"])] = group["count"]
    return counts


def queue_summaries(app: App) -> list[dict[str, Any]]:
    counts = counts_by(app, "queue")
    return [
        {"name": queue.name, "paused": queue.is_paused(), "counts": counts[queue.name], "limits": limits_of(queue)}
        for queue in app.queues()
    ]


def limits_of(queue: Queue) -> dict[str, Any]:
    return asdict(queue.limits())


def in_words(limits: dict[str, Any]) -> str:
    return ", ".join(
        f"{option} {limits[option]}{' (set by an operator)' * (option in limits['overridden'])}"
        for option in OPTIONS
        if limits[option]
    )
