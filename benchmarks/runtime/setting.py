"""What the harness tells an adapter about the measurement that it takes part in."""

import itertools
import json
import os
from typing import Any

_setting = json.loads(os.environ["BENCHMARK"])

URL: str = _setting["url"]
SQLITE_PATH = URL.removeprefix("sqlite:///")
MEASURE: str = _setting["measure"]
PAYLOAD: dict[str, Any] = _setting["payload"]
PIPE: str = _setting["pipe"]
STRIDE: int = _setting["stride"]
# No two neighbours are alike, so that no system gains by sending a repeated value once.
next_payload = itertools.cycle([PAYLOAD | {"user_id": PAYLOAD["user_id"] + 7 * n} for n in range(10_007)]).__next__
