"""How a worker runs each job, by its task's declaration and the options that were stored with it."""

from collections.abc import Container

from msgspec import UNSET, Struct
from msgspec.structs import replace

from stoker import limits
from stoker.engine import moves
from stoker.engine.catalogue import Published
from stoker.engine.formats import Notes, read_options
from stoker.engine.gates import Limit
from stoker.errors import InvalidArguments
from stoker.options import Keep
from stoker.stores.rows import Row
from stoker.templates import Template
lazy from stoker.app import App

# A job that was in hand at this many lost workers may be what kills them. A worker holds only one
# such job at a time, so that the others cannot be dragged along to their limit with it.
_WARY_AFTER = moves.MAX_LOSSES // 2


class Plan(Struct, frozen=True):
    timeout: float = 0
    isolated: bool = False
    once: bool = False
    key: Template | None = None
    key_concurrency: int = 1
    limits: tuple[Limit, ...] = ()
    own_limits: int = 0  # how many of those are the task's; the queue's follow
    drop_completed: bool = False
    is_async: bool = False
    wary: bool = False
    suspect: bool = False

    @property
    def must_ask(self) -> bool:
        """Whether it must pass a gate before it may start."""
        return bool(self.key or self.limits)


class Ticket(Struct, gc=False):
    """A claimed job that may start, for as long as this worker holds it."""

    row: Row
    plan: Plan
    start_by: float = float("inf")
    is_released: bool = False  # no longer ours, whatever its process goes on to report
    is_overdue: bool = False  # it has run past its timeout, by its own fault


def plan_for(app: App, row: Row, overridden: Container[str] = ()) -> Plan:
    task, policy, given = app.tasks[row.name], app.policy(row.name, row.queue), read_options(row.options)
    timeout = (policy.timeout if given.timeout is UNSET else given.timeout) or 0
    key = policy.key if given.key is UNSET else Template("key", given.key) if given.key else None
    once = policy.on_crash == "fail"
    isolated = policy.isolated or once or (timeout > 0 and not task.is_async)
    of_queue = app.declared_queues[row.queue].options if row.queue in app.declared_queues else {}
    own = limits.declared("task", row.name, task.options)
    gates = (*own, *limits.declared("queue", row.queue, of_queue, overridden))
    drops = policy.keep_completed == Keep.NOTHING
    return Plan(timeout, isolated, once, key, policy.key_concurrency, gates, len(own), drops, task.is_async)


def published(app: App) -> dict[str, Published]:
    found = {}
    for name, task in list(app.tasks.items()):
        policy = app.policy(name)
        unique = policy.unique.text if isinstance(policy.unique, Template) else policy.unique
        found[name] = Published(policy.queue, unique, policy.ordered, task.signature.json_defaults if unique else {})
    return found


class Plans:
    """Remembers the plans of jobs that carry no options of their own."""

    def __init__(self, app: App) -> None:
        self.overridden: frozenset[str] = frozenset()  # any thread may replace it
        self.plain: dict[tuple[str, str], Plan] = {}  # by task and queue; those that may start as they come
        self._app = app
        self._all: dict[tuple[str, str], Plan] = {}
        self._made_for = app.revision, self.overridden

    def renew(self) -> None:
        if self._made_for != (self._app.revision, self.overridden):
            self._made_for, self.plain, self._all = (self._app.revision, self.overridden), {}, {}

    def of(self, row: Row, notes: Notes) -> Plan:
        if not row.name:
            raise InvalidArguments("The stored job cannot be read. Its raw bytes are kept as its arguments.")
        plan = self._all.get((row.name, row.queue))
        if plan is None:
            plan = self._all[row.name, row.queue] = plan_for(self._app, replace(row, options=b""), self._made_for[1])
            if not (plan.must_ask or plan.once):
                self.plain[row.name, row.queue] = plan
        if row.options and ((given := read_options(row.options)).timeout is not UNSET or given.key is not UNSET):
            plan = plan_for(self._app, row, self._made_for[1])
        if notes.suspect or notes.losses:
            plan = replace(plan, suspect=notes.suspect, wary=notes.losses >= _WARY_AFTER)
        return plan
