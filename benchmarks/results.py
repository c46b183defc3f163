"""Every round's figures, and what could not be measured."""

import statistics
from dataclasses import dataclass, field

from benchmarks.measures import Figures


@dataclass
class Results:
    machine: str
    backlogs: dict[str, int]  # by system
    versions: dict[str, str] = field(default_factory=dict)  # by system or store
    rounds: dict[str, dict[str, dict[str, list[float]]]] = field(default_factory=dict)  # store, system, figure
    problems: list[str] = field(default_factory=list)

    def add(self, store: str, system: str, figures: Figures) -> None:
        for figure, value in figures.items():
            self.rounds.setdefault(store, {}).setdefault(system, {}).setdefault(figure, []).append(value)

    def median(self, store: str, system: str, figure: str) -> float | None:
        values = self.rounds.get(store, {}).get(system, {}).get(figure)
        return statistics.median(values) if values else None
