"""The jobs that a worker holds, and the moves that have yet to reach the store."""

import time
from collections.abc import Callable, Sequence

from stoker.engine import moves
from stoker.engine.formats import read_notes
from stoker.errors import ProcessDied, Unsupported
from stoker.logs import about, quoted, wants_info
from stoker.masking import scrubbed
from stoker.stores.clock import SECOND
from stoker.stores.rows import ACTIVE, CANCELLED, COMPLETED, FAILED, Move
from stoker.worker import protocol
from stoker.worker.execution import judge, timed_out
from stoker.worker.plans import Ticket
lazy from stoker.app import App


class Ledger:
    """`on_change` is called whenever there is something new for the store."""

    def __init__(self, app: App, on_change: Callable[[], None], *, can_isolate: bool) -> None:
        self.tickets: dict[str, Ticket] = {}  # by job id
        self.pending: dict[str, Move] = {}
        self._app, self._clock, self._on_change = app, app.store.clock, on_change
        self._can_isolate = can_isolate

    def take_pending(self) -> list[Move]:
        taken, self.pending = self.pending, {}
        return list(taken.values())

    def restore_pending(self, taken: Sequence[Move]) -> None:
        self.pending = {move.old.id: move for move in taken} | self.pending

    def store_time(self, monotonic: float) -> int:
        return self._clock.estimate() - round((time.monotonic() - monotonic) * SECOND)

    def release(self, ticket: Ticket, move: Move | None) -> None:
        """Let go of a job, with the move that says what became of it."""
        if ticket.is_released:
            return
        ticket.is_released = True
        del self.tickets[ticket.row.id]
        if move is not None:
            self.pending[ticket.row.id] = self._app.retaining(move)
        self._on_change()

    def note_progress(self, job_id: str, percent: int) -> None:
        if ticket := self.tickets.get(job_id):
            ticket.row.progress = percent
            self.pending[job_id] = Move(ticket.row, ticket.row)
            self._on_change()

    def note_outcomes(self, finished: list[Ticket], outcomes: list[protocol.Outcome], *, isolated: bool) -> None:
        tickets, pending, token = self.tickets, self.pending, moves.fresh_token()
        epoch = self.store_time(0)
        for ticket, outcome in zip(finished, outcomes, strict=True):
            if ticket.is_released:
                continue
            row = ticket.row
            began, ended = epoch + int(outcome.began * SECOND), epoch + int(outcome.ended * SECOND)
            if outcome.kind != protocol.DONE:
                self.release(ticket, self._move_for(ticket, outcome, began, ended, isolated))
                continue
            move = pending[row.id] = moves.completed(row, outcome.result, began, ended, token)
            move.drop = ticket.plan.drop_completed if move.new.status == COMPLETED else self._app.retaining(move).drop
            del tickets[row.id]
        self._on_change()

    def _move_for(self, ticket: Ticket, outcome: protocol.Outcome, began: int, ended: int, isolated: bool) -> Move:
        row = ticket.row
        if outcome.verdict is not None:
            return moves.judged(row, outcome.verdict, began, ended)
        if outcome.kind == protocol.SKIPPED:
            return moves.handed_back(row, self._clock.estimate())
        if outcome.kind == protocol.STOPPED:
            return moves.interrupted(row, ended, "Its worker was stopped")
        if self._can_isolate and not isolated:
            return moves.interrupted(row, ended, "Another job held up the event loop", suspect=True)
        return moves.judged(row, judge(self._app, row, timed_out(ticket.plan.timeout)), began, ended)

    def hand_back(self, ticket: Ticket) -> None:
        self.release(ticket, moves.handed_back(ticket.row, self._clock.estimate()))

    def interrupt(self, ticket: Ticket, cause: str, *, suspect: bool) -> None:
        self.release(ticket, moves.interrupted(ticket.row, self._clock.estimate(), cause, suspect=suspect))

    def blame(self, ticket: Ticket, error: Exception, began: float) -> None:
        """The run ended with its process, by its own fault."""
        if ticket.is_released:
            return
        verdict = judge(self._app, ticket.row, error)
        if isinstance(error, Unsupported) or (ticket.plan.once and isinstance(error, ProcessDied)):
            verdict.retry_in = None
        started_at = self.store_time(began) if began > 0 else ticket.row.started_at
        self.release(ticket, moves.judged(ticket.row, verdict, started_at, self._clock.estimate(), crashed=True))


def log_stored(app: App, stored: Sequence[Move]) -> None:
    for move in stored if wants_info(app.logger) else [move for move in stored if move.new.status != COMPLETED]:
        row = move.new
        job, logger = f"{row.name} {row.id}", about(app.logger, row)
        errors = read_notes(row.notes).errors[-1:] if row.notes != move.old.notes else []
        cause = quoted(scrubbed(errors[0].traceback, row.payload)) if errors else ""
        if row.status == COMPLETED:
            logger.info(
                f"{job} completed in {(row.finished_at - row.started_at) / 1000:.1f} ms on attempt {row.attempt}"
            )
        elif row.status == CANCELLED:
            logger.info(f"{job} was cancelled")
        elif row.status == FAILED and errors:
            when = f"for good on attempt {row.attempt}" if move.old.status == ACTIVE else "without running"
            logger.error(f"{job} failed {when}:{cause}")
        elif errors and errors != read_notes(move.old.notes).errors[-1:]:
            wait = max(row.run_at / SECOND - errors[0].at.timestamp(), 0)
            logger.warning(f"{job} failed on attempt {row.attempt}, and runs again in {wait:.1f} s:{cause}")
