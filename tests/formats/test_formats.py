import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from .dumps import DUMPERS, published_rows
from .sample import check

SAMPLES = sorted(Path(__file__).parent.glob("*/*.json"))


def test_every_store_has_a_sample():
    assert {sample.stem for sample in SAMPLES} == {*DUMPERS, "pubsub"}


@pytest.mark.parametrize(
    ("place", "sample"),
    [pytest.param(path.stem, path, id=f"{path.parent.name}-{path.stem}") for path in SAMPLES if path.stem in DUMPERS],
    indirect=["place"],
)
def test_what_a_release_stored_opens_whole(place, sample):
    stored = json.loads(sample.read_text())
    DUMPERS[place.kind].load(place.url, stored["dump"])
    check(place.url, stored["facts"])


@pytest.mark.parametrize(
    "sample", [path for path in SAMPLES if path.stem == "pubsub"], ids=lambda path: path.parent.name
)
def test_what_a_release_published_can_be_read(sample):
    pytest.importorskip("google.cloud.pubsub_v1")
    from stoker.stores.pubsub.wire import unpacked

    stored = json.loads(sample.read_text())
    messages = [SimpleNamespace(attributes={"stoker": header}, data=data.encode()) for header, data in stored]
    assert [unpacked(message, "q") for message in messages] == published_rows()
