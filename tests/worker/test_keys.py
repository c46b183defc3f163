"""Per-key limits hold across workers, whatever becomes of the holder."""

import os
import signal

import pytest

from tests.worker import journal
from tests.worker.harness import assert_untroubled, wait_for_count
from tests.worker.tasks import keyed


def test_a_key_never_runs_twice_at_once_across_four_workers_though_its_holder_is_killed(app, queue, start):
    workers = {worker.pid: worker for worker in [start() for _ in range(4)]}
    for worker in workers.values():
        worker.ready()
    holder = keyed.enqueue("a", "gate")
    (entry,) = journal.wait("start")
    jobs = app.enqueue_many(keyed.prepare(key, seconds=0.005) for _ in range(30) for key in "abc")
    wait_for_count(queue, "completed", 60)
    wait_for_count(queue, "blocked", 30)
    workers[entry.worker].kill()
    journal.open_gate()
    assert_untroubled([holder, *jobs])
    assert not journal.entries("overlap")
    assert app.store.scan("gate:") == {}


@pytest.mark.parametrize("ending", ["cancel", "delete", "crash"])
def test_the_key_is_freed_however_its_holder_ends(app, queue, start, ending):
    holder = keyed.using(attempts=1, timeout=100).enqueue("a", "gate")
    start()
    (entry,) = journal.wait("start")
    behind = keyed.enqueue("a")
    wait_for_count(queue, "blocked", 1)
    if ending == "crash":
        os.kill(entry.pid, signal.SIGKILL)
    else:
        getattr(holder, ending)()
    assert_untroubled([behind])
    assert app.store.scan("gate:") == {}
