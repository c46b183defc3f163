import json
import tempfile
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from stoker.stores.pubsub.wire import packed
from tests.support import servers
from tests.support.servers import mongo, mysql

from .dumps import DUMPERS, published_rows
from .sample import VERSION, fill


@contextmanager
def sqlite():
    with tempfile.TemporaryDirectory() as scratch:
        yield SimpleNamespace(url=f"sqlite:///{scratch}/sample.db")


SERVERS = {
    "sqlite": sqlite,
    "redis": servers.Redis,
    "postgres": servers.Postgres,
    "mysql": mysql.Mysql,
    "mongo": mongo.Mongo,
}

folder = Path(__file__).parent / VERSION
folder.mkdir(exist_ok=True)
for kind, dumper in DUMPERS.items():
    with SERVERS[kind]() as server:
        sample = {"facts": fill(server.url), "dump": dumper.dump(server.url)}
    (folder / f"{kind}.json").write_text(json.dumps(sample, indent=1) + "\n")

messages = [[attribute, data.decode()] for attribute, data in map(packed, published_rows())]
(folder / "pubsub.json").write_text(json.dumps(messages, indent=1) + "\n")
