"""One run of a Django task. To the database it is what a request is: connections are tidied before and after."""

import inspect
import logging
from collections.abc import Callable
from typing import Any

from asgiref.sync import SyncToAsync, ThreadSensitiveContext, sync_to_async
from django.db import connections
from django.dispatch import Signal
from django.tasks import TaskContext
from django.tasks.signals import log_task_finished, log_task_started, task_finished, task_started

from stoker.contrib.django.declared import Declared, plain
from stoker.errors import Fatal
from stoker.running import current_run
from stoker.stores.rows import COMPLETED, Row

_logger = logging.getLogger("django.tasks")

# The async ORM works on one thread per context. Each running coroutine has a context to itself, so that none waits
# for another's query or shares its connection. They are used again, so that CONN_MAX_AGE holds for them too.
_idle_contexts: list[ThreadSensitiveContext] = []


def runner_for(sender: type, declared: Declared) -> Callable[..., Any]:
    """What Stoker calls. It takes the arguments from the job, in the form in which they were passed."""
    function, takes_context = declared.task.func, declared.task.takes_context

    def begin(row: Row) -> tuple[list[Any], dict[str, Any]]:
        is_heard = _is_heard(task_started, log_task_started, logging.INFO)
        if not (takes_context or is_heard):
            return declared.arguments_of(row)
        result = declared.result_of(row)
        if is_heard:
            task_started.send(sender, task_result=result)
        return [TaskContext(task_result=result), *result.args] if takes_context else result.args, result.kwargs

    def run(*_: object, **__: object) -> Any:
        borrowed = _tidy_before()
        try:
            args, kwargs = begin(current_run.get().row)
            return _storable(function(*args, **kwargs))
        finally:
            _tidy_after(borrowed)

    async def arun(*_: object, **__: object) -> Any:
        row, context = current_run.get().row, _take_context()
        token = SyncToAsync.thread_sensitive_context.set(context)
        borrowed: list[object] = []

        def tidy_and_begin() -> tuple[list[Any], dict[str, Any]]:
            borrowed.extend(_tidy_before())
            return begin(row)

        try:
            # A trip to the thread costs more than all the rest of a short run.
            needs_thread = _has_thread(context) or _is_heard(task_started, log_task_started, logging.INFO)
            args, kwargs = await sync_to_async(tidy_and_begin)() if needs_thread else begin(row)
            return _storable(await function(*args, **kwargs))
        finally:
            if _has_thread(context):
                await sync_to_async(_tidy_after)(borrowed)
            SyncToAsync.thread_sensitive_context.reset(token)
            _idle_contexts.append(context)

    return arun if inspect.iscoroutinefunction(function) else run


def announce_end(sender: type, declared: Declared, row: Row) -> None:
    if _is_heard(task_finished, log_task_finished, logging.INFO if row.status == COMPLETED else logging.ERROR):
        borrowed = _tidy_before()
        try:
            task_finished.send(sender, task_result=declared.result_of(row))
        finally:
            _tidy_after(borrowed)


def _is_heard(signal: Signal, djangos_own: object, level: int) -> bool:
    """Django's own receiver is always connected, and only logs."""
    receivers = signal.receivers
    return len(receivers) != 1 or receivers[0][0][0] != id(djangos_own) or _logger.isEnabledFor(level)


def _has_thread(context: ThreadSensitiveContext) -> bool:
    return context in SyncToAsync.context_to_thread_executor


def _take_context() -> ThreadSensitiveContext:
    try:
        return _idle_contexts.pop()
    except IndexError:
        return ThreadSensitiveContext()


def _storable(value: object) -> Any:
    try:
        return plain(value)
    except (TypeError, ValueError, RecursionError) as error:
        # The work is done, and doing it again would end the same way.
        raise Fatal(f"The task's result is not JSON: {error}.") from error


def _tidy_before() -> list[object]:
    """Returns the connections to leave alone: those in a transaction of the test that is running the job."""
    borrowed: list[object] = []
    for connection in connections.all(initialized_only=True):
        if connection.in_atomic_block:
            borrowed.append(connection)
        else:
            connection.queries_log.clear()
            connection.close_if_unusable_or_obsolete()
    return borrowed


def _tidy_after(borrowed: list[object]) -> None:
    for connection in connections.all(initialized_only=True):
        if connection in borrowed:
            continue
        if connection.in_atomic_block:  # left open, so that closing it alone would fail every later job here
            connection.close()
            del connections[connection.alias]
        else:
            connection.close_if_unusable_or_obsolete()
