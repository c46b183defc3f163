"""The soak's command line."""

import argparse
import json
import secrets
import signal
import sys
from dataclasses import asdict
from pathlib import Path

from .run import STORES, server_for, soak

_JOBS_PER_SECOND = 5_000


def main() -> int:
    parser = argparse.ArgumentParser("python -m tests.soak", description="Run jobs through faults, and check them.")
    parser.add_argument("--store", choices=STORES, required=True)
    parser.add_argument("--seed", type=int, default=secrets.randbelow(1_000_000), help="default: a new one")
    parser.add_argument("--jobs", type=int, default=100_000, help="default: %(default)s")
    parser.add_argument("--seconds", type=float, help=f"to spread them over; default: {_JOBS_PER_SECOND} a second")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the report there too")
    options = parser.parse_args()
    seconds = options.jobs / _JOBS_PER_SECOND if options.seconds is None else options.seconds
    if options.jobs <= 0 or seconds <= 0:
        parser.error("--jobs and --seconds should be above 0")

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with server_for(options.store) as server:
        report = soak(options.store, server, options.seed, options.jobs, seconds)
    print(report)
    if options.json:
        options.json.write_text(json.dumps(asdict(report), indent=2) + "\n")
    return 1 if report.violations else 0


if __name__ == "__main__":
    sys.exit(main())
