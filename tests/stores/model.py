"""The contract in its plainest form: what a store should answer, with no thought for speed."""

from collections import defaultdict
from collections.abc import Callable

from msgspec.structs import replace

from stoker.stores.rows import ACTIVE, DELAYED, WAITING, WORKER_RECORDS, Row, Tally, Write


def tallies_of(rows, where, by, sums=()):
    """In order of group."""
    groups = defaultdict(list)
    for row in filter(where.matches, rows):
        groups[tuple(getattr(row, field) for field in by)].append(row)
    return [
        Tally(group, len(members), tuple(sum(getattr(row, field) for row in members) for field in sums))
        for group, members in sorted(groups.items())
    ]


class Model:
    """Its `seq` counts arrivals, so it orders rows as a store's does without being equal to it."""

    def __init__(self, now: Callable[[], int]) -> None:
        self._now = now
        self._rows: dict[str, Row] = {}
        self._records: dict[str, Write] = {}
        self._arrivals = 0

    def rows(self):
        now = self._now()
        return [
            replace(row, status=WAITING) if row.status == DELAYED and row.run_at <= now else row
            for row in self._rows.values()
        ]

    def records(self):
        now = self._now()
        return {
            key: write.value
            for key, write in self._records.items()
            if write.value is not None and not 0 < write.expires_at <= now
        }

    def add(self, rows):
        for row in rows:
            self._arrivals += 1
            self._rows[row.id] = replace(row, seq=self._arrivals)

    def move(self, moves):
        """Returns the ids of the stale ones."""
        stale = [move.old.id for move in moves if self._is_stale(move)]
        for move in moves:
            if move.old.id not in stale:
                seq = self._rows.pop(move.old.id).seq
                if not move.drop:
                    self._rows[move.old.id] = replace(move.new, seq=seq)
        return stale

    def open_lanes(self, claim):
        return [(want.queue, want.lane) for want in claim.wants if want.unless not in self.records()]

    def claim(self, claim, started_at):
        waiting = [row for row in self._by_place() if row.status == WAITING]
        wanted = [row for lane in self.open_lanes(claim) for row in waiting if (row.queue, row.lane) == lane]
        changes = {"status": ACTIVE, "worker": claim.worker, "token": claim.token}
        taken = [
            replace(row, attempt=row.attempt + 1, started_at=started_at.get(row.id, 0), **changes)
            for row in wanted[: claim.limit]
        ]
        self._rows |= {row.id: row for row in taken}
        return taken

    def heartbeat(self, worker, info, expires_at):
        self._records[WORKER_RECORDS + worker] = Write(WORKER_RECORDS + worker, info, expires_at)
        holders = {row.worker for row in self.rows() if row.status == ACTIVE}
        return sorted(holder for holder in holders if WORKER_RECORDS + holder not in self.records())

    def held(self, worker):
        return {row.id: row.token for row in self.rows() if row.worker == worker}

    def step(self, step):
        records = self.records()
        expected = all(records.get(key) == value for key, value in step.expect.items())
        if not expected or any(map(self._is_stale, step.moves)):
            return False
        self._records |= {write.key: write for write in step.writes}
        self.move(step.moves)
        self.add(step.adds)
        for release in step.releases:
            for row in [row for row in self._by_place() if row.parked_on == release.parked_on][: release.count]:
                self._rows[row.id] = replace(row, status=DELAYED, parked_on="", token=release.token)
        return True

    def trim(self, queue, status, before, keep, limit):
        rows = [row for row in self.rows() if (row.queue, row.status) == (queue, status)]
        newest_first = sorted(rows, key=lambda row: -row.finished_at)
        doomed = [row for row in reversed(newest_first[keep:]) if row.finished_at < before][:limit]
        for row in doomed:
            del self._rows[row.id]
        return len(doomed)

    def _by_place(self):
        return sorted(self.rows(), key=lambda row: (-row.priority, row.seq))

    def _is_stale(self, move):
        return move.old.id not in self._rows or self._rows[move.old.id].token != move.old.token
