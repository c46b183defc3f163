"""Decide what to measure, and measure it in interleaved rounds."""

import sys
import tempfile
from pathlib import Path

from benchmarks import machine
from benchmarks.environments import ROOT, Environment, NotInstalled, install
from benchmarks.measures import MEASURES, Figures, measure_of
from benchmarks.processes import Failed
from benchmarks.report import number
from benchmarks.results import Results
from benchmarks.stores import STORES, Store
from benchmarks.systems import System
from benchmarks.targets import TARGETS
from benchmarks.trial import Trial
from tests.support.servers import MissingServer, ServerFailed

# Not the system's temporary folder: that is often in memory, where a sync costs nothing.
SCRATCH = ROOT / "benchmarks" / ".scratch"

Plan = list[tuple[str, System]]  # a measure, and who takes it


def plan(store: str, stores: list[str], systems: list[System], measures: list[str]) -> Plan:
    """For one store: the chosen measures, and those of the rivals that their targets compare them with."""
    rivals = {
        (measure_of(target.rival_figure), rival)
        for target in TARGETS
        if target.store in stores and target.rival_store == store and measure_of(target.figure) in measures
        for rival in target.rivals
    }
    return [
        (measure, system)
        for measure in MEASURES
        if measure != "drain-isolated" or store == "redis"
        for system in systems
        if store in system.stores and measure in system.measures
        if (store in stores and measure in measures) or (measure, system.name) in rivals
    ]


class Harness:
    def __init__(self, plans: dict[str, Plan], python: str, backlog: int) -> None:
        self._plans = plans
        self._python = python
        self._systems = dict.fromkeys(system for steps in plans.values() for _, system in steps)
        self._environments: dict[System, Environment] = {}
        backlogs = {system.name: system.backlog(backlog) for system in self._systems}
        self.results = Results(machine.describe(), backlogs)

    def run(self, rounds: int) -> None:
        SCRATCH.mkdir(exist_ok=True)
        for system in self._systems:
            self._install(system)
        for name, steps in self._plans.items():
            installed = [(measure, system) for measure, system in steps if system in self._environments]
            try:
                with STORES[name](self._python) as store:
                    self.results.versions[name] = store.version()
                    self._run_rounds(store, installed, rounds)
            except (MissingServer, ServerFailed, NotInstalled) as error:
                self._note_problem(f"{name}: {error}")

    def _install(self, system: System) -> None:
        try:
            environment = install(system, system.python or self._python)
            self.results.versions[system.name] = environment.version()
            self._environments[system] = environment
        except NotInstalled as error:
            self._note_problem(f"{system.name} could not be installed: {error}")

    def _run_rounds(self, store: Store, steps: Plan, rounds: int) -> None:
        for turn in range(1, rounds + 1):
            # Back and forth, so that no system always comes after the same other.
            for measure, system in steps if turn % 2 else reversed(steps):
                label = f"{store.name}, round {turn}: {system.name} {measure}"
                try:
                    figures = self._take(store, system, measure)
                except Failed as error:
                    self._note_problem(f"{label}: {error}")
                else:
                    self.results.add(store.name, system.name, figures)
                    print(label, *(number(*item) for item in figures.items()), file=sys.stderr)

    def _take(self, store: Store, system: System, measure: str) -> Figures:
        backlog = self.results.backlogs[system.name]
        with (
            tempfile.TemporaryDirectory(dir=SCRATCH) as folder,
            store.fresh(Path(folder)) as url,
            Trial(self._environments[system], measure, url, Path(folder), backlog) as trial,
        ):
            trial.start_client()
            return MEASURES[measure].take(trial)

    def _note_problem(self, problem: str) -> None:
        print(problem, file=sys.stderr)
        self.results.problems.append(problem.splitlines()[0])
