"""The hardware that the figures belong to."""

import os
import platform
import re
from pathlib import Path

import psutil


def describe() -> str:
    memory = psutil.virtual_memory().total / 2**30
    hardware = f"{_processor()}, {os.cpu_count()} cores, {memory:.0f} GiB"
    return f"{hardware}; {platform.system()} {platform.release()}; load {os.getloadavg()[0]:.2f} at the start"


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    model = info.exists() and re.search(r"model name\s*: (.+)", info.read_text())
    return model[1] if model else platform.processor() or platform.machine()
