"""A producer that forks, as a preloading web server does."""

import subprocess
import sys

from tests.worker import journal
from tests.worker.harness import on_every_store

# In a process of its own, since forking beside the test runner's threads is not safe.
PRODUCER = """
import os, sys
from stoker import App

app = App(sys.argv[1], namespace=sys.argv[2])

def enqueue(who):
    for n in range(25):
        tag = f"{who}-{n}"
        # On a shared connection, a reply would sooner or later reach the wrong process.
        assert app.enqueue("work", {"tag": tag}).refresh().arguments == {"tag": tag}

enqueue("before")
for child in range(4):
    if not os.fork():
        enqueue(child)
        app.close()
        sys.exit()
enqueue("beside")
assert [os.wait()[1] for _ in range(4)] == [0] * 4
enqueue("after")
"""


@on_every_store
def test_forked_children_enqueue_with_their_own_ids_and_connections(app, place, start):
    subprocess.run([sys.executable, "-c", PRODUCER, place.url, place.namespace], check=True, timeout=60)
    assert start(burst=True).exit_status() == 0
    assert len({job.id for job in app.jobs.query(status="completed", limit=1000)}) == 175
    assert len(set(journal.tags("end"))) == len(journal.tags("end")) == 175
