"""The store's time as a client reads it, on clocks that the test moves."""

import random
import time
from types import SimpleNamespace

import pytest

from stoker.stores import clock
from stoker.stores.clock import SECOND, Clock


class World:
    """A machine, and a store that is `skew` seconds ahead of it and up to `lag` seconds away."""

    def __init__(self):
        self.elapsed, self.skew, self.lag, self.hold_up = 100.0, 0.0, 0.0002, 0.0
        self.random = random.Random(0)
        self.clock = Clock(self.read_time)

    def wall(self):
        return 1_800_000_000 + self.elapsed

    def read_time(self):
        there, back = self.random.uniform(0, self.lag), self.random.uniform(0, self.lag)
        theirs = int((self.wall() + there + self.skew) * 1000) * 1000
        self.elapsed += there + back + self.hold_up
        self.hold_up = 0.0
        return theirs, there + back

    def error(self):
        return self.clock.now() / SECOND - (self.wall() + self.skew)


@pytest.fixture
def world(monkeypatch):
    world = World()
    fake = SimpleNamespace(time=world.wall, time_ns=lambda: int(world.wall() * 1e9), monotonic=lambda: world.elapsed)
    monkeypatch.setattr(clock, "time", fake)
    return world


@pytest.mark.parametrize("skew", [0.004, -0.004, 0.04, -600])
@pytest.mark.parametrize("hold_up", [0, 0.2])
def test_a_small_skew_is_corrected_though_the_first_reading_is_held_up(world, skew, hold_up):
    world.skew, world.hold_up = skew, hold_up
    assert abs(world.error()) < 0.002


def test_clocks_that_agree_stay_exactly_equal(world):
    for _ in range(200):
        world.elapsed += 31
        world.lag, world.hold_up = world.random.choice([0, 0.03]), world.random.choice([0, 0.2])
        assert world.clock.now() == clock.time.time_ns() // 1000


def test_time_never_goes_back_at_a_comparison(world):
    world.skew = 0.02
    world.clock.now()
    for _ in range(200):
        world.elapsed += 31
        world.skew -= 0.0015
        before = world.clock.estimate()
        assert world.clock.now() >= before
        world.elapsed += 0.01
        assert abs(world.error()) < 0.003


def test_a_store_whose_clock_was_set_far_back_is_followed(world):
    world.clock.now()
    world.elapsed, world.skew = world.elapsed + 31, -3600
    assert abs(world.error()) < 0.002


def test_a_real_store_on_this_machine_agrees_exactly(store):
    before = time.time_ns() // 1000
    assert before <= store.clock.now() <= time.time_ns() // 1000
