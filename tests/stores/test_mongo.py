"""What is particular to MongoDB: its limits, and clients that die or stall in the middle of a change."""

import subprocess
import sys
import traceback
from functools import partial

import pytest

from stoker.errors import ConfigError, StoreUnavailable, TooLarge
from stoker.stores.rows import ACTIVE, BLOCKED, COMPLETED, DELAYED, WAITING, Filter, Release, Step, Want, Write
from tests.support.places import Place, start_or_skip, wait_for

from .tools import (
    HOUR,
    add,
    add_many,
    apply,
    claim,
    claim_of,
    counts,
    drop,
    find,
    ids,
    move,
    new_row,
    new_token,
    reread,
    store_at,
    together,
    without_seq,
    write,
)

pymongo = pytest.importorskip("pymongo")

from stoker.stores.mongo import intents  # noqa: E402
from stoker.stores.mongo.layout import MAX_VALUE  # noqa: E402
from stoker.stores.mongo.link import Link  # noqa: E402

on_both = pytest.mark.parametrize("place", ["mongo", "mongo_standalone"], indirect=True)
on_replica_set = pytest.mark.parametrize("place", ["mongo"], indirect=True)
on_standalone = pytest.mark.parametrize("place", ["mongo_standalone"], indirect=True)


@pytest.fixture
def database(place):
    with pymongo.MongoClient(place.url) as client:
        yield client.get_default_database()


class Died(BaseException):
    pass


def before_command(patch, store, number, action):
    """Do something before this client's nth command, or when it offers a verdict if `number` is None."""
    sent = 0
    command, decide = Link.command, intents._decide

    def counted(link, *arguments, send):
        nonlocal sent
        if link.shared is store._shared:
            sent += 1
            if sent == number or (number is None and send is decide):
                patch.undo()
                action()
        return send(link, *arguments)

    patch.setattr(Link, "command", lambda *arguments: counted(*arguments, send=command))
    patch.setattr(intents, "_decide", partial(counted, send=decide))


def die():
    raise Died


def step_of_every_part(store, tag):
    moved, dropped = add_many(store, 2, queue=tag)
    add(store, queue=tag, status=BLOCKED, parked_on=tag)
    store.change([Step(writes=[Write(f"{tag}:{key}", b"old") for key in ("set", "deleted", "checked")])])
    return Step(
        {f"{tag}:set": b"old", f"{tag}:checked": b"old", f"{tag}:absent": None, f"{tag}:made": None},
        [Write(f"{tag}:set", b"new"), Write(f"{tag}:deleted", None), Write(f"{tag}:made", b"new")],
        [move(store, moved, COMPLETED), drop(dropped)],
        [new_row(queue=tag, name="added") for _ in range(2)],
        [Release(tag, 1, new_token())],
    )


def state_of(store, tag):
    records = {key.partition(":")[2]: value for key, value in store.scan(f"{tag}:").items()}
    return records, counts(store, Filter(queues=[tag]))


BEFORE = ({"set": b"old", "deleted": b"old", "checked": b"old"}, {WAITING: 2, BLOCKED: 1})
AFTER = ({"set": b"new", "made": b"new", "checked": b"old"}, {WAITING: 3, COMPLETED: 1})


@on_standalone
def test_a_change_whose_client_dies_at_any_command_is_applied_whole_or_not_at_all(
    store, connect, place, database, monkeypatch
):
    doomed, outcomes = connect(), []
    for number in range(1, 50):
        tag = f"t{number}"
        step = step_of_every_part(store, tag)
        doomed.open()
        before_command(monkeypatch, doomed, number, die)
        try:
            doomed.change([step])
            break
        except Died:
            seen_at_once = state_of(store, tag)
        store.clock.advanced += HOUR // 2
        store.heartbeat("w", b"", 60)
        store.clock.advanced = 0
        assert state_of(store, tag) == seen_at_once
        outcomes.append([BEFORE, AFTER].index(seen_at_once))
        for name in ("jobs", "records"):
            assert database[f"{place.namespace}_{name}"].count_documents({"mark": {"$exists": True}}) == 0
    assert outcomes == sorted(outcomes)
    assert set(outcomes) == {0, 1}
    assert state_of(store, tag) == AFTER


@on_standalone
@pytest.mark.parametrize("has_worker", [True, False])
def test_the_rows_of_an_add_that_was_final_come_out_with_or_without_a_worker(store, connect, monkeypatch, has_worker):
    doomed, rows = connect(), [new_row() for _ in range(3)]
    doomed.open()
    before_command(monkeypatch, doomed, 3, die)  # the insert, the verdict, and then this
    with pytest.raises(Died):
        doomed.add(rows)
    assert counts(store) == {}
    if has_worker:
        store.heartbeat("w", b"", 60)
        assert counts(store) == {WAITING: 3}
    assert ids(claim(store)) == ids(rows)


@on_standalone
def test_a_client_that_wakes_from_a_stall_does_not_undo_what_others_did_meanwhile(store, connect, monkeypatch):
    sleeper, step = connect(), step_of_every_part(store, "t")

    def meanwhile():
        assert state_of(store, "t") == BEFORE
        assert claim(store, "t") == []  # they are marked
        store.clock.advanced += HOUR // 2
        write(store, "t:checked", b"other")

    sleeper.open()
    before_command(monkeypatch, sleeper, None, meanwhile)
    assert sleeper.change([step]) == [False]
    assert state_of(store, "t") == (BEFORE[0] | {"checked": b"other"}, BEFORE[1])
    assert len(claim(store, "t")) == 2


@on_replica_set
def test_the_transaction_of_a_client_that_froze_is_ended_for_it(store, connect, monkeypatch):
    sleeper, step = connect(timeout=60), step_of_every_part(store, "t")
    sleeper.open()
    # By then it has written the records, and the server alone would let it keep them for a minute.
    before_command(monkeypatch, sleeper, 3, lambda: write(store, "t:checked", b"other"))
    assert sleeper.change([step]) == [False]
    assert state_of(store, "t") == (BEFORE[0] | {"checked": b"other"}, BEFORE[1])


@on_replica_set
@pytest.mark.parametrize("can_end_it", [True, False])
def test_a_client_that_froze_in_a_claim_holds_up_no_other(store, connect, place, database, can_end_it):
    rows = add_many(store, 30)
    client = store._shared.client if can_end_it else database.client  # only Stoker's own transactions are ended
    jobs = client[database.name][f"{place.namespace}_jobs"]
    with client.start_session() as session:
        session.start_transaction()
        jobs.update_many({"_id": {"$in": ids(rows[:5])}}, {"$set": {"token": 1}}, session=session)
        if can_end_it:
            assert ids(connect(timeout=30).exchange([], claim_of()).claimed) == ids(rows)
        else:
            [row] = claim(store, limit=1)
            assert row.id in ids(rows[5:])


@on_replica_set
def test_a_claim_that_fails_after_its_first_lane_is_not_repeated(store, monkeypatch):
    first, _ = add(store, queue="a"), add(store, queue="b")
    command = Link.command

    def break_at_b(link, sent):
        if sent.get("update") and sent["updates"][0]["q"]["shelf"].startswith("0\tb"):
            monkeypatch.undo()
            raise pymongo.errors.AutoReconnect("cut")
        return command(link, sent)

    monkeypatch.setattr(Link, "command", break_at_b)
    with pytest.raises(StoreUnavailable):
        claim(store, "a", "b")
    assert list(store.held("w")) == [first.id]


@pytest.mark.parametrize("replica_set", [True, False], ids=["replica set", "standalone"])
def test_what_was_acknowledged_outlives_a_kill_of_the_server(replica_set):
    from tests.support.servers.mongo import Mongo

    with start_or_skip(lambda: Mongo(replica_set)) as server:
        store = store_at(Place("mongo", server.url), timeout=60)
        rows = [new_row() for _ in range(4)]
        store.add(rows[:2])
        store.change([Step(writes=[Write("k", b"v")], adds=[rows[2]])])
        store.add(rows[3:])
        server.restart(kill=True)
        assert ids(claim(store)) == ids(rows)
        assert store.read(["k"]) == {"k": b"v"}
        store.close()


@on_both
def test_dollars_and_dots_stay_data(store):
    texts = ["$shelf", "$$ROOT", "$$REMOVE", "a.b", ".", "$", '{"$ne": null}', "$where", "^.*"]
    for text in texts:
        later = store.clock.now() + HOUR
        row = new_row(queue=text, lane=text, name=text, status=BLOCKED, parked_on=text, run_at=later)
        step = Step({text: None}, [Write(text, text.encode())], adds=[row])
        assert store.change([step]) == [True]
        assert without_seq(reread(store, [row])) == [row]
        store.change([Step(releases=[Release(text, 1, new_token())])])
        store.clock.advanced += HOUR
        [claimed] = claim(store, Want(text, text), worker=text)
        assert (claimed.id, claimed.queue, claimed.lane, claimed.worker) == (row.id, text, text, text)
        assert find(store, Filter([text], [ACTIVE], [text], lane=text)) == [claimed]
    assert store.scan("") == {text: text.encode() for text in texts}
    assert {tally.group for tally in store.tally(Filter(), ["queue", "name"])} == {(text, text) for text in texts}


@on_both
def test_the_largest_values_fit_one_document_and_many_fit_one_call(store):
    rows = add_many(store, 4, payload=bytes(MAX_VALUE))
    claimed = store.exchange([], claim_of(max_bytes=2**40)).claimed
    assert ids(claimed) == ids(rows)
    rows = apply(store, *[move(store, row, WAITING, result=b"a" * MAX_VALUE) for row in claimed])
    last = move(store, rows[0], COMPLETED, result=b"b" * MAX_VALUE)
    assert store.change([Step(moves=[last])]) == [True]
    assert reread(store, rows[:1]) == [last.new]


@on_both
def test_a_value_past_the_limit_is_refused_and_nothing_of_its_call_is_stored(store):
    large, row = bytes(MAX_VALUE + 1), add(store)
    calls = [
        partial(store.add, [new_row(payload=large)]),
        partial(store.add, [new_row(), new_row(payload=large)]),
        partial(store.change, [Step(writes=[Write("k", b""), Write("l", large)])]),
        partial(store.change, [Step(writes=[Write("k", b"")], moves=[move(store, row, COMPLETED, result=large)])]),
    ]
    for call in calls:
        with pytest.raises(TooLarge, match="on MongoDB the limit is 5,242,880"):
            call()
    assert (find(store), store.scan("")) == ([row], {})
    write(store, "k", b"not held")


@on_both
def test_a_large_exchange_reports_its_stale_moves_and_claims(store):
    rows = add_many(store, 150)
    held = claim(store, limit=100)
    apply(store, drop(held[7]))
    exchanged = store.exchange([move(store, row, COMPLETED) for row in held], claim_of())
    assert (exchanged.stale, ids(exchanged.claimed)) == ([held[7].id], ids(rows[100:]))
    assert counts(store) == {COMPLETED: 99, ACTIVE: 50}


@on_replica_set
def test_a_newer_format_is_refused(store, connect, place, database):
    store.open()
    database[f"{place.namespace}_records"].update_one({"_id": 0}, {"$inc": {"stoker_format": 1}})
    with pytest.raises(ConfigError, match="Upgrade Stoker"):
        connect().open()


@on_replica_set
def test_the_role_read_write_is_enough_and_a_lesser_one_is_named(connect, place, database):
    def as_role(role):
        user = f"{place.namespace}_{role}"
        roles = [{"role": role, "db": database.name}]
        database.client.admin.command("createUser", user, pwd="ash-s3cret", roles=roles)
        return connect(url=f"mongodb://{user}:ash-s3cret@{place.url.partition('@')[2]}")

    with pytest.raises(ConfigError, match="readWrite"):
        as_role("read").open()
    store = as_role("readWrite")
    step = step_of_every_part(store, "t")
    assert store.change([step]) == [True]
    assert store.heartbeat("w", b"", 60) == []
    watch = store.watch(["q"])
    wait_for(lambda: add(store) and watch.wait(0.1))
    watch.close()


@on_replica_set
@pytest.mark.parametrize(
    "address", ["u:s3cret@x@127.0.0.1/jobs", "u:s3cret/x@127.0.0.1/jobs", "u:s3cret@127.0.0.1:port/jobs", "u:s3cret@/"]
)
def test_a_url_that_cannot_be_read_is_refused_without_showing_its_password(connect, address):
    with pytest.raises(ConfigError, match="MongoDB URL") as caught:
        connect(url=f"mongodb://{address}")
    assert "s3cret" not in "".join(traceback.format_exception(caught.value))


@on_replica_set
@pytest.mark.parametrize("ending", ["pass", "app.close()"])
def test_a_program_ends_quietly_whether_or_not_it_closes_the_store(place, ending):
    program = (
        f"import stoker; app = stoker.App({place.url!r}, namespace={place.namespace!r}); app.enqueue('t'); {ending}"
    )
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60)
    assert (ended.returncode, ended.stderr) == (0, "")


@on_standalone
def test_of_two_clients_that_drop_a_row_at_once_only_one_succeeds(store, connect):
    rival = connect()
    for _ in range(30):
        rows = add_many(store, 4)
        drops = [drop(row) for row in claim(store)]
        first, second = together(partial(store.exchange, drops), partial(rival.exchange, drops[1:]))
        assert sorted(first.stale + second.stale) == ids(rows[1:])
    assert find(store) == []


@on_both
@pytest.mark.parametrize("status", [WAITING, DELAYED])
def test_a_document_that_lacks_a_field_is_a_damaged_row_among_sound_ones(store, place, database, status):
    fields = ["name", "queue", "priority", "run_at", "token", "seq"]
    *damaged, unranked, sound = rows = add_many(store, len(fields) + 2, status=status, run_at=1)
    for row, field in zip([*damaged, unranked], [*fields, "rank"], strict=True):
        database[f"{place.namespace}_jobs"].update_one({"_id": row.id}, {"$unset": {field: 1}})
    assert [row.name for row in reread(store, rows)] == [""] * len(damaged) + [sound.name] * 2
    claimed = claim(store)
    assert ids(find(store)) == ids(rows)
    assert sum(tally.count for tally in store.tally(Filter(), ["queue", "name"])) == len(rows)
    assert {row.id for row in claimed if not row.name} == set(ids(damaged))
    assert {(row.queue, row.payload) for row in claimed} == {(sound.queue, sound.payload)}
    apply(store, *[move(store, row, COMPLETED) for row in claimed])
    assert counts(store, Filter(queues=[sound.queue])) == {COMPLETED: len(rows)}
