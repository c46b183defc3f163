"""One store's table. It runs in a process of its own, as the app and Django each take their store once."""

import argparse
import statistics
import time
from contextlib import ExitStack, closing
from pathlib import Path

from benchmarks.interfaces.calls import PARTS, Call
from benchmarks.interfaces.interfaces import INTERFACES, Interface
from benchmarks.interfaces.scene import Scene
from benchmarks.interfaces.shop import app
from benchmarks.processes import Failed
from stoker import Unsupported

_TOO_SLOW_TO_REPEAT = 0.1


def figure(interface: Interface, call: Call, seconds: float) -> str:
    """The first call only warms up, unless it is slow."""
    times: list[float] = []
    try:
        if not interface.offers(call):
            return ""
        first = interface.time(call, call.before(interface.scene))
        deadline = time.perf_counter() + seconds
        while (times or first < max(_TOO_SLOW_TO_REPEAT, seconds)) and time.perf_counter() < deadline:
            times.append(interface.time(call, call.before(interface.scene)))
    except Unsupported:
        return ""
    except Failed as failure:
        raise SystemExit(f"No figure for {call.label!r} through {type(interface).__name__}: {failure}") from None
    ms = 1000 * statistics.median(times or [first])
    return f"{ms:.2g}" if ms < 1 else f"{ms:.1f}" if ms < 10 else f"{ms:,.0f}"


def measure(folder: Path, options: argparse.Namespace) -> None:
    with closing(app), ExitStack() as stack:
        scene = Scene(folder, options.stored, options.queues, options.payload)
        interfaces = [stack.enter_context(INTERFACES[name](scene)) for name in options.through]
        print(f"  {'ms':<24}", *(f"{name:>7}" for name in options.through))
        for part in options.part or PARTS:
            for call in PARTS[part]:
                if any(figures := [figure(interface, call, options.seconds) for interface in interfaces]):
                    print(f"  {call.label:<24}", *(f"{text:>7}" for text in figures), flush=True)
            scene.clear()
