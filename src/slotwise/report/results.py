"""What `replay`, `convert` and `export` return, and its form in JSON."""

from dataclasses import asdict, dataclass, fields, replace
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final, NamedTuple

import polars as pl

from slotwise.formats.config_files import Ignored
from slotwise.formats.history import FOLLOWS, HELD, History, Skipped
from slotwise.inputs.histories import is_export
from slotwise.inputs.period import site_zone
from slotwise.model.cluster import Cluster
from slotwise.model.policy import PRESETS, Policy
from slotwise.model.resources import CPUS, GPUS, MEMORY
from slotwise.model.snapshot import LAST_INSTANT
from slotwise.simulator.statistics import LostWork, Summary, by_class, lost_work
from slotwise.simulator.trust import Trust

if TYPE_CHECKING:
    from slotwise.inputs.learned import Learned, Rule
    from slotwise.simulator.fairness import Fairness

NEVER_RUN_IN_JSON: Final = 1000
TIMES: Final = ("first_submit", "last_end", "utilization_start", "utilization_end")
"""The figures of a summary that are on the history's own clock."""
_EARLIEST_DATE: Final = 10 * 365 * 86_400
"""A history that starts before 1980 counts from a beginning of its own."""


@dataclass(frozen=True)
class Result:
    """What every result says of its input."""

    history: History
    """What was read. Add its `epoch` to the times in frames for Unix time."""
    skipped: dict[str, Skipped]
    """Every record that was left out, in reading or later, by reason."""
    no_effect: tuple[str, ...]
    """The fields that held values but changed nothing."""
    notices: tuple[str, ...]
    """What was assumed or repaired."""

    def to_dict(self) -> dict[str, Any]:
        """The document that `--json` prints.

        - `source`: The history's name.
        - `format`: The history's format.
        - `skipped`: By reason, how many records were left out. `replay` adds the jobs that can never run, and
          `stats` those with no start time.
        - `skipped_details`: By reason, the [Skipped](json.md#skipped) records.
        """
        return {
            "source": self.history.source,
            "format": self.history.format,
            "skipped": {reason: records.count for reason, records in self.skipped.items()},
            "skipped_details": {reason: asdict(records) for reason, records in self.skipped.items()},
            "no_effect": list(self.no_effect),
            "notices": list(self.notices),
        }


class LearnedRules(NamedTuple):
    """What was learned from a history's real start times."""

    rules: "tuple[Rule, ...]"
    """The rules."""
    chains: int
    """The jobs that waited for the end of their user's earlier job."""
    holds: int
    """The jobs that were held."""
    unexplained: int
    """The jobs that waited for more than the rules, and are neither."""
    doubts: tuple[str, ...]
    """Sentences on rules that the history neither shows nor rules out."""

    @classmethod
    def of(cls, learned: "Learned") -> "LearnedRules":
        sure = learned.explained
        counts = (sure[FOLLOWS].count(), sure[HELD].count(), len(learned.delays) - len(sure))
        return cls(learned.rules, *counts, learned.doubts)

    def to_dict(self) -> dict[str, Any]:
        return self._asdict() | {
            "rules": [each.to_dict() for each in self.rules],
            "doubts": list(self.doubts),
        }


@dataclass(frozen=True)
class Measured(Result):
    """A schedule and its summary. The `fairness` is worked out when it is first read."""

    cluster: Cluster | None
    """The cluster, or None if nothing tells the machine's size."""
    jobs: pl.DataFrame
    """A row for each finished job or array task, as in [the jobs file](formats.md#the-jobs-file)."""
    summary: Summary
    """The figures, with times on the history's own clock."""

    @property
    def machine(self) -> dict[str, int | None]:
        """The cluster's `nodes`, `cpus`, `memory_mb` and `gpus`."""
        return machine_of(self.cluster or Cluster(()))

    @cached_property
    def fairness(self) -> "Fairness":
        """Who got less than their due."""
        from slotwise.simulator.fairness import fairness

        return fairness(self.jobs, self.cluster, self.history.since, self.history.until)

    def to_dict(self) -> dict[str, Any]:
        """The document that `--json` prints.

        Its figures are the keys of a [Summary](json.md#summary), and `--fairness` adds the key
        [`fairness`](json.md#fairness).
        """
        figures = figures_as_json(self.summary)
        figures |= {name: figures[name] + self.history.epoch for name in TIMES if figures[name] is not None}
        return {**super().to_dict(), "machine": self.machine, **figures}


@dataclass(frozen=True)
class Replay(Measured):
    """A history as the engine scheduled it."""

    cluster: Cluster
    """The cluster that was used."""
    never_run: pl.DataFrame
    """The `job_id`, `line`, `reason` and `detail` of each job that can never run. JSON has the first
    {NEVER_RUN_IN_JSON}.
    """
    ignored: tuple[Ignored, ...]
    """All that a slurm.conf or maui.cfg says in vain."""
    shares: pl.DataFrame
    """For each class that had work: its mean `share` of the cluster, and its `due`. Empty without classes."""
    preemptions: pl.DataFrame
    """The `job_id`, any `task`, `user`, `class`, `start`, `end` and `cpus` of each preempted attempt."""
    trust: Trust | None
    """The simulated waits against the real ones. None if the history has no start times."""
    learned: LearnedRules | None = None
    """What was learned, or None if nothing was to be."""

    @property
    def by_class(self) -> pl.DataFrame:
        """A row for each `class` that had work, with its `policy`, `priority` and `weight`, the figures of
        `by_user`, its `preemptions` and its `lost_cpu_seconds`. `share` is the mean part of the cluster that
        it held, and for a fair-share class `due` is the part that it was entitled to.
        """
        return by_class(self.shares, self.jobs, self.preemptions)

    @property
    def lost_work(self) -> LostWork:
        """The preempted attempts. JSON has null without classes."""
        return lost_work(self.preemptions, self.summary.cpu_seconds)

    @property
    def nearest_preset(self) -> tuple[str, tuple[str, ...]]:
        """The preset that the policy is most like, or in a tie the default, and where it differs."""
        policy = self.cluster.policy
        if policy.slurm:
            return "slurm", ()
        differences = {
            name: _differences(preset, policy)
            for name, preset in PRESETS.items()
            if policy.priority.fair_share or not preset.priority.fair_share
        }
        return min(differences.items(), key=lambda item: (len(item[1]), item[0] != "easy"))

    @property
    def policy_words(self) -> str:
        name, changes = self.nearest_preset
        if name == "slurm":
            return "Slurm's policy"
        own = ", ".join(change.replace("_", " ") for change in changes)
        return f"the {name} policy" + (f", with its own {own}" if own else "")

    @property
    def policy_name(self) -> str:
        name, changes = self.nearest_preset
        return "custom" if changes else name

    def to_dict(self) -> dict[str, Any]:
        """The document that `--json` prints.

        - `policy`: Each setting of the policy, its nearest preset as `based_on`, and its `name`, which is
          `custom` if it is no preset.
        """
        has_classes = bool(self.cluster.sharing.classes)
        policy = asdict(replace(self.cluster.policy, slurm_limits=None), dict_factory=_with_sets_as_lists)
        del policy["slurm_limits"]  # the cluster's accounting, which is no setting of the policy
        return {
            **super().to_dict(),
            "policy": {
                "name": self.policy_name,
                "based_on": self.nearest_preset[0],
                **policy,
            },
            "trust": self.trust and self.trust.to_dict(),
            "learned": self.learned and self.learned.to_dict(),
            "by_class": self.by_class.to_dicts() if has_classes else [],
            "lost_work": asdict(self.lost_work) if has_classes else None,
            "ignored": [each._asdict() for each in self.ignored],
            "never_run": self.never_run.head(NEVER_RUN_IN_JSON).to_dicts(),
        }


def _with_sets_as_lists(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    return {name: sorted(value) if isinstance(value, frozenset) else value for name, value in pairs}


@dataclass(frozen=True)
class Conversion(Result):
    """A history that was written in another format."""

    out: str
    """The path that was written."""
    is_cluster: bool
    """Whether the inferred cluster was written, in place of the jobs."""
    lost: tuple[str, ...]
    """The columns that held values for which the new format has no place."""

    def to_dict(self) -> dict[str, Any]:
        """The document that `--json` prints.

        - `jobs`: How many jobs were written.
        """
        return {"jobs": len(self.history.jobs), "out": self.out, "lost": list(self.lost), **super().to_dict()}


@dataclass(frozen=True)
class Exported:
    """What was saved of a Slurm's period."""

    folder: str
    """The folder."""
    since: int
    """The period's start."""
    until: int
    """The period's end."""
    jobs: int
    """The jobs that lasted into the period."""
    steps: int
    """The steps."""
    files: tuple[str, ...]
    """The names of the files."""
    missing: tuple[str, ...]
    """Whole sentences on what Slurm did not give."""
    anonymized: bool
    """Whether names and dates were replaced."""

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"files": list(self.files), "missing": list(self.missing)}


def source_name(result: Result) -> str:
    """The last part of the history's path, which for an export is its folder."""
    path = Path(result.history.source)
    if is_export(path.parent):
        from slotwise.slurm.export import JOBS  # slow to load

        if path.name.removesuffix(".gz") == JOBS:
            return path.resolve().parent.name
    return path.name


def machine_of(cluster: Cluster) -> dict[str, int | None]:
    """The totals of the nodes in service. Those that are not stated are None."""
    nodes = 0 if cluster.is_pool else sum(node.available for node in cluster.nodes)
    totals = {
        "cpus": cluster.total(CPUS),
        "memory_mb": cluster.total(MEMORY),
        "gpus": cluster.total(GPUS),
    }
    return {name: total or None for name, total in {"nodes": nodes, **totals}.items()}


def first_date(result: Measured, first: int, last: int) -> datetime | None:
    """When a stretch of the history's own clock began, in the cluster's zone. None if it has no dates."""
    epoch = result.history.epoch
    zone = site_zone(result.history, result.cluster.timezone if result.cluster else None)
    has_dates = epoch + first >= _EARLIEST_DATE and epoch + last <= LAST_INSTANT
    return datetime.fromtimestamp(epoch + first, zone) if has_dates else None


def _differences(preset: Policy, policy: Policy) -> tuple[str, ...]:
    """The limits that are kept from a Slurm's accounting count as `limits`."""
    differs = {each.name: getattr(preset, each.name) != getattr(policy, each.name) for each in fields(Policy)}
    kept = policy.accounting()
    differs["limits"] |= bool(kept and (kept.associations or kept.qos))
    return tuple(name for name in differs if differs[name] and name != "slurm_limits")


def figures_as_json(figures: object) -> dict[str, Any]:
    return {
        name: value.to_dicts() if isinstance(value, pl.DataFrame) else value
        for name, value in vars(figures).items()
    }
