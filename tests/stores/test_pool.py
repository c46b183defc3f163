"""What a call says when all its tries have failed."""

import time
from io import BytesIO

import pytest

from stoker import StoreUnavailable
from stoker.stores.pool import Pool, Transient


def give_up(timeout, refuses):
    """The store refuses as long as `refuses` says so, and is silent from then on."""

    def work(connection, seat):
        if refuses(seat):
            raise Transient("it is read-only", applied=False)
        time.sleep(seat.time_left())
        raise Transient("it is silent", applied=False)

    Pool("the store", 1, timeout, lambda seat: BytesIO(), lambda error: error).call(work)


def test_a_last_try_that_had_no_time_does_not_hide_the_cause():
    with pytest.raises(StoreUnavailable, match="read-only"):
        give_up(2, lambda seat: seat.time_left() > 0.5)


def test_a_long_silence_is_the_cause_whatever_came_before():
    answers = iter([True, False])
    with pytest.raises(StoreUnavailable, match="silent"):
        give_up(2, lambda seat: next(answers))
