"""Which paths belong to the protocol."""

from typing import NamedTuple

ROOT_QUEUE = "messages"
_PLAIN = ("push", "pop", "tpop", "length", "commitAll", "rollbackAll", "clearAll")
_NAMED = "/queues/{queue}"
_KEYED = ("commit", "rollback")


class Route(NamedTuple):
    queue: str
    action: str
    template: str  # for metrics
    key: str = ""


_AT_ROOT = {f"/{action}": Route(ROOT_QUEUE, action, f"/{action}") for action in _PLAIN}


def route_for(path: str) -> Route | None:
    """`path` is relative to the mount point. A queue's name may hold slashes, so the path is read from its end."""
    if route := _AT_ROOT.get(path):
        return route
    rest, _, last = path.rpartition("/")
    before, _, action = rest.rpartition("/")
    if action in _KEYED and (queue := _queue_at(before)):
        return Route(queue, action, f"{_NAMED if before else ''}/{action}/{{key}}", last)
    return Route(queue, last, f"{_NAMED}/{last}") if last in _PLAIN and rest and (queue := _queue_at(rest)) else None


def _queue_at(path: str) -> str:
    if not path:
        return ROOT_QUEUE
    return path.removeprefix("/queues/") if path.startswith("/queues/") else ""
