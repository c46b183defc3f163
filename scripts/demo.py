"""Set up .venv and run the demo: python scripts/demo.py [--url URL]"""

import sys

import environment

environment.prepare()
environment.run("-m", "stoker", "demo", *sys.argv[1:])
