import pytest

from tests.cli.shell import Shell


@pytest.fixture
def shell(tmp_path, monkeypatch):
    """A folder with shop.py in it, and a way to run commands there."""
    with Shell(tmp_path, monkeypatch) as shell:
        yield shell


@pytest.fixture
def app(shell):
    """The shop, on the default file of that folder."""
    return shell.load()
