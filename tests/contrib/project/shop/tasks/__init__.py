import asyncio
import functools
import os
import threading

from asgiref.sync import sync_to_async
from django.db import connection, transaction
from django.dispatch import receiver
from django.tasks import signals, task

from shop.models import Note
from stoker import Backoff
from stoker.contrib.django import options


class Declined(Exception):
    pass


@task
def echo(first=None, second=None, *more, flag=False, **others):
    return [first, second, list(more), flag, others]


@task
def note(text):
    return Note.objects.create(text=text).pk


@task(queue_name="mail", priority=5)
async def anote(text):
    return (await Note.objects.acreate(text=text)).text


@options(attempts=3, backoff=Backoff.fixed(0))
@task(takes_context=True)
def third_time(context, word):
    if context.attempt < 3:
        raise Declined(word)
    return [context.task_result.id, context.task_result.status, len(context.task_result.errors), word]


@task(takes_context=True)
async def own_id(context):
    return context.task_result.id


@task
@options(attempts=9)
def stubborn():
    raise ValueError("no")


@task
def fail():
    raise Declined("no\nos.Declined is not its class")


@task
def unstorable():
    return object()


@task
@options(unique="{order_id}")
def ship(order_id): ...


def with_greeting(function):
    @functools.wraps(function)
    def wrapper(*args):
        return function("hello", *args)

    return wrapper


@task
@with_greeting
def greet(greeting, name):
    return f"{greeting} {name}"


@task
@options(attempts=1, backoff=Backoff.fixed(0))
def crash():
    os._exit(3)


def _use_and_break():
    was_open = connection.connection is not None
    Note.objects.count()
    connection.connection.close()
    connection.errors_occurred = True
    return was_open


@task
@options(attempts=1)
def break_connection():
    return _use_and_break()


@task
@options(attempts=1)
async def abreak_connection():
    return await sync_to_async(_use_and_break)()


@task
def leave_transaction_open():
    transaction.atomic().__enter__()
    Note.objects.create(text="never committed")


_meeting = threading.Barrier(2)


@task
@options(attempts=1)
async def meet():
    await asyncio.sleep(0)
    await sync_to_async(_meeting.wait)(30)


@receiver(signals.task_finished)
def note_the_end(task_result, **_):
    if task_result.task.name == "crash":
        Note.objects.create(text=f"crash {task_result.status}")
