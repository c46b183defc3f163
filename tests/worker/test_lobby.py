"""How long a claimed job waits for a key that its own worker holds."""

from types import SimpleNamespace

import pytest

from stoker import App
from stoker.engine import moves
from stoker.engine.gates import Limit
from stoker.stores.clock import SECOND
from stoker.worker.desk import Desk
from stoker.worker.lobby import Lobby
from tests.api.tools import echo_task


@pytest.mark.parametrize(
    ("turn", "held_for", "still_waits"),
    [(0.001, 0.05, True), (0.001, 0.2, False), (0.2, 0.5, True), (0.2, 0.8, False), (5, 1.1, False)],
)
def test_it_waits_for_a_quick_job_and_the_stores_turns_up_to_a_second(monkeypatch, turn, held_for, still_waits):
    monkeypatch.setattr("stoker.worker.lobby.time", SimpleNamespace(monotonic=lambda: held_for))
    lobby = Lobby()
    lobby.note_turn(turn)
    holder, behind = [(name, SimpleNamespace(limits=(Limit("key", 1),))) for name in ("holder", "behind")]
    assert [lobby.holds_back(asking, lobby.patience) for asking in (holder, behind)] == [False, True]
    assert lobby.next_for([]) == ([] if still_waits else [behind])
    assert lobby.next_for(["key"]) == ([behind] if still_waits else [])


@pytest.mark.parametrize("is_paused", [False, True])
def test_a_pause_reaches_it_there(is_paused):
    app = App("memory://")
    task, desk = echo_task(app, key="{value}"), Desk(app, ["default"])
    _, behind = task.enqueue(1), task.enqueue(1)
    (holder,) = desk.exchange([], 2).tickets
    assert desk.lobby.ids() == {behind.id}
    if is_paused:
        app.queue("default").pause()
    app.store.clock.advanced += SECOND
    now = app.store.clock.now()
    tickets = desk.exchange([moves.completed(holder.row, b"1", now, now, moves.fresh_token())], 2).tickets
    assert [ticket.row.id for ticket in tickets] == ([] if is_paused else [behind.id])
    assert (behind.refresh().status, behind.attempt) == (("waiting", 0) if is_paused else ("active", 1))
