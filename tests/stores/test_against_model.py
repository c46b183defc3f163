"""Random operations, with every answer compared to the model's.

Times lie on the half hour and the clock jumps by whole hours, so real time never decides an answer.
"""

import itertools
from typing import get_args

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from stoker.stores.clock import SECOND
from stoker.stores.rows import (
    ACTIVE,
    BLOCKED,
    DELAYED,
    FINISHED,
    MAIN_LANE,
    MESSAGE_LANE,
    WAITING,
    Filter,
    GroupField,
    Order,
    Release,
    SortField,
    Step,
    SumField,
    Want,
    Write,
)
from tests.support.places import new_namespace

from .model import Model, tallies_of
from .tools import (
    HOUR,
    MAIN_KINDS,
    STATUSES,
    claim_of,
    drop,
    find,
    ids,
    move,
    new_row,
    new_token,
    without_seq,
)


def some(values, most, least=0):
    return st.lists(st.sampled_from(values), min_size=least, max_size=most, unique=True)


QUEUES, LANES, NAMES = ["a", "b"], [MAIN_LANE, MESSAGE_LANE], ["x", "y"]
KEYS = ["k", "k:1", "pause", "worker:v"]
queues, lanes, keys = st.sampled_from(QUEUES), st.sampled_from(LANES), st.sampled_from(KEYS)
workers, tags = st.sampled_from(["v", "w"]), st.sampled_from(["s", "t"])
values = st.sampled_from([None, b"", b"\0\xff"])
hours, counts, picks = st.integers(-1, 2), st.sampled_from([1, 2, 5, 0]), st.integers(0, 40)

row_plans = st.tuples(
    queues,
    lanes,
    st.sampled_from(NAMES),
    st.sampled_from([0, 0, 1, -(2**31), 2**31 - 1]),
    st.sampled_from([WAITING, WAITING, DELAYED, BLOCKED]),
    hours,
    tags,
)
# A status of None drops the row. One move in four is made from an outdated reading.
move_plans = st.tuples(
    picks,
    st.sampled_from([False, False, False, True]),
    st.sampled_from([*STATUSES, None]),
    lanes,
    hours,
    tags,
)
wants = st.lists(
    st.builds(Want, queues, lanes, st.sampled_from(["", "pause"])),
    min_size=1,
    max_size=4,
    unique_by=lambda want: (want.queue, want.lane),
)
filters = st.builds(
    Filter,
    queues=st.none() | some(QUEUES, 2, least=1),
    statuses=st.none() | some(STATUSES, 4, least=1),
    names=st.none() | some(NAMES, 1, least=1),
    messages=st.none() | st.booleans(),
)
orders = st.builds(Order, st.sampled_from(get_args(SortField)), st.booleans())


class StoreAgainstModel(RuleBasedStateMachine):
    def __init__(self, store):
        super().__init__()
        self.store = store
        self.model = Model(store.clock.now)
        self.start = store.clock.now()
        self.numbers = itertools.count(1)
        self.current = []  # the rows as the store gave them last
        self.outdated = []

    def teardown(self):
        self.store.close()

    def time_in(self, hours):
        # No two are equal, because the contract leaves open which of two ties is trimmed.
        return self.start + self.store.clock.advanced + hours * HOUR + HOUR // 2 + next(self.numbers)

    def make_rows(self, plans):
        # Ids ascend within a call but not between calls, as with clients whose clocks differ.
        prefix = next(self.numbers) * 7 % 16
        return [
            new_row(
                id=f"{prefix:x}{next(self.numbers):025x}",
                queue=queue,
                lane=lane,
                name=name,
                priority=priority,
                status=status,
                run_at=0 if status == WAITING else self.time_in(hours),
                parked_on=tag if status == BLOCKED else "",
            )
            for queue, lane, name, priority, status, hours, tag in plans
        ]

    def make_moves(self, plans):
        moves = {}
        for pick, outdated, status, lane, hours, tag in plans:
            if not (readings := self.outdated if outdated else self.current):
                continue
            row = readings[pick % len(readings)]
            if status is None or (status == ACTIVE and row.status != ACTIVE):
                moves[row.id] = drop(row)
                continue
            moves[row.id] = move(
                self.store,
                row,
                status,
                lane=lane,
                progress=pick,
                notes=b"n" * pick,
                run_at=self.time_in(hours) if status in (DELAYED, BLOCKED) else 0,
                finished_at=self.time_in(hours) if status in FINISHED else 0,
                parked_on=tag if status == BLOCKED else "",
            )
        return list(moves.values())

    @initialize(plans=st.lists(row_plans, min_size=6, max_size=10))
    def fill(self, plans):
        self.add(plans)

    @rule(plans=st.lists(row_plans, min_size=1, max_size=4))
    def add(self, plans):
        rows = self.make_rows(plans)
        self.store.add(rows)
        self.model.add(rows)

    @rule(plans=st.lists(move_plans, min_size=1, max_size=5))
    def settle(self, plans):
        moves = self.make_moves(plans)
        assert sorted(self.store.exchange(moves).stale) == sorted(self.model.move(moves))

    @rule(plans=st.lists(move_plans, max_size=3), wants=wants, worker=workers, limit=st.integers(1, 4))
    def exchange(self, plans, wants, worker, limit):
        moves, claim = self.make_moves(plans), claim_of(*wants, worker=worker, limit=limit)
        before = self.store.clock.now()
        answer = self.store.exchange(moves, claim)
        started_at = {row.id: row.started_at for row in answer.claimed}
        assert all(before <= time <= self.store.clock.now() for time in started_at.values())
        assert sorted(answer.stale) == sorted(self.model.move(moves))
        assert without_seq(answer.claimed) == without_seq(self.model.claim(claim, started_at))
        if not answer.claimed:
            assert answer.next_due == 0 or answer.next_due > before
            for row in self.model.rows():
                if row.status == DELAYED and (row.queue, row.lane) in self.model.open_lanes(claim):
                    assert 0 < answer.next_due <= row.run_at

    @rule(
        expect=st.dictionaries(keys, values, max_size=1),
        writes=st.dictionaries(keys, st.tuples(values, st.none() | hours), max_size=2),
        moves=st.lists(move_plans, max_size=2),
        adds=st.lists(row_plans, max_size=2),
        releases=st.dictionaries(tags, counts),
    )
    def change(self, expect, writes, moves, adds, releases):
        step = Step(
            expect,
            [Write(key, value, 0 if life is None else self.time_in(life)) for key, (value, life) in writes.items()],
            self.make_moves(moves),
            self.make_rows(adds),
            [Release(tag, count, new_token()) for tag, count in releases.items()],
        )
        assert self.store.change([step]) == [self.model.step(step)]

    @rule(worker=workers)
    def heartbeat(self, worker):
        orphaned = self.store.heartbeat(worker, b"info", HOUR / 2 / SECOND)
        assert sorted(orphaned) == self.model.heartbeat(worker, b"info", self.time_in(0))
        assert self.store.held(worker) == self.model.held(worker)

    @rule(hours=hours, keep=st.integers(0, 2), limit=counts)
    def trim(self, hours, keep, limit):
        for queue, status in itertools.product(QUEUES, FINISHED):
            arguments = (queue, status, self.time_in(hours), keep, limit)
            assert self.store.trim(*arguments) == self.model.trim(*arguments)

    @rule()
    def let_an_hour_pass(self):
        self.store.clock.advanced += HOUR

    @rule(where=filters, order=orders, pick=st.none() | picks, first=st.integers(1, 5))
    def find(self, where, order, pick, first):
        expected = sorted(self.model.rows(), key=order.position, reverse=order.descending)
        after = None
        if pick is not None and self.current:
            row = self.current[pick % len(self.current)]
            after, expected = order.position(row), expected[ids(expected).index(row.id) + 1 :]
        found = find(self.store, where, order, after=after, first=first)
        assert without_seq(found) == without_seq(filter(where.matches, expected))

    @rule(where=filters, by=some(get_args(GroupField), 3), sums=some(get_args(SumField), 2))
    def tally(self, where, by, sums):
        found = sorted(self.store.tally(where, by, sums), key=lambda tally: tally.group)
        assert found == tallies_of(self.model.rows(), where, by, sums)

    @invariant()
    def contents_agree(self):
        expected = sorted(self.model.rows(), key=lambda row: row.seq)
        found = self.store.get(ids(expected + self.outdated))
        rows = sorted(found.values(), key=lambda row: (row.seq, row.id))
        assert without_seq(rows) == without_seq(expected)
        assert self.store.scan("") == self.model.records()
        self.outdated += [row for row in self.current if row != found.get(row.id)]
        self.current = rows


@pytest.mark.parametrize("place", MAIN_KINDS, indirect=True)
def test_a_store_answers_as_the_model_does(connect):
    run_state_machine_as_test(
        lambda: StoreAgainstModel(connect(namespace=new_namespace())),
        settings=settings(
            max_examples=15,
            stateful_step_count=45,
            derandomize=True,
            database=None,
            deadline=None,
            suppress_health_check=list(HealthCheck),
        ),
    )
