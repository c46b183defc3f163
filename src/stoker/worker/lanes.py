"""Which lanes a worker claims from, and setting aside the jobs whose tasks it does not know."""

import secrets
from collections.abc import Sequence

from stoker.engine import moves, records
from stoker.engine.formats import message_name, read_notes
from stoker.engine.settle import settle
from stoker.stores.rows import DELAYED, MESSAGE_LANE, WAITING, Claim, Filter, Move, Row, Step, Want, Write
lazy from stoker.app import App
lazy from stoker.queue import Queue

_OFFERED_AGAIN_AFTER = 5.0


def _messages_of(queue: Queue) -> Want:
    return Want(queue.name, MESSAGE_LANE, records.pause_record(queue.name))


class Lanes:
    def __init__(self, app: App, queues: Sequence[str]) -> None:
        self.queues = list(queues)
        self._app, self._store = app, app.store
        self._ticks: dict[str, int] = {}  # the next one of each paced queue
        self._has_made_way = False
        self._paced: list[Queue] = []
        self._wants = self._own()
        self._turn = 0
        self._aside: list[tuple[str, str]] = []
        self._strangers: set[str] = set()

    def _subscribed(self) -> list[Queue]:
        takes_all = not self._app.settings.keeps_jobs  # then messages and jobs come mixed
        return [self._app.queue(queue) for queue in self.queues if takes_all or message_name(queue) in self._app.tasks]

    def _own(self) -> list[Want]:
        subscribed = self._subscribed()
        self._paced = [queue for queue in subscribed if queue.pace]
        lanes = [Want(queue, unless=records.pause_record(queue)) for queue in self.queues]
        return lanes + [_messages_of(queue) for queue in subscribed if not queue.pace]

    def in_turn(self) -> list[Want]:
        if self._paced:
            # A backlog elsewhere would fill every claim, and leave no room for a tick's message.
            now = self._store.clock.estimate()
            self._has_made_way = any(self._ticks.get(queue.name, 0) <= now for queue in self._paced)
            if self._has_made_way:
                return []
        return self._wants[self._turn :] + self._wants[: self._turn]

    def note_claim(self, wants: list[Want], last: Row) -> None:
        """Queues take turns: each claim starts after the lane where the last one ended."""
        if len(wants) > 1:
            lanes = [(want.queue, want.lane) for want in wants]
            self._turn = (self._turn + lanes.index((last.queue, last.lane)) + 1) % len(wants)

    def claim_paced(self, worker: str, room: int, next_due: int) -> tuple[list[Row], int]:
        """The messages whose subscribers' ticks have come; and `next_due`, or the next tick if that is sooner."""
        if not self._paced:
            return [], next_due
        rows: list[Row] = []
        now = self._store.clock.now()
        for queue in sorted(self._paced, key=lambda queue: self._ticks.get(queue.name, 0)):
            if queue.pace and len(rows) < room and self._ticks.get(queue.name, 0) <= now:
                is_ours, self._ticks[queue.name] = queue.pace.try_for_tick(self._store, queue.name)
                if is_ours:
                    claim = Claim(worker, moves.fresh_token(), [_messages_of(queue)], 1)
                    rows += self._store.exchange((), claim).claimed
        soonest = now if self._has_made_way else min(self._ticks.get(queue.name, now) for queue in self._paced)
        return rows, min(next_due or soonest, soonest)

    def _aside_records(self) -> dict[tuple[str, str], Step]:
        """Each of our queues and tasks that has jobs set aside, with the step that forgets it."""
        found = {}
        for record, value in self._store.scan(records.SET_ASIDE).items():
            queue, task = records.queue_and_task(record)
            if queue in self.queues and task in self._app.tasks:
                found[queue, task] = Step(expect={record: value}, writes=[Write(record, None)])
        return found

    def set_aside_for_us(self, *, afresh: bool) -> list[tuple[str, str]]:
        """By queue and task. Safe from any thread."""
        if afresh:
            self._aside = list(self._aside_records())
        return self._aside

    def find(self) -> bool:
        """Look for jobs set aside and for leases that ran out, and say if there may be work. Safe from any thread."""
        if not self._app.settings.keeps_jobs:
            return False
        aside = self.set_aside_for_us(afresh=True)
        side_lanes = [Want(queue, records.side_lane(task), records.pause_record(queue)) for queue, task in aside]
        self._wants = side_lanes + self._own()
        reclaimed = [queue.leases.reclaim() for queue in self._subscribed()]
        return bool(side_lanes) or any(reclaimed)

    def forget_empty(self) -> None:
        """Safe from any thread. Setting a job aside rewrites the record, which defeats our step."""
        if steps := self._aside_records():
            unfinished = Filter(queues=[queue for queue, _ in steps], statuses=[WAITING, DELAYED])
            in_use = {tally.group for tally in self._store.tally(unfinished, ["queue", "lane"])}
            empty = [
                step
                for (queue, task), step in steps.items()
                if in_use.isdisjoint([(queue, records.side_lane(task)), (queue, records.side_intake(task))])
            ]
            self._store.change(empty)

    def set_aside(self, rows: Sequence[Row], now: int) -> None:
        groups: dict[str, list[Move]] = {}
        given_back = []
        for row in rows:
            if row.name not in self._strangers and len(self._strangers) < 1000:
                self._strangers.add(row.name)
                self._app.logger.warning(f"There is no task {row.name!r} here. Its jobs wait for a worker that has it.")
            notes = read_notes(row.notes)
            if not self._app.settings.keeps_jobs:  # with no side lane, it is offered to the workers again later
                given_back.append(moves.handed_back(row, now, _OFFERED_AGAIN_AFTER))
            elif notes.holds or notes.waits:  # it gives up its place there first, and comes round again
                given_back.append(moves.handed_back(row, now))
            else:
                move = moves.set_aside(row, (records.side_intake if notes.unread else records.side_lane)(row.name), now)
                groups.setdefault(records.aside_record(row.queue, row.name), []).append(move)
        settle(self._store, given_back)
        if groups:
            mark = secrets.token_bytes(8)
            self._store.change([Step(writes=[Write(record, mark)], moves=group) for record, group in groups.items()])
