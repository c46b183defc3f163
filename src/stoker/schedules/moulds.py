"""What a schedule's jobs look like. A worker's supervisor makes them, so no task's code runs here."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from msgspec.structs import replace

from stoker.batch import complete
from stoker.engine.formats import Notes, read_notes
from stoker.engine.ticks import Spec
from stoker.prepared import Envelope, Prepared
from stoker.stores.rows import INTAKE_LANE, Row
lazy from stoker.app import App


def mould_for(app: App, name: str, spec: Spec, now: int) -> Row:
    envelope = Envelope.of(app, spec.task, spec.job)
    delay = max(envelope.run_at - now, 0) if envelope.run_at else envelope.delay
    row = Row("", envelope.queue, spec.task, b"", envelope.priority, envelope.options, delay)
    if spec.task in app.tasks:
        notes = Notes(unread=bool(envelope.policy.unique or envelope.policy.ordered))
    else:
        row.queue, row.payload = str(spec.job.get("queue") or spec.home), spec.arguments
        published = app.producer.catalogue.look_up(app.store, [spec.task])[spec.task]
        complete(row, Prepared(envelope, spec.arguments), published)
        row.payload, notes = b"", read_notes(row.notes)
    # There a worker gives it its unique key and its turn.
    if notes.unread or notes.unique:
        row.lane = INTAKE_LANE
    notes.schedule = name
    row.notes = notes.encode()
    return row


@contextmanager
def around_enqueue(app: App, rows: Sequence[tuple[Row, Spec]]) -> Iterator[None]:
    """Have the plugins wrap the storing of these jobs or moulds, and put their metadata into them."""
    if not (app.plugins and rows):
        yield
        return
    jobs = [
        Prepared[object](
            replace(Envelope.of(app, spec.task, spec.job), queue=row.queue, options=row.options), spec.arguments
        )
        for row, spec in rows
    ]
    with app.producer.around(jobs):
        for (row, _), job in zip(rows, jobs, strict=True):
            row.options = job.options or row.options
        yield
