"""Stoker as a user gets it: installed outside the checkout, with no extras. These tests need a package index."""

import os
import shutil
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def run(*command, cwd, status=0):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHONPATH", "GIT_"))}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, errors="replace")
    assert done.returncode == status, done.stdout + done.stderr
    return done


@pytest.fixture
def project(tmp_path):
    """A copy of what is on disk, so that changes are tested before they are committed."""
    copy = tmp_path / "project"
    shutil.copytree(ROOT / "src", copy / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    return copy


def install(requirement, folder):
    """Install into a new environment, and return its `stoker` command."""
    venv.create(folder / "venv")
    programs = folder / "venv" / ("Scripts" if os.name == "nt" else "bin")
    python = shutil.which("python", path=programs)
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-compile", requirement, cwd=folder)
    return shutil.which("stoker", path=programs)


def test_a_wheel_runs_the_demo_and_names_missing_extras(project, tmp_path):
    run(sys.executable, "-m", "build", "--outdir", tmp_path, project, cwd=tmp_path)
    (wheel,) = tmp_path.glob("*.whl")
    sources = {path.relative_to(project / "src").as_posix() for path in project.glob("src/**/*") if path.is_file()}
    with zipfile.ZipFile(wheel) as archive:
        assert {"stoker/py.typed", *sources} <= set(archive.namelist())
    stoker = install(wheel, tmp_path)
    shutil.rmtree(project)

    assert "313 completed" in run(stoker, "demo", cwd=tmp_path).stdout
    for url, extra in (("redis://:s3cret@127.0.0.1/0", "redis"), ("postgresql://me:s3cret@127.0.0.1/db", "postgres")):
        (line,) = run(stoker, "stats", "--url", url, cwd=tmp_path, status=1).stderr.splitlines()
        assert line.startswith("ConfigError: ")
        assert f"stoker[{extra}]" in line
        assert "s3cret" not in line


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_an_install_from_a_git_url_runs_the_demo(project, tmp_path):
    identity = ("-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
    for step in (["init"], ["add", "."], [*identity, "commit", "--no-verify", "--message", "Add the project"]):
        run("git", *step, cwd=project)
    stoker = install(f"git+{project.as_uri()}", tmp_path)

    assert "313 completed" in run(stoker, "demo", cwd=tmp_path).stdout


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [
        ("stoker", {"click", "rich", "sqlite3", "redis", "hiredis", "psycopg", "asyncpg", "sqlalchemy", "pydantic"}),
        ("stoker", {"asyncio"}),
        ("stoker.cli.worker", {"rich", "redis", "psycopg"}),
    ],
)
def test_an_import_loads_only_what_it_needs(module, unwanted, tmp_path):
    loaded = run(sys.executable, "-c", f"import sys, {module}; print(*sys.modules)", cwd=tmp_path).stdout.split()
    assert unwanted.intersection(loaded) == set()
