"""Unique jobs. A key's record holds the id of its job, from the insert to the ending."""

from collections.abc import Mapping

from stoker.engine.draft import Draft
from stoker.engine.formats import Notes, hashed
from stoker.stores.rows import LIVE, MAIN_LANE, Row

UNIQUES = "unique:"


def record_for(task: str, key: str) -> str:
    return hashed(UNIQUES, task, key)


def take(draft: Draft, wanted: Mapping[str, bytes]) -> dict[str, bytes]:
    """Give each key to the job with that id, unless another has it. Returns those others."""
    draft.load(wanted)
    taken = {key: holder for key, job_id in wanted.items() if (holder := draft.read(key)) not in (None, job_id)}
    # A job that was removed by hand must not keep its key for ever.
    holders = draft.rows([holder.decode() for holder in taken.values() if holder])
    others = {
        key: holder
        for key, holder in taken.items()
        if holder and (row := holders.get(holder.decode())) is not None and row.status in LIVE
    }
    for key, job_id in wanted.items():
        if key not in others:
            draft.write(key, job_id)
    return others


def holder_besides(draft: Draft, row: Row, notes: Notes) -> str:
    """The same for one job."""
    return take(draft, {notes.unique: row.id.encode()}).get(notes.unique, b"").decode() if notes.unique else ""


def free(draft: Draft, row: Row, notes: Notes) -> None:
    # In any other lane it may not have been admitted yet.
    if row.lane == MAIN_LANE or draft.read(notes.unique) == row.id.encode():
        draft.write(notes.unique, None)
