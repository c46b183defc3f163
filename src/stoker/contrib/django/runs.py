"""One run of a Django task. To the database it is what a request is: connections are tidied before and after."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from asgiref.sync import SyncToAsync, ThreadSensitiveContext, sync_to_async
from django.db import connections
from django.tasks import TaskContext, TaskResult
from django.tasks.signals import task_finished, task_started

from stoker.contrib.django.declared import Declared, plain
from stoker.errors import Fatal
from stoker.running import current_run

if TYPE_CHECKING:
    from stoker.stores.rows import Row

# The async ORM works on one thread per context. Each running coroutine has a context to itself, so that none waits
# for another's query or shares its connection. They are used again, so that CONN_MAX_AGE holds for them too.
_idle_contexts: list[ThreadSensitiveContext] = []


def runner_for(sender: type, declared: Declared) -> Callable[..., Any]:
    """What Stoker calls. It takes the arguments from the job, in the form in which they were passed."""
    function, takes_context = declared.task.func, declared.task.takes_context

    def call(result: TaskResult[..., Any]) -> Any:
        if takes_context:
            return function(TaskContext(task_result=result), *result.args, **result.kwargs)
        return function(*result.args, **result.kwargs)

    def run(*_: object, **__: object) -> Any:
        result = declared.result_of(current_run.get().row)
        borrowed = _tidy_before()
        try:
            task_started.send(sender, task_result=result)
            return _storable(call(result))
        finally:
            _tidy_after(borrowed)

    async def arun(*_: object, **__: object) -> Any:
        result = declared.result_of(current_run.get().row)
        context = _take_context()
        token = SyncToAsync.thread_sensitive_context.set(context)
        borrowed: list[object] = []

        def begin() -> None:
            borrowed.extend(_tidy_before())
            task_started.send(sender, task_result=result)

        try:
            await sync_to_async(begin)()
            return _storable(await call(result))
        finally:
            await sync_to_async(_tidy_after)(borrowed)
            SyncToAsync.thread_sensitive_context.reset(token)
            _idle_contexts.append(context)

    return arun if inspect.iscoroutinefunction(function) else run


def announce_end(sender: type, declared: Declared, row: Row) -> None:
    borrowed = _tidy_before()
    try:
        task_finished.send(sender, task_result=declared.result_of(row))
    finally:
        _tidy_after(borrowed)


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
