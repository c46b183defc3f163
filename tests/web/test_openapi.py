"""The server does what its OpenAPI document says, whatever it is sent."""

import subprocess
import sys
from pathlib import Path

from stoker.testing import drain
from tests.web.shop import TOKEN

ROOT = Path(__file__).parents[2]
# A schema cannot say that arguments must fit the task, that a cursor must be ours, or that a filter is needed.
NOT_CHECKED = "positive_data_acceptance"


def test_schemathesis_finds_nothing(serve, shop, tmp_path):
    shop.enqueue("welcome", {"to": "a"})
    shop.enqueue("explode")
    drain(shop)
    server = serve("tests.web.shop:app", "--token", TOKEN, env={"PYTHONPATH": str(ROOT)})
    done = subprocess.run(
        [
            *(sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/api/openapi.json"),
            *("--header", f"Authorization: Bearer {TOKEN}", "--checks", "all", "--exclude-checks", NOT_CHECKED),
            *("--seed", "1", "--generation-database", "none", "--max-examples", "20", "--no-color"),
            *("--suppress-health-check", "all", "--request-timeout", "60"),
        ],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "ERROR" not in server.output
