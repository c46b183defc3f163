"""A worker's store calls. They block, and only one thread at a time makes them."""

from __future__ import annotations

import os
import secrets
import socket
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from msgspec import UNSET, Struct
from msgspec.structs import replace

from stoker.engine import moves, permits, records
from stoker.engine.formats import read_notes, read_options
from stoker.engine.settle import decide_and_settle, settle
from stoker.errors import InvalidArguments, StokerError
from stoker.options import Keep
from stoker.stores.rows import ACTIVE, WAITING, Claim, Filter, Move, Row, Step, Want, Write
from stoker.templates import Template
from stoker.worker.quota import Quota

if TYPE_CHECKING:
    from stoker.app import App

# A job that was in hand at this many lost workers may be what kills them. A worker holds only one
# such job at a time, so that the others cannot be dragged along to their limit with it.
_WARY_AFTER = moves.MAX_LOSSES // 2


class Plan(Struct, frozen=True):
    """How to run a job."""

    timeout: float = 0
    isolated: bool = False
    once: bool = False
    wary: bool = False
    suspect: bool = False
    key: Template | None = None
    key_concurrency: int = 1
    drop_completed: bool = False
    is_async: bool = False


class Ticket(Struct, gc=False):
    """A claimed job that may start, for as long as this worker holds it."""

    row: Row
    plan: Plan
    start_by: float = 0
    is_released: bool = False  # no longer ours, whatever its process goes on to report
    is_overdue: bool = False  # it has run past its timeout, by its own fault


class Turnover(Struct):
    """What one exchange brought."""

    tickets: list[Ticket]
    stored: list[Move]
    claimed: int
    is_full: bool  # more may be waiting
    next_due: int


def plan_for(app: App, row: Row) -> Plan:
    policy, given, notes = app.policy(row.name, row.queue), read_options(row.options), read_notes(row.notes)
    is_async = app.tasks[row.name].is_async
    timeout = (policy.timeout if given.timeout is UNSET else given.timeout) or 0
    key = policy.key if given.key is UNSET else Template("key", given.key) if given.key else None
    once = policy.on_crash == "fail"
    isolated = policy.isolated or once or (timeout > 0 and not is_async)
    return Plan(
        timeout, isolated, once, notes.losses >= _WARY_AFTER, notes.suspect, key, policy.key_concurrency,
        policy.keep_completed == Keep.NOTHING, is_async,
    )  # fmt: skip


class Desk:
    def __init__(self, app: App, queues: Sequence[str]) -> None:
        self.app, self.store = app, app.store
        self.worker = f"{socket.gethostname()[:60]}-{os.getpid()}-{secrets.token_hex(3)}"
        self.queues = list(queues)
        self._wants = self._main_lanes()
        self._turn = 0
        self._plain_plans: dict[tuple[str, str], Plan] = {}
        self._revision = app.revision
        self._strangers: set[str] = set()

    def _main_lanes(self) -> list[Want]:
        return [Want(queue, unless=records.pause_record(queue)) for queue in self.queues]

    def _known_side_lanes(self) -> dict[Want, Step]:
        """Our queues' side lanes for tasks that we know, each with the step that forgets it."""
        lanes = {}
        for record, value in self.store.scan(records.SET_ASIDE).items():
            queue, task = records.queue_and_task(record)
            if queue in self.queues and task in self.app.tasks:
                want = Want(queue, records.side_lane(task), records.pause_record(queue))
                lanes[want] = Step(expect={record: value}, writes=[Write(record, None)])
        return lanes

    def find_lanes(self) -> bool:
        """Look for jobs that others have set aside, and say whether there may be some. Safe from any thread."""
        side_lanes = list(self._known_side_lanes())
        self._wants = side_lanes + self._main_lanes()
        return bool(side_lanes)

    def forget_empty_lanes(self) -> None:
        """Safe from any thread. Setting a job aside rewrites the record, which defeats our step."""
        if lanes := self._known_side_lanes():
            waiting = Filter(queues=[want.queue for want in lanes], statuses=[WAITING])
            in_use = {tally.group for tally in self.store.tally(waiting, ["queue", "lane"])}
            self.store.change([step for want, step in lanes.items() if (want.queue, want.lane) not in in_use])

    def exchange(self, outcomes: Sequence[Move], limit: int, quota: Quota | None = None) -> Turnover:
        """Store these moves, and claim up to `limit` jobs."""
        linked = [move for move in outcomes if move.old.notes and permits.record_touched_by(move)]
        stored = settle(self.store, linked)
        missed = {move.old.id for move in linked} - {move.old.id for move in stored}
        plain = [move for move in outcomes if not permits.record_touched_by(move)] if linked else list(outcomes)

        # Queues take turns: each claim starts after the lane where the last one ended.
        wants = self._wants[self._turn :] + self._wants[: self._turn]
        claim = Claim(self.worker, moves.fresh_token(), wants, limit) if limit else None
        exchanged = self.store.exchange(plain, claim)
        rows = exchanged.claimed
        if rows and len(wants) > 1:
            lanes = [(want.queue, want.lane) for want in wants]
            self._turn = (self._turn + lanes.index((rows[-1].queue, rows[-1].lane)) + 1) % len(wants)

        if missed := missed.union(exchanged.stale):
            stored += [move for move in plain if move.old.id not in missed]
            stored += self._follow_up([move for move in outcomes if move.old.id in missed])
        else:
            stored += plain
        is_full = claim is not None and (len(rows) == limit or sum([len(r.payload) for r in rows]) >= claim.max_bytes)
        return Turnover(self._admit(rows, stored, quota), stored, len(rows), is_full, exchanged.next_due)

    def _follow_up(self, stale: list[Move]) -> list[Move]:
        """A refused move may have been applied by a call whose reply was lost, or its job cancelled."""
        wanted = {move.old.id: move for move in stale if move.new.status != ACTIVE}
        rows = self.store.get(list(wanted)) if wanted else {}
        applied = [wanted[job_id] for job_id, row in rows.items() if row.token == wanted[job_id].new.token]

        def end_if_cancelled(row: Row, now: int) -> Move | None:
            if not self._is_ours_but_cancelled(row):
                return None
            new = wanted[row.id].new
            return self.app.retaining(moves.stopped(row, now, attempt=new.attempt, started_at=new.started_at))

        return applied + decide_and_settle(self.store, list(rows.values()), end_if_cancelled)

    def _is_ours_but_cancelled(self, row: Row) -> bool:
        return row.status == ACTIVE and row.worker == self.worker and read_notes(row.notes).cancel

    def _admit(self, rows: list[Row], stored: list[Move], quota: Quota | None) -> list[Ticket]:
        if self._revision != self.app.revision:
            self._revision, self._plain_plans = self.app.revision, {}
        plans = self._plain_plans
        tickets: list[Ticket] = []
        for row in rows:
            plan = plans.get((row.name, row.queue))
            if plan is None or row.options or row.notes:
                return tickets + self._admit_with_care(rows[len(tickets) :], stored, quota)
            tickets.append(Ticket(row, plan))
        return tickets

    def _admit_with_care(self, rows: list[Row], stored: list[Move], quota: Quota | None) -> list[Ticket]:
        now = self.store.clock.now()
        tickets: dict[str, Ticket] = {}
        strangers: list[Row] = []
        requests: list[Move] = []
        for row in rows:
            if row.name and row.name not in self.app.tasks:
                strangers.append(row)
                continue
            try:
                plan = self._plan(row)
                ticket = tickets[row.id] = Ticket(row, plan)
                if (plan.once or plan.wary) and quota is not None and not quota.admits(ticket):
                    requests.append(self.app.retaining(moves.handed_back(row, now, quota.delay_for(ticket))))
                elif plan.key is not None or plan.once:
                    requests.append(self._request(row, plan))
            except StokerError as error:
                requests.append(self.app.retaining(moves.failed_outright(row, error.with_traceback(None), now)))
        self._set_aside(strangers, now)

        granted = {}
        for move in settle(self.store, requests):
            if move.new.status == ACTIVE:
                granted[move.old.id] = move.new
            elif move.new.finished_at:
                stored.append(move)
        # One that went stale meanwhile is still ours in the store, and the next audit finds it.
        for move in requests:
            if move.old.id in granted:
                tickets[move.old.id].row = granted[move.old.id]
            else:
                tickets.pop(move.old.id, None)
        return list(tickets.values())

    def _plan(self, row: Row) -> Plan:
        if not row.name:
            raise InvalidArguments("The stored job cannot be read. Its raw bytes are kept as its arguments.")
        is_plain = not (row.options or row.notes)
        plan = (is_plain and self._plain_plans.get((row.name, row.queue))) or plan_for(self.app, row)
        if is_plain and plan.key is None and not plan.once:
            self._plain_plans[row.name, row.queue] = plan
        return plan

    def _request(self, row: Row, plan: Plan) -> Move:
        """What must be durably stored before the job may start."""
        notes = replace(read_notes(row.notes), once=plan.once)
        if plan.key is None:
            return moves.annotated(row, notes)
        # A job keeps the key that it first had, since others may be parked behind it there.
        if not notes.permit:
            notes.permit = permits.record_for(row.queue, self.app.tasks[row.name].key_of(plan.key, row.payload))
        return permits.Request(row, moves.annotated(row, notes).new, permit=notes.permit, limit=plan.key_concurrency)

    def _set_aside(self, rows: list[Row], now: int) -> None:
        groups: dict[str, list[Move]] = {}
        for row in rows:
            move = moves.handed_back(row, now, lane=records.side_lane(row.name))
            groups.setdefault(records.aside_record(row.queue, row.name), []).append(move)
            if row.name not in self._strangers and len(self._strangers) < 1000:
                self._strangers.add(row.name)
                self.app.logger.warning(f"There is no task {row.name!r} here. Its jobs wait for a worker that has it.")
        if groups:
            mark = secrets.token_bytes(8)
            self.store.change([Step(writes=[Write(record, mark)], moves=group) for record, group in groups.items()])

    def audit(self, tokens: Mapping[str, int], settling: set[str]) -> tuple[dict[str, Row | None], list[Move]]:
        """Compare what we think we hold with the store, and give back what we did not know of.

        Returns the jobs that have changed (the new row if cancelled, None if no longer ours), and the moves made.
        """
        held = self.store.held(self.worker)
        changed = [job_id for job_id, token in tokens.items() if held.get(job_id) != token]
        strays = [job_id for job_id in held if job_id not in tokens and job_id not in settling]
        rows = self.store.get(changed + strays) if changed or strays else {}

        def give_back(row: Row, now: int) -> Move | None:
            if row.status != ACTIVE or row.worker != self.worker:
                return None
            return self.app.retaining(moves.interrupted(row, now, "Its worker lost touch with the store"))

        made = decide_and_settle(self.store, [rows[job_id] for job_id in strays if job_id in rows], give_back)
        cancelled = {job_id: row for job_id, row in rows.items() if self._is_ours_but_cancelled(row)}
        return {job_id: cancelled.get(job_id) for job_id in changed}, made

    def is_any_active(self) -> bool:
        """Whether some worker holds a job that we could run."""
        return bool(self.store.tally(Filter(self.queues, [ACTIVE], list(self.app.tasks)), []))
