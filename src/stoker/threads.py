"""Background threads, which never keep the process from exiting."""

import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any


def start_thread(role: str, work: Callable[..., object], *args: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=args, name=f"stoker-{role}", daemon=True)
    thread.start()
    return thread


def on_thread[T](role: str, work: Callable[[], T]) -> Future[T]:
    """For work whose result or error someone waits for."""
    done: Future[T] = Future()
    done.set_running_or_notify_cancel()

    def run() -> None:
        try:
            done.set_result(work())
        except BaseException as error:
            done.set_exception(error)

    start_thread(role, run)
    return done


def without_loop[T](steps: Coroutine[Any, Any, T]) -> T:
    """Run, on this thread, a coroutine that serves sync callers too, and for them never suspends."""
    try:
        steps.send(None)
    except StopIteration as finished:
        answer: T = finished.value
        return answer
    raise AssertionError("the steps of a blocking caller were suspended")


async def in_place[T](call: Callable[[], T]) -> T:
    """What such a coroutine awaits for a sync caller, where for an async one it would use a thread."""
    return call()
