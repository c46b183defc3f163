"""Makes .venv and installs Stoker in it, for demo.py and test.py. Run by itself, it prepares for the tests."""

# Old Pythons must be able to parse this file, to be told that they are old.
import hashlib
import os
import signal
import subprocess
import sys
from pathlib import Path

if sys.version_info < (3, 15):  # noqa: UP036
    sys.exit("Stoker needs Python 3.15 or later, and this is " + sys.version.split()[0] + ". Run it with a newer one.")

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def prepare(extra: str = "") -> None:
    """Install Stoker with this extra, unless that was done for this folder and this pyproject.toml."""
    stamp = VENV / ("installed-" + (extra or "core"))
    wanted = hashlib.sha256(bytes(ROOT) + (ROOT / "pyproject.toml").read_bytes()).hexdigest()
    if PYTHON.exists() and stamp.exists() and stamp.read_text() == wanted:
        return
    if not PYTHON.exists():
        # It may be what is left of one whose Python was removed.
        _step("Making .venv", sys.executable, "-m", "venv", "--clear", "--without-pip", VENV)
    if subprocess.run([PYTHON, "-c", "import pip"], capture_output=True).returncode:
        advice = " On Debian and Ubuntu, install the package python3-venv."
        _step("Adding pip", PYTHON, "-m", "ensurepip", advice=advice)
    target = ".[" + extra + "]" if extra else "."
    _step("Installing " + target, PYTHON, "-m", "pip", "install", "--disable-pip-version-check", "--editable", target)
    # As a plain install does. Where Python may not write bytecode, every process would otherwise compile it anew.
    _step("Compiling", PYTHON, "-m", "compileall", "-q", "src", *["tests"] * (extra == "test"))
    for done in (stamp, VENV / "installed-core"):
        done.write_text(wanted)


def _step(title: str, *command: object, advice: str = "") -> None:
    print(title + " ...", file=sys.stderr, flush=True)
    done = subprocess.run(list(map(str, command)), cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    if done.returncode:
        sys.exit(done.stdout.decode(errors="replace") + title + " failed." + advice)


def run(*arguments: str) -> None:
    """Hand over to the environment's Python."""
    command = [str(PYTHON), *arguments]
    if os.name != "nt":
        os.execv(PYTHON, command)
    # Windows has no real exec. Ctrl-C reaches the child too, and is its to act on.
    signal.signal(signal.SIGINT, lambda *_: None)
    sys.exit(subprocess.call(command))


if __name__ == "__main__":
    prepare("test")
