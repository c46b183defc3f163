"""The workers that tests start do not outlive a test run that is killed."""

import subprocess
import sys

import psutil

from tests.support.places import wait_for
from tests.worker.harness import ROOT, is_gone

OWNER = """
import pathlib, sys
from tests.worker.harness import Worker

print(Worker(pathlib.Path(sys.argv[1], "log"), "", url=f"sqlite:///{sys.argv[1]}/jobs.db").ready().pid, flush=True)
sys.stdin.read()
"""


def test_a_worker_ends_with_the_process_that_started_it(tmp_path):
    command = [sys.executable, "-c", OWNER, tmp_path]
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as owner:
        worker = psutil.Process(int(owner.stdout.readline()))
        family = [worker, *worker.children()]
        owner.kill()
    wait_for(lambda: all(is_gone(process.pid) for process in family), message="the worker to end")
