"""Schedules in code, and which of several versions is in force.

It is the one that appeared last, among those that a live worker declares. So an old worker that restarts does not
undo a deploy, and a rollback takes hold once the last new worker has gone.
"""

from collections.abc import Container, Iterable, Mapping
from functools import cached_property
from typing import Any
lazy import hashlib

import msgspec

from stoker.engine.draft import Draft
from stoker.engine.ticks import SCHEDULES, Spec, State, read_state
from stoker.schedules import notices
from stoker.schedules.specs import AnyTask, new_state, revise, with_job
from stoker.stores.contract import Store
from stoker.stores.rows import WORKER_RECORDS
lazy from stoker.app import App

_MOST_VERSIONS = 10


class Declaration:
    def __init__(self, app: App, name: str, task: AnyTask, ticks: Spec, arguments: Mapping[str, Any] | None) -> None:
        self.task = task
        self._app, self._name, self._ticks, self._arguments = app, name, ticks, arguments
        # An annotation may name a class further down the module. Then the arguments are checked on first use.
        if task._signature is not None:
            self.spec  # noqa: B018

    @cached_property
    def spec(self) -> Spec:
        return with_job(self._app, f"schedule {self._name!r}", self._ticks, self.task, {"arguments": self._arguments})

    @cached_property
    def version(self) -> str:
        return hashlib.blake2b(msgspec.json.encode(self.spec), digest_size=8).hexdigest()

    def new_state(self, now: int) -> State:
        state = new_state(self.spec, now)
        state.version, state.declarers = self.version, {self.version: []}
        return state


def alive(store: Store, workers: Iterable[str]) -> set[str]:
    records = [WORKER_RECORDS + worker for worker in set(workers)]
    return {record.removeprefix(WORKER_RECORDS) for record in store.read(records)} if records else set()


def declarers(states: Iterable[State | None]) -> list[str]:
    return [*workers for state in states if state for workers in state.declarers.values()]


def enlist(
    draft: Draft, worker: str, declarations: Mapping[str, Declaration], starting: Container[str]
) -> dict[str, State]:
    """Note that this worker declares these schedules, and put its versions into force where they now rank first."""
    draft.load([SCHEDULES + name for name in declarations])
    stored = {name: read_state(draft.read(SCHEDULES + name)) for name in declarations}
    others = alive(draft.store, declarers(stored.values())) - {worker}
    states = {}
    for name, declaration in declarations.items():
        state = states[name] = stored[name] or declaration.new_state(draft.now)
        version = declaration.version
        ranks = {each: [w for w in workers if w in others] for each, workers in state.declarers.items()}
        is_first = not ranks.get(version)
        ranks[version] = sorted([*ranks.get(version, ()), worker])
        recent = list(ranks)[-_MOST_VERSIONS:]
        state.declarers = {each: workers for each, workers in ranks.items() if workers or each in recent}
        if version == [each for each, workers in ranks.items() if workers][-1]:
            if state.version != version or stored[name] is None:
                revise(state, declaration.spec, state.switch, draft.now)
                state.version = version
                notices.post(draft, name)
            if is_first and name in starting and state.spec.run_on_start and state.is_on and not state.owed:
                state.owed = [draft.now]
        if (raw := state.encode()) != draft.read(SCHEDULES + name):
            draft.write(SCHEDULES + name, raw)
    return states
