"""The code in the README and the docs runs, and their links lead somewhere.

A page runs from top to bottom in an empty folder. Its `python` blocks are one script. In a `console` block, each
line that starts with `$ stoker` or `$ python` must exit 0. Comments steer this:

    <!-- file: shop.py -->      before a block: write it to that file instead
    <!-- not run: reason -->    before a block: leave it out
    <!-- needs: postgres -->    or redis, anywhere on the page: STOKER_URL is an empty test server
"""

import os
import re
import subprocess
import sys
import textwrap
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import pytest

from tests.support.places import start_or_skip

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *sorted(ROOT.glob("examples/*.md"))]

BLOCK = re.compile(
    r"(?:^ *<!-- *(?P<note>file|not run): *(?P<detail>[^\n]*?) *-->\s*?\n)?"
    r"^(?P<fence> *```+)(?P<language>\w*)[^\n]*\n(?P<code>.*?)^(?P=fence) *$",
    re.MULTILINE | re.DOTALL,
)
COMMAND = re.compile(r"^\$ ((?:\w+=\S* +)*(?:stoker|python)\b(?:.*\\\n)*.*)", re.MULTILINE)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())


class Block(NamedTuple):
    language: str
    code: str
    line: int
    file: str | None


def blocks_of(text):
    for found in BLOCK.finditer(text):
        if found["note"] != "not run":
            line = text.count("\n", 0, found.start("code"))
            yield Block(found["language"], textwrap.dedent(found["code"]), line, found["detail"])


def script_of(text):
    """One script, in which every line has the number that it has on the page.

    Files and commands become statements too, so that everything happens in the order in which it is read.
    """
    lines = []
    for block in blocks_of(text):
        if block.file:
            path = f"__import__('pathlib').Path({block.file!r})"
            code = (
                f"{path}.parent.mkdir(parents=True, exist_ok=True); {path}.write_text({block.code!r}, 'utf-8'); "
                "__import__('importlib').invalidate_caches()"
            )
        elif block.language == "console":
            commands = COMMAND.findall(block.code)
            code = "\n".join(f"__import__('subprocess').check_call({command!r}, shell=True)" for command in commands)
        elif block.language in ("python", "py"):
            code = block.code
        else:
            continue
        lines += [""] * (block.line - len(lines)) + code.splitlines()
    return "\n".join(lines)


def run_page(text, folder, **variables):
    (folder / "page.py").write_text(script_of(text), "utf-8")
    path = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]
    # A file, not a pipe, which a process that the page left behind would hold open.
    with (folder / "page.log").open("w+", errors="replace") as log:
        status = subprocess.call(
            [sys.executable, "page.py"],
            cwd=folder,
            env={**os.environ, "PATH": path, **variables},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            timeout=100,
        )
        log.seek(0)
        return status, log.read()


def new_server(kind):
    # One of its own, because pages use the default namespace.
    from tests.support import servers

    return {"postgres": servers.Postgres, "redis": servers.Redis}[kind]()


@each_page
def test_the_code_runs(page, tmp_path):
    text = page.read_text("utf-8")
    with ExitStack() as stack:
        variables = {}
        if needs := re.search(r"^<!-- *needs: *(\w+) *-->", text, re.MULTILINE):
            variables["STOKER_URL"] = stack.enter_context(start_or_skip(lambda: new_server(needs[1]))).url
        status, output = run_page(text, tmp_path, **variables)
    assert status == 0, f"The lines of page.py are those of {page.name}.\n{output}"


def prose_of(page):
    return BLOCK.sub("", page.read_text("utf-8"))


def anchors_of(page):
    headings = re.findall(r"^#+ +(.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.strip().lower()).replace(" ", "-") for heading in headings}


@each_page
def test_relative_links_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "", prose_of(page))
    broken = []
    for link in re.findall(r"(?:\]\(|^\[[^\]\n]+\]: +)(?![a-z]+:)([^)\s]+)", prose, re.MULTILINE):
        path, _, anchor = unquote(link).partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and target.suffix == ".md" and anchor not in anchors_of(target)):
            broken.append(link)
    assert broken == []


@pytest.mark.parametrize(
    ("text", "passes"),
    [
        ("```python\nx = 1\n```\n\n```python\nassert x == 1\n```\n", True),
        ("```python\nx = 1\n```\n\n```python\nassert x == 2\n```\n", False),
        ("- In a list:\n\n  ```python\n  assert False\n  ```\n", False),
        ("<!-- not run: it fails -->\n```python\nassert False\n```\n", True),
        ("<!-- not run: it fails -->\n```python\nx = 1\n```\n```python\nassert False\n```\n", False),
        ("<!-- file: a.py -->\n\n```python\nx = 1\n```\n```console\n$ python a.py\nits output\n```\n", True),
        ("```console\n$ stoker nonsense\n```\n", False),
    ],
)
def test_a_page_fails_when_its_code_does(text, passes, tmp_path):
    status, output = run_page(text, tmp_path)
    assert (status == 0) == passes, output
