"""A worker's part: it knows when each schedule is next due, and reads nothing but the notices until then."""

import heapq
from collections.abc import Sequence
from functools import partial

from msgspec import Struct

from stoker.engine import ticks
from stoker.engine.draft import decode_record, transact
from stoker.engine.ticks import PAUSE, SCHEDULES, Pause, State, read_pause, read_state
from stoker.errors import ConfigError, StokerError, StoreUnavailable
from stoker.masking import scrubbed
from stoker.schedules import declared
from stoker.schedules.moulds import around_enqueue, mould_for
from stoker.schedules.notices import NOTICES, Notices
from stoker.schedules.timing import MAX_CATCH_UP, ticks_to_run, timing_of
from stoker.stores.clock import SECOND
from stoker.stores.rows import Row, Step, Write
lazy from stoker.app import App

NEVER = 2**62
_BATCH = 500
_BATCH_BYTES = 8 << 20
_RETRY_BROKEN_AFTER = 30 * SECOND
# A worker that lacks the task gives those that have it, and so know its options, this long to fire first.
_DEFERENCE = SECOND


class _Advance(Struct):
    """What firing makes of one schedule."""

    name: str
    state: State
    expect: dict[str, bytes | None]
    rows: list[Row] = []
    pages: dict[str, Write] = {}
    mould: Row | None = None  # a new one in `state`, for ticks that must wait

    def step(self) -> Step:
        return Step(
            self.expect, [*self.pages.values(), Write(SCHEDULES + self.name, self.state.encode())], (), self.rows
        )


class Firing:
    """Its calls block, and only one thread at a time makes them."""

    def __init__(self, app: App, worker: str) -> None:
        self._app, self._store, self._worker = app, app.store, worker
        self._since, self._until, self._is_endless = 0, NEVER, True
        self._notices = Notices()
        self._revision = -1
        self._due: dict[str, int] = {}
        self._heap: list[tuple[int, str]] = []  # an entry that `_due` does not repeat is stale
        self._started: set[str] = set()
        self._to_enlist: set[str] = set()
        self._rivals: dict[str, list[str]] = {}  # the workers whose version of a schedule outranks ours
        self._complaints: dict[str, str] = {}
        self._stamp = 0

    def begin(self, *, lasting: int | None = None, started: set[str] | None = None) -> None:
        """Call it once the worker shows as alive. With `lasting`, no tick later than that from now is fired.

        `started` holds the declared schedules that have had their `run_on_start`, and is kept up to date.
        """
        self._since = self._store.clock.now()
        self._started = self._started if started is None else started
        self._is_endless = lasting is None
        self.catch_up()
        if lasting is not None:
            self._until = self._store.clock.now() + lasting

    @property
    def is_in_use(self) -> bool:
        return self._notices.count > 0

    @property
    def next_due(self) -> int:
        heap = self._heap
        while heap and self._due.get(heap[0][1]) != heap[0][0]:
            heapq.heappop(heap)
        return heap[0][0] if heap and heap[0][0] <= self._until else NEVER

    # Keeping up with changes.

    def catch_up(self) -> None:
        notices = decode_record(Notices, self._store.read([NOTICES]).get(NOTICES))
        changed = notices.since(self._notices)
        if changed is None:
            found = {key.removeprefix(SCHEDULES): raw for key, raw in self._store.scan(SCHEDULES).items()}
            for name in {*found, *self._due, *self._app.schedules.declared}:
                self._note_record(name, found.get(name))
        elif changed:
            found = self._store.read([SCHEDULES + name for name in set(changed)])
            for name in changed:
                self._note_record(name, found.get(SCHEDULES + name))
        self._notices = notices
        self._enlist()

    def _enlist(self) -> None:
        app, declarations = self._app, self._app.schedules.declared
        if self._revision != (revision := app.revision):
            self._to_enlist.update(list(declarations))
            self._revision = revision
        alive = declared.alive(self._store, [*workers for workers in self._rivals.values()])
        self._to_enlist.update([name for name, workers in self._rivals.items() if alive.isdisjoint(workers)])
        names = sorted(self._to_enlist)
        for start in range(0, len(names), _BATCH):
            batch = {name: declarations[name] for name in names[start : start + _BATCH]}
            starting = batch.keys() - self._started
            enlist = partial(declared.enlist, worker=self._worker, declarations=batch, starting=starting)
            for name, state in transact(self._store, enlist).items():
                self._to_enlist.discard(name)
                self._started.add(name)
                self._note(name, state)

    def _note_record(self, name: str, raw: bytes | None) -> None:
        state = read_state(raw)
        if raw and state is None:
            self._complain(name, "its record is damaged. Delete it, and create it again.")
        self._note(name, state)

    def _note(self, name: str, state: State | None) -> None:
        if declaration := self._app.schedules.declared.get(name):
            self._rivals.pop(name, None)
            if state is None or self._worker not in state.declarers.get(declaration.version, ()):
                self._to_enlist.add(name)
            elif state.version != declaration.version:
                self._rivals[name] = state.declarers.get(state.version, [])
        if state is None or not self._is_ours(name, state):
            self._due.pop(name, None)
        elif state.can_pay or (state.owed and state.mould is None):
            self._expect(name, 0)
        else:
            defers = self._is_endless and state.spec.task not in self._app.tasks
            self._expect(name, state.next_tick + (_DEFERENCE if defers else 0))

    def _is_ours(self, name: str, state: State) -> bool:
        declaration = self._app.schedules.declared.get(name)
        return state.is_on and state.version == (declaration.version if declaration else "")

    def _expect(self, name: str, due: int) -> None:
        if self._due.get(name) != due:
            self._due[name] = due
            heapq.heappush(self._heap, (due, name))
            if len(self._heap) > 2 * len(self._due) + 100:
                self._heap = sorted([(due, name) for name, due in self._due.items()])

    def _complain(self, name: str, reason: str) -> None:
        if self._complaints.get(name) != reason:
            self._complaints[name] = reason
            self._app.logger.error(f"Schedule {name!r} cannot be fired: {reason}")

    # Firing.

    def fire(self) -> int:
        """Fire what is due, and say how many jobs that made. One that changed under us is left due."""
        names, now = [], self._store.clock.estimate()
        while self.next_due <= now:
            names.append(name := heapq.heappop(self._heap)[1])
            del self._due[name]
        made = 0
        for start in range(0, len(names), _BATCH):
            try:
                made += self._fire(names[start : start + _BATCH])
            except StokerError:
                for name in names[start:]:
                    self._expect(name, 0)
                raise
        return made

    def fire_all(self) -> int:
        """For a worker that began with `lasting`."""
        made = 0
        while self.next_due <= self._store.clock.estimate():
            made += self.fire()
        return made

    def _fire(self, names: Sequence[str]) -> int:
        records = self._store.read([PAUSE, *[SCHEDULES + name for name in names]])
        pause, now = read_pause(records.get(PAUSE)), self._store.clock.now()
        if pause.is_on:  # they are forgotten until the notice that ends it
            return 0
        # Ids ascend through a batch. After the clock was set back, we follow it.
        self._stamp = self._stamp if 0 < self._stamp - now < SECOND else now
        batch: list[_Advance] = []
        made = count = size = 0
        for name in names:
            if (state := read_state(raw := records.get(SCHEDULES + name))) is None or not self._is_ours(name, state):
                self._note_record(name, raw)
                continue
            advance = _Advance(name, state, {SCHEDULES + name: raw, PAUSE: records.get(PAUSE)})
            try:
                self._advance(advance, pause, now)
            except StoreUnavailable:
                raise
            except Exception as error:
                self._put_off(name, error)
                continue
            if not advance.rows and state.encode() == raw:
                self._note(name, state)
                continue
            batch.append(advance)
            count, size = (
                count + len(advance.rows),
                size + len(raw or b"") + len(advance.rows) * len(state.spec.arguments),
            )
            if count >= 2 * _BATCH or size >= _BATCH_BYTES:
                made += self._store_all(batch)
                batch, count, size = [], 0, 0
        return made + self._store_all(batch)

    def _advance(self, advance: _Advance, pause: Pause, now: int) -> None:
        name, state, spec, was_owed = advance.name, advance.state, advance.state.spec, advance.state.owed[-1:]
        timing = timing_of(spec, state.next_tick)
        if state.next_tick <= pause.ended_at:
            state.next_tick = timing.tick_after(pause.ended_at)
        if state.next_tick <= (until := min(now, self._until)):
            come = ticks_to_run(timing, spec.missed, state.next_tick, until, self._since)
            state.next_tick = timing.tick_after(until)
            self._owe(name, state, come)
        if state.owed and (state.can_pay or state.mould is None or state.owed[-1:] != was_owed):
            mould = state.mould = mould_for(self._app, name, spec, now)
            while state.can_pay and len(advance.rows) * len(spec.arguments) < _BATCH_BYTES:
                row, writes = ticks.pay(name, state, mould, now, self._stamp)
                self._stamp += 1
                advance.rows.append(row)
                advance.pages.update({write.key: write for write in writes})
            advance.mould = state.mould

    def _owe(self, name: str, state: State, come: list[int]) -> None:
        spec = state.spec
        if spec.missed == "all" or spec.overlap:
            was_full = len(state.owed) >= MAX_CATCH_UP
            state.owed += come
            if len(state.owed) > MAX_CATCH_UP:
                del state.owed[:-MAX_CATCH_UP]
                (self._app.logger.debug if was_full else self._app.logger.warning)(
                    f"Schedule {name!r} has missed more than {MAX_CATCH_UP:,} ticks. "
                    f"Only the last {MAX_CATCH_UP:,} will run."
                )
        elif come and (spec.missed == "latest" or not state.pending):
            state.owed = come[-1:]

    def _store_all(self, batch: Sequence[_Advance]) -> int:
        outgoing = [(row, each.state.spec) for each in batch for row in (*each.rows, each.mould) if row]
        applied: list[bool] = []
        try:
            with around_enqueue(self._app, outgoing):
                applied = self._store.change([each.step() for each in batch]) if batch else []
        except StoreUnavailable, ConfigError:
            raise
        except Exception as error:
            if applied:
                self._app.logger.error(
                    f"A plugin failed after the jobs of schedules were stored: {scrubbed(repr(error))}"
                )
            elif len(batch) > 1:  # a plugin or the store refuses a job of one of them
                return sum([self._store_all([each]) for each in batch])
            else:
                self._put_off(batch[0].name, error)
                return 0
        made = 0
        for advance, is_applied in zip(batch, applied, strict=True):
            if is_applied:
                self._note(advance.name, advance.state)
                self._complaints.pop(advance.name, None)
                made += len(advance.rows)
            else:
                self._expect(advance.name, 0)
        return made

    def _put_off(self, name: str, error: Exception) -> None:
        self._complain(name, scrubbed(f"{type(error).__name__}: {error}"))
        if self._is_endless:
            self._expect(name, self._store.clock.estimate() + _RETRY_BROKEN_AFTER)
