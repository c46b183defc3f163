"""The limits of tasks and queues as gates, and an operator's overrides, which live in the gates' records."""

from collections.abc import Container, Iterable, Mapping
from typing import Any

from msgspec import Struct

from stoker.engine import moves
from stoker.engine.draft import Draft, decode_record, transact
from stoker.engine.gates import NAMED_GATES, Gate, Limit, gate_of
from stoker.engine.settle import decide_and_settle
from stoker.options import Rate
from stoker.stores.clock import SECOND
from stoker.stores.contract import Store
lazy from stoker.app import App

OPTIONS = ("concurrency", "rate")


class Limits(Struct, frozen=True):
    concurrency: int | None = None
    rate: str | None = None
    overridden: tuple[str, ...] = ()  # which of the two


def _limit(gate: str, value: int | Rate | None) -> Limit:
    if isinstance(value, Rate):
        return Limit(gate, value.count, round(value.seconds * SECOND))
    return Limit(gate, value or 0)


def declared(scope: str, name: str, options: Mapping[str, Any], overridden: Container[str] = ()) -> list[Limit]:
    """The limits of a "task" or a "queue". `overridden` are the gates that count even if nothing is declared."""
    limits = [_limit(gate_of(scope, name, option), options.get(option)) for option in OPTIONS]
    return [limit for limit in limits if limit.most or limit.gate in overridden]


def read_gates(store: Store, names: list[str]) -> dict[str, Gate]:
    return {name: decode_record(Gate, raw) for name, raw in store.read(names).items()} if names else {}


def look_after(app: App, queues: Iterable[str]) -> frozenset[str]:
    """Wake the gates of these queues and of the app's tasks where nothing else would. Returns the overridden ones."""
    store = app.store
    if not app.settings.keeps_jobs or not (stored := store.scan(NAMED_GATES)):
        return frozenset()
    owners = [("task", name, task.options) for name, task in list(app.tasks.items())]
    owners += [("queue", name, app.any_queue(name).options) for name in queues]
    ours = {limit.gate: limit for owner in owners for limit in declared(*owner, overridden=stored)}
    gates = {name: decode_record(Gate, raw) for name, raw in stored.items() if name in ours}
    now = store.clock.now()

    def call_others(draft: Draft) -> None:
        for name in stalled:
            if (gate := draft.record(name, Gate)).is_stalled(draft.now):
                gate.call_others(draft, name)

    if stalled := [
        name for name, gate in gates.items() if name.startswith(f"{NAMED_GATES}task:") and gate.is_stalled(now)
    ]:
        transact(store, call_others)
    # A deploy may have raised or removed the rate by which a pilot sleeps.
    outdated = [g for name, g in gates.items() if not g.is_overridden and Limit(name, g.most, g.period) != ours[name]]
    _hasten(store, [gate.pilot for gate in outdated if gate.pilot])
    return frozenset(name for name, gate in gates.items() if gate.is_overridden)


def _hasten(store: Store, pilots: list[str]) -> None:
    if pilots:
        decide_and_settle(store, list(store.get(pilots).values()), moves.hastened)


def in_force(store: Store, queue: str, options: Mapping[str, Any]) -> Limits:
    names = {option: gate_of("queue", queue, option) for option in OPTIONS}
    stored = read_gates(store, list(names.values()))
    gates = {option: stored[name] for option, name in names.items() if name in stored}
    values: dict[str, Any] = {option: options.get(option) for option in OPTIONS}
    for option, gate in gates.items():
        # A gate that is in use also tells what the workers declare, to an app that does not.
        if gate.most and (gate.is_overridden or not values[option]):
            values[option] = Rate(gate.most, gate.period / SECOND) if gate.period else gate.most
    overridden = tuple(option for option, gate in gates.items() if gate.is_overridden)
    return Limits(values["concurrency"], values["rate"] and str(values["rate"]), overridden)


def override(store: Store, queue: str, values: Mapping[str, int | Rate | None]) -> None:
    """None clears an override. The jobs at the gate are then called, and bring the declared limit with them."""
    store.settings.need_jobs("A limit")

    def decide(draft: Draft) -> list[str]:
        pilots = []
        for option, value in values.items():
            limit = _limit(gate_of("queue", queue, option), value)
            gate = draft.record(limit.gate, Gate)
            if value or gate.is_overridden:
                gate.is_overridden = value is not None
                gate.adopt(limit.most, limit.period if value else gate.period, draft.now)
                pilots += [gate.pilot] * bool(gate.pilot)
        return pilots

    _hasten(store, transact(store, decide))  # a pilot sleeps for as long as the old rate asked
