"""Call an adapter's functions for the harness, and time them: one line of JSON each way."""

import asyncio
import importlib
import json
import sys
import time
from types import ModuleType
from typing import Any

import uvloop


async def repeat(
    adapter: ModuleType, function: str, arguments: list[Any], calls: int, seconds: float
) -> dict[str, Any]:
    """Make `calls` calls, and go on until `seconds` have passed."""
    call = getattr(adapter, function)
    made, result = 0, None
    start = end = time.monotonic()
    while made < calls or end - start < seconds:
        result = await call(*arguments)
        made += 1
        end = time.monotonic()
    return {"calls": made, "start": start, "end": end, "result": result}


async def serve(adapter: ModuleType) -> None:
    # Read through the loop: a driver's background tasks must run between requests.
    requests = asyncio.StreamReader()
    loop = asyncio.get_running_loop()
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(requests), sys.stdin)
    if hasattr(adapter, "connect"):
        await adapter.connect()
    print(json.dumps({"worker": adapter.WORKER, "completed": hasattr(adapter, "completed")}), flush=True)
    async for line in requests:
        print(json.dumps(await repeat(adapter, **json.loads(line))), flush=True)


if __name__ == "__main__":
    uvloop.run(serve(importlib.import_module(f"benchmarks.adapters.{sys.argv[1]}")))
