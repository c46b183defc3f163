"""A worker's processes: starting and replacing them, and dealing with their timeouts and deaths."""

import asyncio
import os
import socket
import time
from collections.abc import Callable, Coroutine
from typing import Any

from stoker.checks import as_datetime
from stoker.engine.records import RunningInfo
from stoker.errors import ConfigError, ProcessDied
from stoker.logs import about, quoted
from stoker.observe.catalogue import DEATHS
from stoker.stores.rows import Row
from stoker.worker import child, protocol
from stoker.worker.config import WorkerConfig
from stoker.worker.execution import timed_out
from stoker.worker.ledger import Ledger
from stoker.worker.pace import MOST_AHEAD, Pace
from stoker.worker.plans import Ticket
from stoker.worker.protocol import Board
from stoker.worker.stations import Station
lazy from stoker.app import App

_TIME_TO_HEED_CANCEL = 0.5
_IDLE_LIFE = 60.0
_TIME_TO_TIDY = 30.0
_TIME_TO_START = 60.0
_MOST_STARTING = max(os.process_cpu_count() or 1, 2)


def cells_for(config: WorkerConfig) -> int:
    return config.concurrency + MOST_AHEAD


def _time_allowed(ticket: Ticket) -> float:
    return ticket.plan.timeout + _TIME_TO_HEED_CANCEL * ticket.plan.is_async


class Crew:
    """`address` is where a new process finds the app, if one can. `on_change` follows every change of capacity."""

    def __init__(
        self,
        app: App,
        config: WorkerConfig,
        address: str | None,
        ledger: Ledger,
        pace: Pace,
        spawn: Callable[[Coroutine[Any, Any, None]], object],
        on_change: Callable[[], None],
    ) -> None:
        self.stations: list[Station] = []
        self.is_stopping = False
        self.is_cut_short = False
        self.started: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._app, self._config, self._address = app, config, address
        self._ledger, self._pace, self._spawn, self._on_change = ledger, pace, spawn, on_change
        self._shared_wanted = config.processes
        self._is_dismissed = False
        self._no_start_before = 0.0
        self._failed_starts = 0
        self._measured_at = 0.0
        self._staffed_at = time.monotonic()
        self._events: list[tuple[str, Row]] = []

    # Starting.

    def adopt(self, channel: socket.socket, board: Board) -> None:
        """Use a runner inside this process, in place of shared children."""
        self._shared_wanted = 0
        self._attend(Station(self, board, None, isolated=False), channel)

    def _attend(self, station: Station, channel: socket.socket) -> None:
        self.stations.append(station)
        self._spawn(station.attend(channel))

    def _launch(self, *, isolated: bool) -> None:
        if self._is_dismissed or time.monotonic() < self._no_start_before or (isolated and self.is_cut_short):
            return
        cells = 1 if isolated else cells_for(self._config)
        try:
            process, channel, board = child.launch(self._app, self._config, self._address, cells)
        except OSError as error:
            self._start_failed(str(error))
        else:
            self._attend(Station(self, board, process, isolated=isolated), channel)

    def staff(self) -> None:
        """Start the shared processes that are missing."""
        on_duty = sum(not (station.is_isolated or station.is_retiring) for station in self.stations)
        # While stopping, one is needed only to raise the last events.
        wanted = min(self._shared_wanted, len(self._events), 1) if self.is_stopping else self._shared_wanted
        for _ in range(wanted - on_duty):
            self._launch(isolated=False)

    def grow_pool(self, wanted: int) -> None:
        """Have this many isolated processes on their way, as far as the machine can start them at once."""
        starting = sum(station.is_isolated and not station.was_ready for station in self.stations)
        for _ in range(min(wanted, _MOST_STARTING) - starting):
            self._launch(isolated=True)

    def on_ready(self, station: Station) -> None:
        self._failed_starts = 0
        if not self.started.done() and all(other.was_ready for other in self.stations):
            self.started.set_result(None)
        self.announce([])
        self._on_change()

    def _start_failed(self, reason: str) -> None:
        if not self.started.done():
            self.started.set_exception(ConfigError(f"The worker's process could not start:{quoted(reason)}"))
            return
        pause = min(0.25 * 2**self._failed_starts, 30)
        self._failed_starts = min(self._failed_starts + 1, 10)
        self._no_start_before = time.monotonic() + pause
        self._app.logger.error(f"A process could not start. Trying again in {pause:g} s:{quoted(reason)}")

    # What the processes report.

    def on_report(self, station: Station, report: protocol.Report) -> None:
        if report.metrics:
            self._app.metrics.registry.merge(report.metrics)
        for job_id, percent in report.progress:
            self._ledger.note_progress(job_id, percent)
        for cell in report.overdue:
            if cell in station.tickets:
                station.tickets[cell].is_overdue = True
        if outcomes := report.outcomes:
            finished = [station.vacate(outcome.cell) for outcome in outcomes]
            self._ledger.note_outcomes(finished, outcomes, isolated=station.is_isolated)
            run_times = [outcome.ended - outcome.began for outcome in outcomes if outcome.began]
            if len(run_times) < len(outcomes):
                self._pace.note_lapse()
            if not finished[0].plan.once:  # those are never claimed ahead
                self._pace.note_finished(len(run_times), sum(run_times))
            station.idle_since = time.monotonic()
            self._recycle_if_worn(station, measure=station.is_isolated)
            self._on_change()

    def on_exit(self, station: Station) -> None:
        self.stations.remove(station)
        ending = station.cause_of_exit()
        if not station.was_ready:
            if not self.is_stopping:
                self._start_failed(station.failure or f"It {ending}.")
        elif station.failure:
            self._app.logger.error(f"The lifespan of {station} failed:{quoted(station.failure)}")
        elif not station.was_killed and (station.tickets or not station.was_told_to_stop):
            self._app.logger.error(f"{str(station).capitalize()} {ending}.")
            self._app.metrics.registry.record(DEATHS, (), 1)

        for cell, ticket in station.tickets.items():
            mark = station.board.marks[cell]
            if mark in (protocol.UNTOUCHED, protocol.PASSED_OVER):
                self._ledger.hand_back(ticket)
            elif ticket.is_overdue:
                self._ledger.blame(ticket, timed_out(ticket.plan.timeout), mark)
            elif self.is_cut_short:
                self._ledger.interrupt(ticket, "Its worker was stopped", suspect=False)
            elif station.is_isolated and not station.board.stop_flags[cell]:
                self._ledger.blame(ticket, ProcessDied(f"The job's process {ending}."), mark)
            else:
                self._ledger.interrupt(ticket, f"Its process {ending}", suspect=True)
        self._pace.note_lapse()
        self.staff()
        self._on_change()

    def announce(self, events: list[tuple[str, Row]]) -> None:
        self._events += events
        shared = [station for station in self.stations if station.takes_jobs and not station.is_isolated]
        if self._events and shared:
            min(shared, key=lambda station: len(station.tickets)).send(protocol.Announce(self._events))
            self._events = []

    @property
    def has_events(self) -> bool:
        return bool(self._events) and not self._failed_starts and self._shared_wanted > 0

    def fault(self, patience: float) -> str:
        """Why none of the shared processes could start a job, unless that is because they are full."""
        on_duty = [station for station in self.stations if station.takes_jobs and not station.is_isolated]
        if not on_duty:
            is_overdue = time.monotonic() - self._staffed_at > max(patience, _TIME_TO_START)
            return "The worker has no process to run jobs in." if self._failed_starts or is_overdue else ""
        now = self._staffed_at = time.monotonic()
        for station in on_duty:
            if now - station.board.pulse[0] < patience:
                return ""
            if sum([station.board.marks[cell] > 0 for cell in station.tickets]) >= self._config.concurrency:
                return ""
        return f"The event loop of {on_duty[0]} has been blocked for {now - on_duty[0].board.pulse[0]:.0f} s."

    def running(self) -> list[RunningInfo]:
        return [
            RunningInfo(ticket.row.id, ticket.row.name, ticket.row.queue, as_datetime(self._ledger.store_time(mark)))
            for station in self.stations
            for cell, ticket in station.tickets.items()
            if (mark := station.board.marks[cell]) > 0
        ]

    # Keeping order.

    def halt(self, tickets: list[Ticket]) -> None:
        """Stop the runs of these jobs, as far as each can be stopped."""
        halted = set(map(id, tickets))
        for station in self.stations:
            for cell, ticket in station.tickets.items():
                if id(ticket) in halted:
                    station.board.stop_flags[cell] = 1
                    if station.is_isolated:
                        station.kill()
                    else:
                        station.send(protocol.Cancel(cell))

    def dismiss(self, within: float) -> None:
        """Stop every process, and start no other, as a late claim or the event of a late outcome would."""
        self._is_dismissed = True
        for station in self.stations:
            station.stop(within)

    def inspect(self) -> None:
        """Called many times a second."""
        now = time.monotonic()
        measures = self._config.max_memory is not None and now - self._measured_at > 1
        self._measured_at = now if measures else self._measured_at
        pool = [station for station in self.stations if station.is_isolated and not station.is_retiring]
        for station in list(self.stations):
            if station.tickets:
                self._check_deadlines(station, now)
            elif station in pool[1:] and station.was_ready and now - station.idle_since > _IDLE_LIFE:
                station.stop(_TIME_TO_TIDY)
            self._recycle_if_worn(station, measure=measures)
            if station.kill_at is not None and now > station.kill_at:
                station.kill()
        self.staff()

    def _check_deadlines(self, station: Station, now: float) -> None:
        marks, has_lapsed = station.board.marks, False
        for cell, ticket in station.tickets.items():
            mark = marks[cell]
            if mark == protocol.UNTOUCHED and now > ticket.start_by + 0.01 and not ticket.is_released:
                self._ledger.hand_back(ticket)
                has_lapsed = True
            elif mark > 0 and ticket.plan.timeout and now > mark + _time_allowed(ticket):
                self._kill_for(station, ticket, holds_loop=station.board.on_loop[0] == cell + 1)
        if has_lapsed:
            self._pace.note_lapse()
            station.send(protocol.Batch(station.slots))

    def _kill_for(self, station: Station, ticket: Ticket, *, holds_loop: bool) -> None:
        if station.process is None:
            return
        # A coroutine may be late only because a neighbour holds the loop. Then it is merely a suspect.
        ticket.is_overdue |= station.is_isolated or holds_loop
        if not (station.was_killed or station.is_isolated):
            about(self._app.logger, ticket.row).warning(
                f"{ticket.row.name} {ticket.row.id} is past its timeout and cannot be cancelled. Killing {station}."
            )
        station.kill()

    def _recycle_if_worn(self, station: Station, *, measure: bool) -> None:
        most_jobs, most_memory = self._config.max_jobs, self._config.max_memory
        if not station.is_retiring and station.process is not None:
            is_worn = most_jobs is not None and station.jobs_sent >= most_jobs
            # Only after it has worked, or a limit below its size at start would replace it for ever.
            if most_memory is not None and station.jobs_sent and measure:
                is_worn = is_worn or station.memory() > most_memory
            if is_worn:
                self._app.logger.info(f"Replacing {station} after {station.jobs_sent:,} jobs.")
                station.is_retiring = True
                self.staff()
        if station.is_retiring and not station.tickets and station.kill_at is None:
            station.stop(_TIME_TO_TIDY)
