import threading
import time

from tests.schedules.tools import recorder, sleep_through
from tests.support.places import wait_for


def test_a_worker_that_is_stopping_fires_nothing(local):
    tick, _ = recorder(local)
    schedule, began = local.schedules.create("n", tick, every=3600), threading.Event()

    @local.task
    def outlast():
        began.set()
        wait_for(lambda: local.workers()[0].stopping)
        sleep_through(local, 3600)
        time.sleep(1.1)  # longer than firing ever sleeps

    with local.worker(lease=7200):
        job = outlast.enqueue()
        assert began.wait(30)
    assert (job.refresh().status, schedule.last_run) == ("completed", None)
