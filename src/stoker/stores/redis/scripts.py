"""The Lua scripts, each put together from its flags, the shared files that it needs, and its own."""

import hashlib
from importlib.resources import files


class Script:
    def __init__(self, flags: str, *parts: str) -> None:
        folder = files(__package__) / "lua"
        texts = [(folder / f"{part}.lua").read_bytes() for part in ("common", *parts)]
        self.text = b"\n".join([f"#!lua flags={flags}".encode(), *texts])
        self.sha = hashlib.sha1(self.text, usedforsecurity=False).hexdigest()


# A full server refuses an add before it starts. The others must still run, or it could never drain.
ADD = Script("", "arrivals", "runs", "rows", "receipts", "add", "records", "change")
ADD_ONE = Script("", "arrivals", "receipts", "add_one")
CHANGE = Script("allow-oom", "arrivals", "runs", "rows", "receipts", "records", "change")
EXCHANGE = Script("allow-oom", "records", "arrivals", "runs", "rows", "promotion", "exchange")
HEARTBEAT = Script("allow-oom", "records", "heartbeat")
HELLO = Script("allow-oom", "hello")
TRIM = Script("allow-oom", "trim")
REQUEUE = Script("allow-oom", "requeue")
PROMOTE = Script("allow-oom", "promotion", "promote")
COUNT = Script("allow-oom", "count")
PAGES = Script("no-writes", "runs", "pages")
GET = Script("no-writes", "get")
HELD = Script("no-writes", "held")
SCAN = Script("no-writes", "records", "scan")
LISTING = Script("no-writes", "records", "listing")
