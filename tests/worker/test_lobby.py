"""How long a claimed job waits for a key that its own worker holds."""

from types import SimpleNamespace

import pytest

from stoker.engine.gates import Limit
from stoker.worker.lobby import Lobby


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
