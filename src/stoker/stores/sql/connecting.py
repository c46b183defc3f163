"""Connecting by a deadline. The drivers' own limits are per step and per address, and skip the name's lookup."""

from collections.abc import Callable
from concurrent.futures import Future

from stoker.stores.pool import Closable, Transient
from stoker.threads import on_thread


def connect_within[C: Closable](timeout: float, connect: Callable[[], C]) -> C:
    connecting = on_thread("connect", connect)
    try:
        return connecting.result(timeout)
    except TimeoutError:
        connecting.add_done_callback(_close_latecomer)
        raise Transient("the server is silent") from None


def _close_latecomer[C: Closable](connecting: Future[C]) -> None:
    if connecting.exception() is None:
        connecting.result().close()
