"""What the harness tells an adapter about the measurement that it takes part in."""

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
