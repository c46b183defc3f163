"""An exchange, up to its commit.

There is no UPDATE ... RETURNING, so a claim locks and reads the head of a lane, and then marks it.
"""

from collections.abc import Callable, Iterator, Sequence

import msgspec

from stoker.stores.rows import Claim, Exchanged, Move, Row, Want
from stoker.stores.sql.mysql.session import MysqlSession
from stoker.stores.sql.mysql.statements import WHOLE_ROW

_MOST_PROMOTED = 5000
_FIRST_LOOK = 16
_LOOK_AGAIN = 10_000
_decode_heads = msgspec.json.Decoder(list[Row | str]).decode

LockRows = Callable[[MysqlSession, Sequence[Row]], dict[str, int]]


def exchange(
    session: MysqlSession, moves: Sequence[Move], claim: Claim | None, now: int, lock_rows: LockRows
) -> Exchanged:
    wants = claim.wants if claim and claim.limit > 0 else ()
    looking = list(session.write.outlook(wants, now))
    # A stale move is rare, so the moves are first tried as if there were none.
    moving = session.moving(moves)
    answers = session.ask([text for text, _ in moving] + looking)
    stale: list[str] = []
    if sum(answer.touched for answer, (_, counts) in zip(answers, moving, strict=False) if counts) != len(moves):
        session.roll_back()
        session.begin()
        tokens = lock_rows(session, [move.old for move in moves])
        stale = [move.old.id for move in moves if tokens.get(move.old.id) != move.old.token]
        session.move([move for move in moves if tokens.get(move.old.id) == move.old.token])
        answers = session.ask(looking)
    if claim is None or not wants:
        return Exchanged([], stale)
    outlook = sorted(row for answer in answers[-len(looking) :] for row in answer.rows)
    due_times = {wants[number]: due for number, due in outlook}
    next_due = _promote(session, due_times, now)
    return Exchanged(_take(session, list(due_times), claim, now), stale, next_due)


def _promote(session: MysqlSession, due_times: dict[Want, int | None], now: int) -> int:
    """Make due rows waiting, and say when to look again."""
    times = {want: due for want, due in due_times.items() if due is not None}
    ripe = [want for want, due in times.items() if due <= now]
    if not ripe:
        return min(times.values(), default=0)
    share = max(_MOST_PROMOTED // len(ripe), 1)
    found = session.select(session.write.lock_due(want, now, share) for want in ripe)
    if not found:  # another worker has them locked: do not have this one spin meanwhile
        return min([now + _LOOK_AGAIN, *(due for due in times.values() if due > now)])
    session.later(session.write.promote([job_id for (job_id,) in found]))
    return now


def _worth_trying(session: MysqlSession, wants: Sequence[Want]) -> Iterator[Want]:
    # A busy worker fills its claim from the first lane, and an idle one must not ask for each of the others.
    yield from wants[:1]
    yield from (wants[1 + number] for (number,) in sorted(session.select(session.write.occupied(wants[1:]))))


def _take(session: MysqlSession, wants: Sequence[Want], claim: Claim, now: int) -> list[Row]:
    taken: list[Row] = []
    used = 0
    for want in _worth_trying(session, wants):
        while True:
            # Other workers pass over what we lock, so ask for only as many as are likely to fit.
            room = max(claim.max_bytes, 1) - used
            likely = room * len(taken) // max(used, 1) + 1 if taken else _FIRST_LOOK
            limit = min(claim.limit - len(taken), likely)
            rows = _take_head(session, want, claim, now, limit, room)
            taken += rows
            used += sum([len(row.payload) for row in rows])
            if len(taken) >= claim.limit or used >= max(claim.max_bytes, 1):
                return taken
            if len(rows) < limit:
                break
    return taken


def _take_head(session: MysqlSession, want: Want, claim: Claim, now: int, limit: int, room: int) -> list[Row]:
    taken: dict[str, Row | None] = {}  # a large row is read once we know that there is room for it
    head, held_back = session.ask(
        [session.write.lock_head(want, claim, now, limit), session.write.held_back(want, now)]
    )
    if held_back.rows:  # since the outlook, and these rows may be younger still
        return []
    # TO_BASE64 breaks its lines.
    for row in _decode_heads(b"[%b]" % b",".join([packed for (packed,) in head.rows]).replace(b"\n", b"")):
        if isinstance(row, str):
            job_id, size = row.split()
            taken[job_id] = None
            room -= int(size)
        else:
            row.queue, row.lane, row.worker = want.queue, want.lane, claim.worker
            taken[row.id] = row
            room -= len(row.payload)
        if room <= 0:
            break
    session.later(session.write.activate(list(taken), claim, now))
    if large := [job_id for job_id, row in taken.items() if row is None]:
        found = session.select(session.write.select(WHOLE_ROW, "{jobs}", "id", large))
        taken.update((values[0], Row(*values)) for values in found)
    return [row for row in taken.values() if row is not None]
