"""Keyed records: values, expiry and prefixes."""

from msgspec.structs import astuple

from stoker.stores.clock import SECOND
from stoker.stores.rows import Listed, Step, Write

from .tools import HOUR, write


def test_a_record_is_written_replaced_and_deleted(store):
    assert store.read(["k"]) == {}
    for value in (b"first", b"", bytes(range(256)) * 1000):
        write(store, "k", value)
        assert store.read(["k", "absent", "k"]) == store.scan("k") == {"k": value}
        assert type(store.read(["k"])["k"]) is bytes
    for _ in range(2):
        write(store, "k", None)
        assert store.read(["k"]) == store.scan("") == {}


def test_a_record_exists_until_it_expires(store):
    write(store, "brief", b"1", store.clock.now() + HOUR)
    write(store, "lasting", b"2")
    store.clock.advanced += HOUR - 60 * SECOND
    assert store.read(["brief", "lasting"]) == store.scan("") == {"brief": b"1", "lasting": b"2"}
    store.clock.advanced += 60 * SECOND
    assert store.read(["brief", "lasting"]) == store.scan("") == {"lasting": b"2"}


def test_a_write_replaces_the_expiry(store):
    now = store.clock.now()
    changes = {
        "extended": (now + HOUR, now + 3 * HOUR),
        "made lasting": (now + HOUR, 0),
        "made brief": (0, now + HOUR),
        "already over": (0, 1),
    }
    for key, expiries in changes.items():
        for expires_at in expiries:
            write(store, key, b"", expires_at)
    store.clock.advanced += 2 * HOUR
    assert store.scan("").keys() == {"extended", "made lasting"}


def test_an_expired_record_can_be_created_again(store):
    write(store, "k", b"old", store.clock.now() + HOUR)
    store.clock.advanced += HOUR
    create = Step(expect={"k": None}, writes=[Write("k", b"new")])
    assert store.change([create]) == [True]
    assert store.change([create]) == [False]
    assert store.read(["k"]) == {"k": b"new"}


def test_a_prefix_is_plain_text(store):
    stems = ["a", "A", "b", "a%", "a_", "a*", "a?", "a[", "a[b]", "ab", "a\\", "a ", "a~", "a'", "%", "*"]
    # Among them, the characters whose successor is a surrogate, is longer, or does not exist.
    stems += ["é", "e", "e\u0301", "ÿ", "日", "日本", "🔥", "a\ud7ff", "a\ue000", "a\uffff", "a\U0010ffff"]
    stems += ["\U0010ffff"]
    keys = [stem + ending for stem in stems for ending in ("", "x", "\U0010ffffx")]
    store.change([Step(writes=[Write(key, key.encode()) for key in keys])])
    for prefix in ["", "nothing", *stems]:
        assert store.scan(prefix) == {key: key.encode() for key in keys if key.startswith(prefix)}, prefix


def test_thousands_of_records_at_once(connect):
    store = connect(timeout=120)  # for a busy machine
    records = {f"k:{number}": b"%d" % number for number in range(5000)}
    store.change([Step(writes=[Write(key, value) for key, value in records.items()])])
    assert store.read(list(records)) == store.scan("k:") == records
    assert store.change([Step(expect=records, writes=[Write(key, None) for key in records])]) == [True]
    assert store.scan("") == {}


def test_a_listing_pages_through_keys_and_sizes_and_includes_the_expired(store):
    soon = store.clock.now() + HOUR
    wanted = [Listed(f"k:{stem}", size, soon * (size % 2)) for size, stem in enumerate(["", "A", "a", "b", "é", "🔥"])]
    writes = [Write(key, b"\xff" * size, at) for key, size, at in map(astuple, wanted)]
    store.change([Step(writes=[*writes, Write("j", b""), Write("l", b"")])])
    store.clock.advanced += 2 * HOUR
    assert store.listing("k:") == store.listing("k:", after="a") == wanted
    assert store.listing("k:", limit=2) == wanted[:2]
    assert store.listing("k:", after="k:", limit=3) == wanted[1:4]
    assert store.listing("k:", after="k:b") == wanted[4:]
    assert store.listing("k:", after="z") == []
