"""Where a new or retried job stands, given its parents and its line.

Only a worker gives out numbers in a line. It reads them from the intake lane, where the store has put
the jobs in the order in which they were enqueued, whoever sent them and through whichever connection.
"""

from collections.abc import Sequence

from stoker.engine import flows, lines, moves, uniques
from stoker.engine.draft import Draft
from stoker.engine.formats import Notes, read_notes
from stoker.errors import DependencyFailed, KeyTaken, NotFound, StokerError
from stoker.stores.rows import CANCELLED, DELAYED, FAILED, INTAKE_LANE, WAITING, Move, Row


class Admission(Move, kw_only=True):
    """Admits a job of the intake lane, with the notes that its task's declaration calls for."""

    notes: Notes
    joins_line: bool = False  # only for one that was read from the head of the intake


def _place(draft: Draft, row: Row, notes: Notes, *, joins_line: bool) -> Move:
    if row.id in draft.moves or row.id in draft.adds:  # it may have come to be awaited in this very draft
        row = draft.rows([row.id])[row.id]
        notes.is_awaited = read_notes(row.notes).is_awaited
    lane = INTAKE_LANE if notes.unread or notes.line else moves.home_lane(row)
    if notes.has_parents and (inputs := flows.link(draft, row)).done < inputs.total:
        if inputs.failed:  # a row cannot be added as failed
            return moves.placed(row, notes, INTAKE_LANE, draft.now)
        return moves.placed(row, notes, lane, draft.now, flows.INPUTS + row.id)
    if notes.line and joins_line:
        return moves.placed(row, notes, moves.home_lane(row), draft.now, lines.join(draft, notes))
    return moves.placed(row, notes, lane, draft.now)


def no_such_parent(job_id: str) -> NotFound:
    return NotFound(f"There is no job {job_id} to wait for: it was deleted, pruned or never committed.")


def add(draft: Draft, rows: Sequence[Row], dependants: Sequence[Row]) -> list[Row]:
    """Add rows that hold their unique keys. Returns the dependants that are doomed, which are left in the intake."""
    for row in rows:
        draft.add(row)
    draft.assume_absent([flows.INPUTS + row.id for row in dependants])
    if missing := flows.load(draft, dependants):
        raise no_such_parent(missing[0])
    for row in dependants:
        draft.move(_place(draft, row, read_notes(row.notes), joins_line=False))
    flows.check_fan_out(draft, dependants)
    return [row for row in dependants if flows.inputs_of(draft, row.id).failed]


def admit(draft: Draft, admissions: Sequence[Admission]) -> list[Move]:
    """Returns the endings of those that are turned away."""
    draft.know([each.old for each in admissions])
    draft.load([record for each in admissions for record in (each.notes.unique, each.notes.line) if record])
    flows.load(draft, [each.old for each in admissions if each.notes.has_parents])
    endings: list[tuple[str, int, StokerError]] = []
    for each in admissions:
        job_id, notes = each.old.id, each.notes.for_life()
        if holder := uniques.holder_besides(draft, each.old, notes):
            endings.append((job_id, CANCELLED, KeyTaken(f"It is a duplicate of job {holder}.")))
            continue
        draft.move(_place(draft, each.old, notes, joins_line=each.joins_line))
        if notes.has_parents and (failure := flows.failure_among(draft, each.old)):
            endings.append((job_id, FAILED, failure))
    rows = draft.rows([job_id for job_id, *_ in endings])
    return [
        moves.turned_away(rows[job_id], status, error, draft.now, doomed=status == FAILED)
        for job_id, status, error in endings
    ]


def readmit(draft: Draft, move: Move, notes: Notes) -> StokerError | None:
    """Put a finished job back as a move asks, or say why not."""
    row = move.old
    if notes.has_parents:
        if missing := flows.load(draft, [row]):
            return no_such_parent(missing[0])
        if failure := flows.failure_among(draft, row):
            return DependencyFailed(f"Job {row.id} ({row.name}) cannot be retried. {failure}")
    if holder := uniques.holder_besides(draft, row, notes):
        return KeyTaken(f"Job {row.id} ({row.name}) cannot be retried: job {holder} has its unique key by now.")
    draft.move(move)
    draft.move(_place(draft, row, notes.for_life(), joins_line=False))
    if notes.has_parents:
        flows.inputs_of(draft, row.id).retries += 1
    return None


def wait_again(draft: Draft, row: Row) -> None:
    """Park a dependant whose parent is being retried, unless it has got as far as a worker, a gate or a line."""
    notes = read_notes(row.notes)
    if row.status in (WAITING, DELAYED) and not (notes.holds or notes.waits or notes.turn):
        draft.move(_place(draft, row, notes, joins_line=False))


def link_if_unadmitted(row: Row, now: int) -> Admission | None:
    """Anyone may tie a job to its parents. Its number in a line is left to the workers of its queue."""
    is_unadmitted = row.lane.startswith(INTAKE_LANE) and not row.parked_on
    return Admission(row, row, notes=read_notes(row.notes)) if is_unadmitted else None
