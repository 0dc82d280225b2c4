"""What `compare` returns, with its answer in sentences and its form in JSON."""

from dataclasses import dataclass
from typing import Any, Final, Literal, NamedTuple

import polars as pl

from slotwise.common import units
from slotwise.common.text import and_more, counted, listed
from slotwise.model.cluster import Cluster
from slotwise.report.change_words import (
    from_to,
    group_words,
    is_unchanged,
    size_words,
)
from slotwise.report.results import TIMES, Replay, Result, figures_as_json, machine_of
from slotwise.simulator.significance import Change, Verdict
from slotwise.simulator.statistics import Summary
from slotwise.simulator.trust import Trust

GROUPS_IN_JSON: Final = 1000
_NOT_IN_JSON: Final = ("by_size", "by_user", *TIMES)


class Unmatched(NamedTuple):
    """Jobs that run on one side only."""

    jobs: int
    cpu_seconds: float
    reason: str
    """Why the first of them cannot run on the other side."""


@dataclass(frozen=True)
class Scenario:
    """One what-if, held against the baseline."""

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

    @property
    def runs_other_jobs(self) -> bool:
        """If so, its changes are over fewer jobs than its summary or the baseline's."""
        return bool(self.stranded.jobs or self.admitted.jobs)

    @property
    def caveats(self) -> list[str]:
        """Sentences on the jobs that run on one side only."""
        sides = {"can no longer run": self.stranded, "can run only here": self.admitted}
        sentences = [
            f"{counted(jobs, 'job')} ({units.hours(work)} cpu hours) {fate}"
            + (f", such as {reason}." if reason else ".")
            for fate, (jobs, work, reason) in sides.items()
            if jobs
        ]
        return [*sentences, "Changes are over the jobs that run on both sides."] if sentences else []

    @property
    def effect(self) -> str:
        """What it does to the mean wait, and to whom, in plain sentences."""
        if not (mean := self.changes.get("mean_wait")):
            return "No job runs both in the baseline and in the scenario."
        effect = f"goes {from_to(mean.baseline, mean.scenario)} ({size_words(mean)})"
        if is_unchanged(mean._asdict()):
            effect = "does not change"
        elif mean.verdict == "same":
            effect = f"does not clearly change: it {effect}"
        sentences = [f"The mean wait {effect}."]
        if len(losers := self.losers):
            more = and_more(len(losers) - 2, "group")
            names = map(group_words, losers.head(2).to_dicts())
            sentences.append(f"Waits grow for {(', ' if more else ' and ').join(names)}{more}.")
        return " ".join([*sentences, *self.caveats])

    def to_dict(self) -> dict[str, Any]:
        figures = figures_as_json(self.summary)
        kinds = self.groups.partition_by("by", as_dict=True, include_key=False)
        return {
            "name": self.name,
            "settings": self.settings,
            "verdict": self.verdict,
            "effect": self.effect,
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


@dataclass(frozen=True)
class Comparison(Result):
    """A baseline, and what each scenario would change."""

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

    @property
    def answer(self) -> str:
        """That of the best scenario or the only one, with a warning if the baseline is far from reality."""
        if len(self.scenarios) == 1:
            answer = self.scenarios[0].effect
        elif self.best:
            rivals = " and ".join(each.name for each in self._rivals(self.best)[:2])
            close = f", though {rivals} may be as good" if rivals else ""
            answer = f"The best scenario is {self.best.name}{close}: t{self.best.effect[1:]}"
        else:
            answer = "No scenario clearly shortens the mean wait while running all the baseline's jobs"
            nearest = min(self.scenarios, key=rank)
            mean = nearest.changes.get("mean_wait")
            answer += f": with {nearest.name} it changes by {size_words(mean)}." if mean else "."
        return answer + hint(self.trust)

    def _rivals(self, best: Scenario) -> list[Scenario]:
        """The other better ones whose intervals overlap its own, the nearest first."""
        others = [each for each in self.scenarios if each.verdict == "better" and each is not best]
        close = (each for each in others if each.changes["mean_wait"].low <= best.changes["mean_wait"].high)
        return sorted(close, key=lambda each: each.changes["mean_wait"].difference)

    def to_dict(self) -> dict[str, Any]:
        baseline = self.baseline.to_dict()
        return {
            **super().to_dict(),
            "answer": self.answer,
            "best": self.best and self.best.name,
            "scenarios": [each.to_dict() for each in self.scenarios],
            "baseline": baseline,
            "trust": baseline["trust"],
            "learned": baseline["learned"],
            "shakes": self.shakes,
            "shake_seconds": self.shake_seconds,
            "seed": self.seed,
        }


def rank(scenario: Scenario) -> tuple[bool, bool, float]:
    """The best is first, and those with nothing to compare are last."""
    mean = scenario.changes.get("mean_wait")
    return mean is None, scenario.verdict != "better", mean.difference if mean else 0


def hint(trust: Trust | None) -> str:
    """To follow an answer that cannot be trusted."""
    if trust is None or trust.level != "poor":
        return ""
    changed = [name for name in trust.poor_partitions if any(name in each for each in trust.touched)]
    if trust.doubts and not changed:
        return " The history leaves open what held jobs back, so take this as a hint."
    where = f" in partition {listed(changed)}" if changed else ""
    return f" The baseline is far from what really happened{where}, so take this as a hint."
