"""Where the server programs are."""

import os
import shutil
from pathlib import Path

DEFAULT_ROOT = "/var/tmp/stoker-servers"  # the same as in scripts/install-servers


class MissingServer(Exception):
    """A server's program is not installed."""


def find_binary(name: str) -> Path:
    root = Path(os.environ.get("STOKER_SERVERS") or DEFAULT_ROOT).absolute()
    # Only these two prefixes: Valkey's may hold an alias named redis-server.
    installed = [root / name / "bin", root / "postgresql" / "bin"]
    debian = [*sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True), "/usr/sbin"]
    folders = [*installed, *os.get_exec_path(), *debian]
    found = shutil.which(name, path=os.pathsep.join(map(str, folders)))
    if found is None:
        raise MissingServer(f"{name} is not in {root} or on PATH. Run scripts/install-servers.")
    return Path(found)
