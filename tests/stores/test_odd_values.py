"""Text is compared exactly and means nothing to a store; bytes are opaque."""

from stoker.stores.rows import BLOCKED, COMPLETED, WAITING, Filter, Release, Step, Want, Write

from .tools import ALL, add, apply, claim, find, ids, move, new_row, new_token, reread, without_seq

TEXTS = [
    *["it's", 'say "hi"', "back\\slash", "'; DROP TABLE jobs; --", "%s %(x)s $1 ?", "a%", "a_", "a*", "a[b]"],
    *[
        "x{y}",
        "{}",
        "{a,b}",
        "a,b",
        "a:b",
        "a|b",
        "a",
        "a ",
        " a",
        "NULL",
        "null",
        "nil",
        "1",
        "01",
        "1.0",
        "1e3",
    ],
    *["resume", "Resume", "résumé", "re\u0301sume\u0301", "日本語", "🔥", "🚂", "long" * 50],
]
BYTES = [b"", b"\0", b"a\0b", b"\xff\xfe\x80", b"\\x00", b"\r\n\x1e\x1f", b"NULL", b"12", bytes(range(256))]


def test_odd_queues_lanes_names_and_workers(store):
    rows = [new_row(queue=text, lane=text, name=text) for text in TEXTS]
    store.add(rows)
    assert without_seq(find(store)) == rows
    tallies = store.tally(ALL, ["queue", "lane", "name"])
    assert {tally.group: tally.count for tally in tallies} == {(text,) * 3: 1 for text in TEXTS}
    claimed = []
    for text, row in zip(TEXTS, rows, strict=True):
        assert ids(find(store, Filter(queues=[text]))) == ids(find(store, Filter(names=[text]))) == [row.id]
        claimed += claim(store, Want(text, text), worker=text)
        assert store.held(text).keys() == {row.id}
    assert [(row.id, row.worker) for row in claimed] == list(zip(ids(rows), TEXTS, strict=True))
    assert sorted(store.heartbeat("resume", b"", 60)) == sorted(set(TEXTS) - {"resume"})
    finished = apply(store, *[move(store, row, COMPLETED, finished_at=1) for row in claimed])
    assert reread(store, rows) == finished
    assert [store.trim(text, COMPLETED, 2, 0, 100) for text in TEXTS] == [1] * len(TEXTS)


def test_odd_tags_and_keys(store):
    rows = [new_row(status=BLOCKED, parked_on=text) for text in TEXTS]
    store.add(rows)
    assert without_seq(find(store)) == rows
    for text, row in zip(TEXTS, rows, strict=True):
        step = Step({text: None}, [Write(text, text.encode())], releases=[Release(text, 100, new_token())])
        assert store.change([step]) == [True], text
        assert claim(store, Want("q", unless=text)) == []
        assert ids(claim(store)) == [row.id]
    assert store.read(TEXTS) == store.scan("") == {text: text.encode() for text in TEXTS}


def test_a_queue_and_a_lane_never_run_together(store):
    for joint in ("", ":", "/", "|", " ", "."):
        wants = [Want(f"a{joint}b", "c"), Want("a", f"b{joint}c"), Want(f"a{joint}b{joint}c")]
        rows = [add(store, queue=want.queue, lane=want.lane) for want in wants]
        assert [ids(claim(store, want)) for want in wants] == [[row.id] for row in rows]


def test_any_bytes_survive_a_rows_whole_life(store):
    def opaque(rows):
        fields = [(row.payload, row.options, row.result, row.notes) for row in rows]
        assert {type(value) for values in fields for value in values} == {bytes}
        return fields

    values = [*BYTES, bytes(range(256)) * 4096]
    rows = [new_row(payload=value, options=value) for value in values]
    store.add(rows)
    assert opaque(find(store)) == [(value, value, b"", b"") for value in values]
    for status in (WAITING, COMPLETED):
        claimed = claim(store)
        assert opaque(claimed) == opaque(rows)
        rows = apply(store, *[move(store, row, status, result=row.payload, notes=row.payload) for row in claimed])
        assert opaque(reread(store, rows)) == [(value,) * 4 for value in values]


def test_any_bytes_can_be_written_and_expected(store):
    records = {f"k{number}": value for number, value in enumerate(BYTES)}
    store.change([Step(writes=[Write(key, value) for key, value in records.items()])])
    assert store.read(list(records)) == records
    assert store.change([Step(expect=records)]) == [True]
