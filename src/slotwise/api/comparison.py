"""What `compare` returns, and its form in JSON."""

from dataclasses import dataclass
from typing import Any, Final, Literal, NamedTuple

import polars as pl

from slotwise.api.results import Replay, Result, machine_of, plain
from slotwise.model.cluster import Cluster
from slotwise.rehearsal.statistics import Summary
from slotwise.rehearsal.trust import Trust

Verdict = Literal["better", "worse", "same"]
"""`same` is no difference beyond noise."""

GROUPS_IN_JSON: Final = 1000


class Change(NamedTuple):
    """One figure of a scenario against the baseline's, over the jobs that run in both."""

    baseline: float
    scenario: float
    """These two are of the replays with the true arrival times."""
    difference: float
    """The scenario less the baseline, on average over all replays, in the figure's own unit."""
    low: float
    high: float
    """The 95% interval of that."""
    relative: float | None
    relative_low: float | None
    relative_high: float | None
    """The same three as parts of the baseline's figure. None if that is 0."""
    verdict: Verdict


class Unmatched(NamedTuple):
    """Jobs that run on one side only."""

    jobs: int
    cpu_seconds: float
    reason: str
    """Why the first of them cannot run on the other side."""


@dataclass(frozen=True)
class Scenario:
    name: str
    settings: dict[str, str]
    """As they were given."""
    cluster: Cluster
    load: float
    summary: Summary
    """What `replay` gives for this scenario."""
    changes: dict[str, Change]
    """For mean_wait, median_wait, p95_wait, p99_wait, max_wait and mean_bounded_slowdown."""
    groups: pl.DataFrame
    """A row for each account, partition and size: `by`, `name`, `jobs`, `baseline_mean_wait`, `mean_wait`,
    likewise `median_wait` and `p95_wait`, and the rest of a `Change` for the mean wait."""
    stranded: Unmatched
    """The jobs that run in the baseline and cannot here."""
    admitted: Unmatched
    """The jobs that run here and cannot in the baseline."""
    notices: tuple[str, ...]

    @property
    def verdict(self) -> Verdict | Literal["incomparable"]:
        """On the mean wait. To turn jobs away shortens the others' waits, which is not called better."""
        if not self.changes:
            return "incomparable"
        verdict = self.changes["mean_wait"].verdict
        is_skewed = {"better": self.stranded.jobs, "worse": self.admitted.jobs, "same": self.stranded.jobs}
        return "incomparable" if is_skewed[verdict] else verdict

    @property
    def losers(self) -> pl.DataFrame:
        """The groups that wait longer beyond noise, by the time that they lose in all."""
        lost = pl.col("difference") * pl.col("jobs")
        return self.groups.filter(verdict="worse").sort(lost, descending=True, maintain_order=True)

    def to_dict(self) -> dict[str, Any]:
        figures = plain(self.summary)
        kinds = self.groups.partition_by("by", as_dict=True, include_key=False)
        return {
            "name": self.name,
            "settings": self.settings,
            "verdict": self.verdict,
            "machine": machine_of(self.cluster),
            "load": self.load,
            **{name: value for name, value in figures.items() if name not in _NOT_IN_JSON},
            "changes": {name: change._asdict() for name, change in self.changes.items()},
            "losers": self.losers.to_dicts(),
            **{f"by_{kind}": rows.head(GROUPS_IN_JSON).to_dicts() for (kind,), rows in kinds.items()},
            "stranded": self.stranded._asdict(),
            "admitted": self.admitted._asdict(),
            "notices": list(self.notices),
        }


_NOT_IN_JSON: Final = ("by_size", "by_user", "first_submit", "last_end")


@dataclass(frozen=True)
class Comparison(Result):
    baseline: Replay
    scenarios: tuple[Scenario, ...]
    shakes: int
    """How many more replays each side had, with shaken arrival times."""
    shake_seconds: int
    """The most by which an arrival moved."""
    seed: int

    @property
    def trust(self) -> Trust | None:
        return self.baseline.trust

    @property
    def best(self) -> Scenario | None:
        """The one that shortens the mean wait most, if any does beyond noise."""
        better = (each for each in self.scenarios if each.verdict == "better")
        return min(better, key=lambda each: each.changes["mean_wait"].difference, default=None)

    def to_dict(self) -> dict[str, Any]:
        baseline = self.baseline.to_dict()
        return {
            **super().to_dict(),
            "best": self.best and self.best.name,
            "scenarios": [each.to_dict() for each in self.scenarios],
            "baseline": baseline,
            "trust": baseline["trust"],
            "shakes": self.shakes,
            "shake_seconds": self.shake_seconds,
            "seed": self.seed,
        }
