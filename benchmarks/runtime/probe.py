"""The whole body of every handler: count the run, and now and then tell the harness."""

import itertools
import os
import time

from benchmarks.runtime.setting import PIPE, STRIDE

_runs = itertools.count(1)  # next() is atomic, so threads need no lock
_pipe = os.open(PIPE, os.O_WRONLY)


def started() -> None:
    run = next(_runs)
    if run % STRIDE == 0 or run == 1:
        os.write(_pipe, f"{os.getpid()} {run} {time.monotonic()}\n".encode())
