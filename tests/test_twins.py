"""The threads that run the async twins' calls."""

import asyncio
import threading

from stoker import twins


class SlowToRest:
    """The pool's lock. A thread that has found nothing to do is held just after it lets go."""

    def __init__(self, pool):
        self._pool, self._lock = pool, threading.Lock()
        self.is_held, self.may_go = threading.Event(), threading.Event()

    def __enter__(self):
        self._lock.acquire()

    def __exit__(self, *error):
        is_idle = bool(self._pool._alarms)
        self._lock.release()
        if is_idle:
            self.is_held.set()
            self.may_go.wait(20)


def test_a_call_that_comes_as_a_thread_goes_idle_is_answered():
    pool = twins._Threads()
    lock = pool._lock = SlowToRest(pool)

    async def call_twice():
        first = await pool.submit(lambda: 1)
        assert lock.is_held.wait(20)
        second = pool.submit(lambda: 2)
        lock.may_go.set()
        return first, await asyncio.wait_for(second, 10)

    assert asyncio.run(call_twice()) == (1, 2)
