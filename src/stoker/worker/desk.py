"""A worker's store calls. They block, and only one thread at a time makes them."""

import os
import secrets
import socket
import time
from collections.abc import Mapping, Sequence

from msgspec import Struct

from stoker import limits
from stoker.engine import catalogue, gates, moves
from stoker.engine.formats import LEASE_HOLDER, Notes, read_notes
from stoker.engine.records import pause_record
from stoker.engine.settle import decide_and_settle, is_tied
from stoker.errors import StokerError
from stoker.stores.clock import SECOND
from stoker.stores.rows import ACTIVE, Claim, Exchanged, Filter, Move, Order, Row
from stoker.worker.intake import Intake
from stoker.worker.lanes import Lanes
from stoker.worker.lobby import Asking, Lobby
from stoker.worker.plans import Plan, Plans, Ticket, published
from stoker.worker.quota import Quota
lazy from stoker.app import App

_LEAST_LEEWAY = 0.02
_CLAIM_IS_FRESH = SECOND // 10
_BY_PLACE = Order("place")


class Turnover(Struct):
    """What one exchange brought."""

    tickets: list[Ticket]
    stored: list[Move]
    claimed: int
    has_more: bool  # another claim at once may find something
    next_due: int


class Desk:
    def __init__(self, app: App, queues: Sequence[str]) -> None:
        self.app, self.store = app, app.store
        self.worker = f"{socket.gethostname()[:60]}-{os.getpid()}-{secrets.token_hex(3)}"
        self.lanes = Lanes(app, queues)
        self.intake = Intake(app, self.lanes)
        self._plans = Plans(app)
        self.lobby = Lobby()
        self._published = -1
        self._settling_takes = 0.0

    def catch_up(self) -> bool:
        """Learn what others have changed, and say whether that may mean work. Safe from any thread."""
        if self._published != (revision := self.app.revision):
            catalogue.publish(self.store, published(self.app))
            self._published = revision
        self._plans.overridden = limits.look_after(self.app, self.lanes.queues)
        return self.lanes.find()

    def exchange(self, outcomes: Sequence[Move], limit: int, quota: Quota | None = None) -> Turnover:
        """Store these moves, and claim up to `limit` jobs."""
        plain, tied, freed = _sorted_out(outcomes)
        began, waited = time.monotonic(), self.lobby.size
        room = max(limit - waited, 0)
        wants = self.lanes.in_turn()
        claim = Claim(self.worker, moves.fresh_token(), wants, room) if room else None
        exchanged = self.store.exchange(plain, claim) if plain or claim else Exchanged([], [])
        rows, next_due = exchanged.claimed, exchanged.next_due
        if rows:
            self.lanes.note_claim(wants, rows[-1])
        if len(rows) < room:
            paced, next_due = self.lanes.claim_paced(self.worker, room - len(rows), next_due)
            rows += paced
        is_full = claim is not None and (len(rows) == room or sum([len(r.payload) for r in rows]) >= claim.max_bytes)
        missed = set(exchanged.stale)
        stored = [move for move in plain if move.old.id not in missed] if missed else plain
        turnover = Turnover([], stored, len(rows), is_full, next_due)

        # Together, so that a permit passes from an outcome to a new claim in one step.
        asking, others = self._unless_paused(self.lobby.next_for(freed))
        others += self._admit(rows, turnover.tickets, asking, quota)
        if tied or asking or others:
            self._settle([*tied, *others], asking, turnover)
            missed |= {move.old.id for move in tied} - {move.old.id for move in turnover.stored}
        if missed:
            turnover.stored += self._follow_up([move for move in outcomes if move.old.id in missed])
        self.lobby.note_turn(time.monotonic() - began)
        turnover.claimed += waited - self.lobby.size
        turnover.has_more |= self.lobby.size < waited
        if self.lobby.size:
            soon = self.store.clock.estimate() + round(self.lobby.patience * SECOND)
            turnover.next_due = min(turnover.next_due or soon, soon)
        return turnover

    def _unless_paused(self, waited: list[Asking]) -> tuple[list[Asking], list[Move]]:
        """Those from the lobby that may ask, and the moves that hand back the rest. Only a claim sees a pause."""
        now = self.store.clock.estimate()
        queues = {ticket.row.queue for ticket, _ in waited if ticket.row.started_at < now - _CLAIM_IS_FRESH}
        if not queues or not (paused := self.store.read([pause_record(queue) for queue in queues])):
            return waited, []
        held_back = {ticket.row.id: ticket.row for ticket, _ in waited if pause_record(ticket.row.queue) in paused}
        handed_back = [self.app.retaining(moves.handed_back(row, now)) for row in held_back.values()]
        return [pair for pair in waited if pair[0].row.id not in held_back], handed_back

    def _settle(self, wanted: list[Move], asking: list[Asking], turnover: Turnover) -> None:
        with self.intake.turn:
            began = time.monotonic()
            settled = self.intake.settle(wanted + [request for _, request in asking])
            self._settling_takes = time.monotonic() - began
        turnover.has_more |= settled.has_released
        unanswered = {pair[0].row.id: pair for pair in asking}
        epoch = time.monotonic() - self.store.clock.estimate() / SECOND
        is_mixed = bool(turnover.tickets)
        for move in settled.moves:
            if move.new.status != ACTIVE:
                turnover.stored.append(move)
            elif pair := unanswered.pop(move.old.id, None):
                ticket = pair[0]
                ticket.row = move.new
                turnover.tickets.append(ticket)
                if ticket.plan.limits and (start_by := read_notes(move.new.notes).start_by):
                    ticket.start_by = epoch + start_by / SECOND
        for ticket, request in unanswered.values():
            if ticket.plan.key is not None:
                turnover.has_more |= self.lobby.give_up_on(request.limits[0].gate)
        if unanswered and (stale := unanswered.keys() - {move.old.id for move in settled.applied}):
            # They were cancelled or came to be awaited since the claim.
            now = self.store.clock.now()
            turnover.stored += self._follow_up([moves.handed_back(unanswered[id][0].row, now) for id in stale])
            turnover.has_more = True
        if asking and is_mixed:
            turnover.tickets.sort(key=lambda ticket: _BY_PLACE.position(ticket.row))

    def _follow_up(self, stale: list[Move]) -> list[Move]:
        """A refused move may have been applied by a call whose reply was lost, or its job cancelled or awaited."""
        wanted = {move.old.id: move for move in stale if move.new.status != ACTIVE}
        rows = self.store.get(list(wanted)) if wanted else {}
        applied = [wanted[job_id] for job_id, row in rows.items() if row.token == wanted[job_id].new.token]

        def try_again(row: Row, now: int) -> Move | None:
            move = wanted[row.id]
            if not _is_same_claim(row, move.old):
                return None
            if not read_notes(row.notes).cancel:
                return moves.rebased(move, row)
            return self.app.retaining(moves.stopped(row, now, attempt=move.new.attempt, started_at=move.new.started_at))

        return applied + decide_and_settle(self.store, list(rows.values()), try_again).moves

    def _admit(self, rows: list[Row], tickets: list[Ticket], asking: list[Asking], quota: Quota | None) -> list[Move]:
        """Add each job to those that may start, or to those that must ask first. Returns the moves of the rest."""
        self._plans.renew()
        plain_plans, lobby, clock = self._plans.plain, self.lobby, self.store.clock
        patience, leeway = time.monotonic() + lobby.patience, round((_LEAST_LEEWAY + self._settling_takes) * SECOND)
        others: list[Move] = []
        strangers: list[Row] = []
        for row in rows:
            plan = plain_plans.get((row.name, row.queue))
            if plan is not None and not (row.options or row.notes):
                tickets.append(Ticket(row, plan))
                continue
            if row.name and row.name not in self.app.tasks:
                strangers.append(row)
                continue
            try:
                notes = read_notes(row.notes)
                ticket = Ticket(row, plan := self._plans.of(row, notes))
                if (plan.once or plan.wary) and quota is not None and not quota.admits(ticket):
                    others.append(self.app.retaining(moves.handed_back(row, clock.estimate(), quota.delay_for(ticket))))
                elif not (plan.must_ask or notes.waits):
                    tickets.append(ticket)
                else:
                    pair = ticket, self._request(row, notes, plan, leeway)
                    if plan.key is None or plan.once or plan.wary or not lobby.holds_back(pair, patience):
                        asking.append(pair)
            except StokerError as error:
                failed = moves.failed_outright(row, error.with_traceback(None), clock.estimate())
                others.append(self.app.retaining(failed))
        if strangers:
            self.lanes.set_aside(strangers, clock.now())
        return others

    def _request(self, row: Row, notes: Notes, plan: Plan, leeway: int) -> gates.Request:
        wanted = plan.limits
        if plan.key is not None:
            key = self.app.tasks[row.name].key_of(plan.key, row.payload)
            shared, own = gates.Limit(gates.key_gate(row.queue, key), plan.key_concurrency), plan.own_limits
            first = (gates.Limit(gates.key_gate(row.queue, key, row.name), shared.most), *wanted[:own]) if own else ()
            wanted = (*first, shared, *wanted[own:])
        return gates.Request(row, row, notes=notes, limits=wanted, least_leeway=leeway)

    def audit(self, ours: Mapping[str, Row], settling: set[str]) -> tuple[dict[str, Row | None], list[Move]]:
        """Compare what we think we hold with the store, and give back what we did not know of.

        Returns the jobs that have changed (the new row, or None if no longer ours), and the moves made.
        """
        self.lobby.forget_all_if_overdue()
        held, settling = self.store.held(self.worker), settling | self.lobby.ids()
        changed = [job_id for job_id, row in ours.items() if held.get(job_id) != row.token]
        strays = [job_id for job_id in held if job_id not in ours and job_id not in settling]
        rows = self.store.get(changed + strays) if changed or strays else {}

        def give_back(row: Row, now: int) -> Move | None:
            if row.status != ACTIVE or row.worker != self.worker:
                return None
            return self.app.retaining(moves.interrupted(row, now, "Its worker lost touch with the store"))

        made = decide_and_settle(self.store, [rows[job_id] for job_id in strays if job_id in rows], give_back).moves
        kept = {job_id: rows[job_id] for job_id in changed if _is_same_claim(rows.get(job_id), ours[job_id])}
        return {job_id: kept.get(job_id) for job_id in changed}, made

    def is_any_pending(self, next_due: int) -> bool:
        """Whether a job that we could run is with some worker, or waits only for a rate."""
        app, queues = self.app, self.lanes.queues
        if not app.settings.keeps_jobs:
            return self.store.may_have_more(self.worker)
        active = self.store.find(Filter(queues, [ACTIVE], list(app.tasks)), Order(), first=1)
        if any(not row.worker.startswith(LEASE_HOLDER) for rows in active for row in rows):
            return True
        rates = [gates.gate_of("task", name, "rate") for name, task in app.tasks.items() if task.options.get("rate")]
        rates += [gates.gate_of("queue", name, "rate") for name in queues]
        return bool(next_due) and any(gate.pilot for gate in limits.read_gates(self.store, rates).values())


def _sorted_out(outcomes: Sequence[Move]) -> tuple[list[Move], list[Move], list[str]]:
    """The moves that an exchange can store, those that must be settled, and the gates that the latter free."""
    plain, tied, freed = list[Move](), list[Move](), list[str]()
    for move in outcomes:
        if move.old.notes and is_tied(move, notes := read_notes(move.old.notes)):
            tied.append(move)
            freed += notes.holds
        else:
            plain.append(move)
    return plain, tied, freed


def _is_same_claim(row: Row | None, claimed: Row) -> bool:
    return (
        row is not None
        and row.status == ACTIVE
        and (row.worker, row.started_at) == (claimed.worker, claimed.started_at)
    )
