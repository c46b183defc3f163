"""Publishing along with a change to the records, such as a schedule's tick.

The rows are written as a record in the same step, then published, and then that record is deleted. A worker that
finds an old one publishes it, so a crash in between may repeat a job, and never loses one.
"""

import secrets
from collections.abc import Mapping, Sequence
from contextlib import suppress

import msgspec
from msgspec import Struct

from stoker.errors import StokerError
from stoker.stores.clock import SECOND, Clock
from stoker.stores.contract import Store
from stoker.stores.pubsub.carrier import Carrier
from stoker.stores.rows import Row, Step, Write

OUTBOX = "outbox:"
_GRACE = 2 * SECOND


class _Parcel(Struct):
    reserved_until: int  # for whoever is publishing it
    new: list[Row]
    again: list[Row]


class Outbox:
    def __init__(self, state: Store, carrier: Carrier, clock: Clock) -> None:
        self._state, self._carrier, self._clock = state, carrier, clock

    def change(self, steps: Sequence[Step], republished: Sequence[list[Row]]) -> list[bool]:
        """Apply the steps' conditions and writes. Each that applies has its adds and its other rows published."""
        wrapped: list[Step] = []
        parcels: dict[int, tuple[str, _Parcel]] = {}
        for place, (step, again) in enumerate(zip(steps, republished, strict=True)):
            writes = step.writes
            if step.adds or again:
                key, parcel = parcels[place] = OUTBOX + secrets.token_hex(16), _Parcel(0, list(step.adds), again)
                writes = [*writes, self._reserving(key, parcel)]
            wrapped.append(Step(step.expect, writes))
        applied = self._state.change(wrapped)
        with suppress(StokerError):  # they are stored, and a later sweep publishes them
            self._publish(dict(parcel for place, parcel in parcels.items() if applied[place]))
        return applied

    def sweep(self) -> None:
        now = self._clock.estimate()
        stored = self._state.scan(OUTBOX)
        parcels = {key: msgspec.msgpack.decode(raw, type=_Parcel) for key, raw in stored.items()}
        if late := [key for key, parcel in parcels.items() if parcel.reserved_until <= now]:
            won = self._state.change([Step({key: stored[key]}, [self._reserving(key, parcels[key])]) for key in late])
            self._publish({key: parcels[key] for key, is_won in zip(late, won, strict=True) if is_won})

    def _reserving(self, key: str, parcel: _Parcel) -> Write:
        parcel.reserved_until = self._clock.estimate() + round(self._carrier.link.timeout * SECOND) + _GRACE
        return Write(key, msgspec.msgpack.encode(parcel))

    def _publish(self, parcels: Mapping[str, _Parcel]) -> None:
        if parcels:
            self._carrier.publish([*parcel.new for parcel in parcels.values()], are_new=True)
            self._carrier.publish([*parcel.again for parcel in parcels.values()])
            self._state.change([Step(writes=[Write(key, None) for key in parcels])])
