"""What users change about schedules. Each change is one compare-and-set, and tells the workers."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

import msgspec
from msgspec.structs import replace

from stoker.engine import ticks
from stoker.engine.draft import Draft, transact
from stoker.engine.ticks import PAUSE, RUN_PAGES, SCHEDULES, Pause, Spec, State, read_pause
from stoker.errors import ConfigError
from stoker.schedules import declared, notices
from stoker.schedules.moulds import around_enqueue, mould_for
from stoker.schedules.specs import AnyTask, new_state, revise, with_job, with_ticks
from stoker.stores.rows import Row
lazy from stoker.app import App


def state_of(app: App, name: str, raw: bytes | None, now: int) -> State | None:
    """A declared schedule exists before a worker has stored it, and a damaged one until it is deleted."""
    if state := ticks.read_state(raw):
        return state
    if declaration := app.schedules.declared.get(name):
        return declaration.new_state(now)
    return None if raw is None else State(Spec(""))


def _read(draft: Draft, app: App, name: str) -> State | None:
    draft.load([SCHEDULES + name, PAUSE, notices.NOTICES])
    return state_of(app, name, draft.read(SCHEDULES + name), draft.now)


def _write(draft: Draft, name: str, raw: bytes | None) -> None:
    if raw != draft.read(SCHEDULES + name):
        draft.write(SCHEDULES + name, raw)
        notices.post(draft, name)


def create(app: App, name: str, spec: Spec, *, may_replace: bool) -> tuple[State, Pause]:
    def decide(draft: Draft) -> tuple[State, Pause]:
        if (state := _read(draft, app, name)) is None:
            state = new_state(spec, draft.now)
            state.owed = [draft.now] if spec.run_on_start and spec.enabled else []
        elif state.version:
            raise ConfigError(f"There is already a schedule named {name!r}, which was declared in code.")
        elif state.spec != spec:
            if not may_replace:
                raise ConfigError(f"There is already a schedule named {name!r}. Update it, or pass replace=True.")
            revise(state, spec, state.switch, draft.now)
        _write(draft, name, state.encode())
        return state, read_pause(draft.read(PAUSE))

    return transact(app.store, decide)


def change[T](app: App, name: str, edit: Callable[[Draft, State], T]) -> tuple[T, State, Pause] | None:
    """Store what `edit` makes of a schedule's state. None if there is no such schedule."""

    def decide(draft: Draft) -> tuple[T, State, Pause] | None:
        if (state := _read(draft, app, name)) is None:
            return None
        if not state.spec.task:
            raise ConfigError(f"The record of schedule {name!r} is damaged. Delete it, and create it again.")
        answer = edit(draft, state)
        _write(draft, name, state.encode())
        return answer, state, read_pause(draft.read(PAUSE))

    return transact(app.store, decide)


def update(
    app: App, name: str, task: AnyTask | str | None, options: Mapping[str, Any], draft: Draft, state: State
) -> None:
    owner = f"schedule {name!r}"
    spec = with_ticks(app, owner, state.spec, options)
    spec = with_job(app, owner, spec, spec.task if task is None else task, options)
    if state.version and (task is not None or options.keys() - {"enabled"}):
        raise ConfigError(f"Schedule {name!r} is declared in code. Change it there, or disable it.")
    spec = state.spec if state.version else replace(spec, enabled=state.spec.enabled)
    revise(state, spec, options.get("enabled", state.switch), draft.now)


def trigger(app: App, name: str, plugins: ExitStack, draft: Draft, state: State) -> Row:
    """The plugins' hooks are left open in `plugins`, so that they wrap the commit."""
    plugins.close()  # those of a try that was refused
    mould = mould_for(app, name, state.spec, draft.now)
    row, writes = ticks.launch(name, state, mould, draft.now, draft.now, draft.now)
    plugins.enter_context(around_enqueue(app, [(row, state.spec)]))
    ticks.add_to(draft, row, writes)
    return row


def delete(app: App, name: str) -> bool:
    def decide(draft: Draft) -> bool:
        if (state := _read(draft, app, name)) is None:
            return False
        if name in app.schedules.declared or declared.alive(app.store, declared.declarers([state])):
            raise ConfigError(f"Schedule {name!r} is declared in code. Remove it there, or disable it.")
        for page in range(min(state.pages, RUN_PAGES) if state.spec.task else RUN_PAGES):
            draft.write(ticks.page_record(name, page), None)
        _write(draft, name, None)
        return True

    return transact(app.store, decide)


def set_paused(app: App, *, is_on: bool) -> None:
    def decide(draft: Draft) -> None:
        if read_pause(draft.read(PAUSE)).is_on != is_on:
            draft.write(PAUSE, msgspec.json.encode(Pause(is_on, 0 if is_on else draft.now)))
            if not is_on:
                notices.post(draft, None)

    transact(app.store, decide)
