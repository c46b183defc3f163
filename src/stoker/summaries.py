"""The state of many queues at once, in a few calls to the store however many they are."""

from collections import defaultdict
from collections.abc import Iterable
from typing import TypedDict

from stoker.engine.gates import gate_of
from stoker.engine.records import PAUSED
from stoker.job import STATUSES
from stoker.limits import OPTIONS, Limits, read_gates
from stoker.search import Kind
lazy from stoker.app import App


class Summary(TypedDict):
    name: str
    paused: bool
    counts: dict[str, int]
    limits: Limits


def no_counts() -> dict[str, int]:
    return dict.fromkeys(map(str, STATUSES), 0)


def counts_by(app: App, field: str, kind: Kind | None = None) -> defaultdict[str, dict[str, int]]:
    """For each queue or each name, a count of every status."""
    counts: defaultdict[str, dict[str, int]] = defaultdict(no_counts)
    for group in app.jobs.aggregate([field, "status"], kind=kind):
        counts[group[field]][str(group["status"])] = group["count"]
    return counts


def paused_queues(app: App) -> set[str]:
    return {key.removeprefix(PAUSED) for key in app.store.scan(PAUSED)} if app.settings.keeps_records else set()


def limited_queues(app: App, names: Iterable[str]) -> dict[str, Limits]:
    """The limits of those among these queues that may have any."""
    if not app.settings.keeps_jobs:
        return {}
    gates = {gate_of("queue", name, option): name for name in names for option in OPTIONS}
    limited = {gates[gate] for gate in read_gates(app.store, list(gates))}
    declared = {name for name, queue in app.declared_queues.items() if queue.options.keys() & OPTIONS}
    return {name: app.any_queue(name).limits() for name in limited | declared.intersection(gates.values())}


def summaries(app: App, kind: Kind | None = None) -> list[Summary]:
    """Of each of `app.queues()`, by name."""
    counts, paused = counts_by(app, "queue", kind), paused_queues(app)
    names = sorted({*app.declared_queues, *counts, *paused}) if kind is None else [queue.name for queue in app.queues()]
    limits = limited_queues(app, names)
    return [
        Summary(name=name, paused=name in paused, counts=counts[name], limits=limits.get(name, Limits()))
        for name in names
    ]
