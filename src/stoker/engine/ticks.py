"""A schedule's record, and what the fate of its jobs means for it.

A tick that must wait for the job before it is owed. Whoever stores that job's ending adds the next one in the
same step, from a mould that a worker left in the record, so nobody has to watch for the ending.
"""

from collections.abc import Iterator, Sequence

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from stoker.engine.draft import Draft
from stoker.engine.formats import RunError, new_ids, read_notes, read_options, stamp_of
from stoker.masking import scrubbed
from stoker.stores.rows import COMPLETED, DELAYED, FAILED, WAITING, Move, Row, Write

SCHEDULES = "schedule:"
PAUSE = "schedules:pause"
RUNS_PER_PAGE = 20
RUN_PAGES = 50
_LONGEST_TRACEBACK = 2_000  # the record is rewritten at every tick


class Spec(Struct, frozen=True, omit_defaults=True, gc=False):
    """What was asked for."""

    task: str
    cron: str = ""
    every: int = 0
    timezone: str = "UTC"
    arguments: bytes = b"{}"
    metadata: bytes = b"{}"
    job: dict[str, str | int | float | None] = {}  # options for its jobs
    home: str = ""  # the task's queue, for as long as no worker has published one
    run_on_start: bool = False
    max_runs: int | None = None
    missed: str = "latest"
    overlap: bool = False
    enabled: bool = True


class Pause(Struct, frozen=True):
    is_on: bool = False
    ended_at: int = 0  # no tick until then is made up for


class State(Struct, omit_defaults=True, gc=False):
    spec: Spec
    created_at: int = 0
    next_tick: int = 0
    switch: bool | None = None  # an operator's word, which outranks `spec.enabled`

    version: str = ""  # of the declaration in force; none if it was created at run time
    declarers: dict[str, list[str]] = {}  # the workers of each version, in the order in which versions appeared

    owed: list[int] = []  # ticks that have come, and have no job yet
    mould: Row | None = None  # for their jobs; it has no payload, and its `run_at` is a delay

    ticked: int = 0  # jobs that count toward `max_runs`
    pending: int = 0
    executed: int = 0
    errors: int = 0
    last_tick: int = 0
    last_error: RunError | None = None
    first_stamp: int = 0  # an older job is from an earlier schedule of the same name
    recent: list[str] = []  # the ids of the jobs since the last full page
    pages: int = 0

    @property
    def is_enabled(self) -> bool:
        return self.spec.enabled if self.switch is None else self.switch

    @property
    def is_spent(self) -> bool:
        return self.spec.max_runs is not None and self.ticked >= self.spec.max_runs

    @property
    def is_on(self) -> bool:
        return self.is_enabled and not self.is_spent

    @property
    def can_pay(self) -> bool:
        """Whether an owed tick may have its job now."""
        return bool(self.owed) and self.is_on and (self.spec.overlap or not self.pending)

    def encode(self) -> bytes:
        return msgspec.json.encode(self)


_decode_state = msgspec.json.Decoder(State).decode


def read_state(raw: bytes | None) -> State | None:
    """None also for a damaged record, which must harm neither its jobs nor other schedules."""
    try:
        return _decode_state(raw) if raw else None
    except ValueError, RecursionError, msgspec.MsgspecError:
        return None


def read_pause(raw: bytes | None) -> Pause:
    return msgspec.json.decode(raw, type=Pause) if raw else Pause()


def page_record(name: str, page: int) -> str:
    """The pages of a schedule's history form a ring."""
    return f"schedules:runs:{page % RUN_PAGES}:{name}"


def launch(name: str, state: State, mould: Row, tick: int, now: int, stamp: int) -> tuple[Row, list[Write]]:
    """A job for this tick, entered in `state`, and what must be written with the two."""
    row = replace(
        mould,
        id=new_ids(stamp, 1)[0],
        payload=state.spec.arguments,
        options=replace(read_options(mould.options), scheduled_for=tick).encode(),
        run_at=now + mould.run_at,
        status=DELAYED if mould.run_at else WAITING,
    )
    state.pending += 1
    state.last_tick = max(state.last_tick, tick)
    state.first_stamp = min(state.first_stamp or stamp, stamp)
    state.recent.append(row.id)
    if len(state.recent) < RUNS_PER_PAGE:
        return row, []
    page = Write(page_record(name, state.pages), " ".join(state.recent).encode())
    state.recent, state.pages = [], state.pages + 1
    return row, [page]


def pay(name: str, state: State, mould: Row, now: int, stamp: int) -> tuple[Row, list[Write]]:
    """The same for the oldest tick that is owed."""
    state.ticked += 1
    launched = launch(name, state, mould, state.owed.pop(0), now, stamp)
    if state.is_spent:
        state.owed = []
    state.mould = mould if state.owed else None
    return launched


def add_to(draft: Draft, row: Row, writes: Sequence[Write]) -> None:
    draft.add(row)
    for write in writes:
        draft.write(write.key, write.value)


def _changing(draft: Draft, made: Sequence[tuple[str, Move]]) -> Iterator[tuple[str, State, list[Move]]]:
    by_name: dict[str, list[Move]] = {}
    for name, move in made:
        by_name.setdefault(name, []).append(move)
    draft.load([SCHEDULES + name for name in by_name])
    for name, moves in by_name.items():
        state = read_state(draft.read(SCHEDULES + name))
        if state and (own := [move for move in moves if 0 < state.first_stamp <= stamp_of(move.old.id)]):
            yield name, state, own
            draft.write(SCHEDULES + name, state.encode())


def _masked(error: RunError, payload: bytes) -> RunError:
    """It may outlive both its job and the schedule's arguments, and then nothing could tell what was secret."""
    traceback = scrubbed(error.traceback, payload)[-_LONGEST_TRACEBACK:]
    return replace(error, message=scrubbed(error.message, payload), traceback=traceback)


def ended(draft: Draft, endings: Sequence[tuple[str, Move]]) -> None:
    """Each move comes with the name of its job's schedule."""
    for name, state, moves in _changing(draft, endings):
        state.pending = max(state.pending - len(moves), 0)
        for move in moves:
            state.executed += move.new.status in (COMPLETED, FAILED)
            if move.new.status == FAILED:
                state.errors += 1
                for error in read_notes(move.new.notes).errors[-1:]:
                    state.last_error = _masked(error, move.new.payload)
        if state.can_pay and state.mould and not read_pause(draft.read(PAUSE)).is_on:
            add_to(draft, *pay(name, state, state.mould, draft.now, draft.now + len(draft.adds)))


def revived(draft: Draft, revivals: Sequence[tuple[str, Move]]) -> None:
    """The same, for finished jobs that are retried."""
    for _, state, moves in _changing(draft, revivals):
        state.pending += len(moves)
