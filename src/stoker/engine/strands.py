"""One step as several, each of which is stored or refused by itself.

Busy workers settle hundreds of jobs at once, so nearly any two of their steps share a key. Whole, one of the two
would be done again for the sake of that key, and the more workers there are, the more often.

A strand is the jobs that share gates and lines, with those records. A job's notes name these, but not all the other
records that its ending may reach. So the jobs that have other ties make one strand, with all other records.
"""

from stoker.engine.formats import read_notes
from stoker.stores.rows import Move, Release, Row, Step, Write

_OTHERS = ""


def _records_of(move: Move) -> list[str]:
    names: list[str] = []
    for notes in (read_notes(move.old.notes), read_notes(move.new.notes)):
        names += notes.holds
        if notes.stamps:
            names += [name for name, _ in notes.stamps]
        if notes.waits:
            names.append(notes.waits)
        if notes.line:
            names.append(notes.line)
        if notes.has_ties_besides_line:
            names.append(_OTHERS)
    return names or [_OTHERS]


class _Strand:
    def __init__(self) -> None:
        self.names: list[str] = []
        self.expect: dict[str, bytes | None] = {}
        self.writes: list[Write] = []
        self.moves: list[Move] = []
        self.adds: list[Row] = []
        self.releases: list[Release] = []


def apart(step: Step) -> list[Step]:
    by_name: dict[str, _Strand] = {}
    for move in step.moves:
        _join(by_name, _records_of(move)).moves.append(move)
    others = _join(by_name, [_OTHERS])

    def strand_of(key: str) -> _Strand:
        # A line's gaps and tags are its name and a number.
        return by_name.get(key) or by_name.get(key.rpartition(":")[0], others)

    for key, value in step.expect.items():
        strand_of(key).expect[key] = value
    for write in step.writes:
        strand_of(write.key).writes.append(write)
    for release in step.releases:
        strand_of(release.parked_on).releases.append(release)
    others.adds += step.adds
    strands = dict.fromkeys(by_name.values())
    return [Step(s.expect, s.writes, s.moves, s.adds, s.releases) for s in strands if s.moves or s.writes]


def _join(by_name: dict[str, _Strand], names: list[str]) -> _Strand:
    """Make one strand of those that have these names."""
    joined = by_name.get(names[0]) or _Strand()
    for name in names:
        strand = by_name.get(name)
        if strand is None:
            joined.names.append(name)
            by_name[name] = joined
        elif strand is not joined:
            smaller, joined = (strand, joined) if len(strand.names) < len(joined.names) else (joined, strand)
            joined.names += smaller.names
            joined.moves += smaller.moves
            by_name.update(dict.fromkeys(smaller.names, joined))
    return joined
