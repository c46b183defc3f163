"""Set up .venv and run the tests: python scripts/test.py [pytest arguments]"""

import os
import sys

import environment

# Most tests wait on other processes, so a core can serve two. A later -n overrides this one.
cores = os.process_cpu_count() or 1

environment.prepare("test")
os.chdir(environment.ROOT)
environment.run("-m", "pytest", "-n", str(min(2 * cores, 16)), "--dist", "worksteal", *sys.argv[1:])
