"""The `stoker` command."""

import os
import sys


def main() -> None:
    from stoker.loading import load_app
    from stoker.logs import log_to_stderr
    from stoker.worker.config import WorkerConfig
    from stoker.worker.standalone import run_worker

    a = sys.argv
    app = load_app(a[2])
    opt = dict(zip(a[3::2], a[4::2], strict=False))
    level = opt.get("--log-level", "info")
    log_to_stderr(level)
    config = WorkerConfig.of(app, concurrency=int(opt.get("--concurrency", 10)), log_level=level)
    os._exit(not run_worker(app, config, a[2], lambda: print("ready", flush=True)))
