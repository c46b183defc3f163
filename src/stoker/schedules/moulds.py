"""What a schedule's jobs look like. No code of the user's runs here, since a worker's supervisor makes them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from stoker.batch import complete
from stoker.engine.formats import Notes, read_notes
from stoker.engine.ticks import Spec
from stoker.prepared import Envelope, Prepared
from stoker.stores.rows import INTAKE_LANE, Row

if TYPE_CHECKING:
    from stoker.app import App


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
