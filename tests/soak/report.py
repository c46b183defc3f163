"""The figures and the verdict of a soak."""

from collections import Counter
from dataclasses import dataclass

from .blame import discarded_runs
from .evidence import Case, Evidence
from .invariants import violations_in

_EXAMPLES = 3


def _ending(case: Case) -> str:
    if (case.order.task, case.job.status) == ("once", "failed"):
        return f"failed by on_crash {'after' if case.runs else 'before'} starting"
    return case.job.status


@dataclass
class Report:
    store: str
    seed: int
    seconds: float
    jobs: dict[str, int]
    endings: dict[str, int]
    faults: dict[str, int]
    repeats: dict[str, int]
    violations: dict[str, list[str]]
    logs: str | None = None

    @classmethod
    def of(cls, evidence: Evidence, seed: int, seconds: float) -> Report:
        unanswered = [order for order in evidence.orders if order.id is None]
        jobs = {
            "acknowledged": len(evidence.orders) - len(unanswered),
            "enqueue raised": len(unanswered),
            "of those stored": sum(order.number in evidence.copies_of for order in unanswered),
            "runs": len(evidence.runs),
        }
        endings = Counter(map(_ending, evidence.cases()))
        repeats = Counter(str(fault.kind) if fault else "unexplained" for _, _, fault in discarded_runs(evidence))
        repeats["retry policy"] = sum(
            max(sum(map(job.keeps, runs)) - 1, 0) for _, job, runs in evidence.cases() if len(runs) > 1
        )
        faults = Counter(str(fault.kind) for fault in evidence.faults)
        tallies = [dict(counter.most_common()) for counter in (endings, faults, repeats)]
        return cls(evidence.store, seed, round(seconds, 1), jobs, *tallies, violations_in(evidence))

    def __str__(self) -> str:
        counts = {name: len(found) for name, found in self.violations.items()}
        sections = {"jobs": self.jobs, "endings": self.endings, "faults": self.faults, "repeats": self.repeats}
        lines = [f"Soak on {self.store}, seed {self.seed}, {self.seconds:g} s"]
        for title, tally in (sections | {"violations": counts}).items():
            lines.append(f"  {title:<11}" + (", ".join(f"{name} {n:,}" for name, n in tally.items()) or "none"))
        for name, found in self.violations.items():
            lines += [f"\n{name}: {violation}" for violation in found[:_EXAMPLES]]
        if self.logs:
            lines.append(f"\nThe logs, the ledger, the faults and every violation are in {self.logs}")
        return "\n".join(lines)
