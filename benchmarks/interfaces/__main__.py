import argparse
import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

from benchmarks import interfaces, machine
from benchmarks.filling import store_at
from benchmarks.interfaces.measuring import measure


def listed(text: str) -> list[str]:
    return text.split(",")


def main() -> int:
    parser = argparse.ArgumentParser(description=interfaces.__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--store", type=listed, default="sqlite,redis,postgres,mysql,mongo,pubsub", help="or URLs")
    parser.add_argument("--stored", type=int, default=10_000, help="jobs in the store")
    parser.add_argument("--queues", type=int, default=1, help="that they are spread over")
    parser.add_argument("--payload", type=int, default=100, help="bytes of arguments")
    parser.add_argument("--part", type=listed, help="look, scan, enqueue, manage, messages, schedules, cache")
    parser.add_argument("--through", type=listed, default="sync,async,http,cli,django")
    parser.add_argument("--seconds", type=float, default=0.05, help="for each figure")
    options = parser.parse_args()

    print(f"{machine.describe()}; Python {sys.version.split()[0]}")
    for name in options.store:
        shape = f"{options.stored:,} jobs, {options.queues} queues, {options.payload:,} bytes"
        print(f"{name.partition(':')[0]}: {shape}", flush=True)
        with tempfile.TemporaryDirectory() as folder, store_at(name, Path(folder)) as url:
            os.environ["STOKER_URL"] = url
            process = multiprocessing.get_context("spawn").Process(target=measure, args=(Path(folder), options))
            process.start()
            process.join()
            if process.exitcode:
                return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
