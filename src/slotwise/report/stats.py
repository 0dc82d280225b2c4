"""What `stats` returns: a period's usage, waits and waste, in sentences and in JSON."""

import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime, time, timedelta, tzinfo
from functools import cached_property
from typing import TYPE_CHECKING, Any, Final

from slotwise.common import units
from slotwise.common.text import counted
from slotwise.inputs.warm_start import DECADE
from slotwise.model.resources import CPUS, MEMORY
from slotwise.model.snapshot import LAST_INSTANT
from slotwise.report.replay import NO_JOBS
from slotwise.report.results import Measured, figures_as_json
from slotwise.report.tables import both_ends
from slotwise.simulator.mending import Mending
from slotwise.simulator.period_usage import PeriodUsage
from slotwise.simulator.statistics import Profile
from slotwise.simulator.waste import LIMIT, REQUESTS, Waste, Waster
from slotwise.slurm.sacct.fields import OF_STEPS

if TYPE_CHECKING:
    from slotwise.simulator.significance import Change

NOUNS: Final = {CPUS: "cpus", MEMORY: "memory", LIMIT: "time"}
"""Of each request."""
LEAST_COVERAGE: Final = 0.5
_REMEDIES: Final = {
    "sacct": f"Export it without -X and with the fields {OF_STEPS}, as `slotwise export` does."
    " Slurm records them only with a JobAcctGatherType.",
    "htcondor": "The ads need RemoteUserCpu and ResidentSetSize, which `condor_history -long` has.",
    "jobcomp": "Slurm's accounting has that: see `slotwise export`.",
    **dict.fromkeys(("csv", "parquet", "frame"), "The columns cpu_seconds and used_memory_mb give that."),
}


@dataclass(frozen=True)
class Stats(Measured):
    """A history as it really ran. The `what_if` is replayed when it is first read, as `to_dict` does."""

    profile: Profile
    """The figures of Maui's profiler."""
    usage: PeriodUsage
    """What was used, and by whom."""
    waste: Waste
    """What was asked for and not used."""
    zone: tzinfo
    """The zone of its dates and months."""
    arguments: str
    """The arguments that give `compare` the same history, as they are typed."""
    mend: Callable[[Waster], Mending] | None = field(repr=False, compare=False)

    @cached_property
    def what_if(self) -> Mending | None:
        """What mending the largest waste would do, or None if there is no waste or none was wanted."""
        return self.mend(self.waste.largest) if self.mend and self.waste.largest else None

    @property
    def answer(self) -> str:
        """The period in a few sentences."""
        return f"{self.headline} {self.details}".strip()

    @property
    def headline(self) -> str:
        summary, usage = self.summary, self.usage
        if self.jobs.is_empty():
            return NO_JOBS
        gpus = f" and {units.hours(usage.gpu_seconds)} GPU hours" if usage.gpu_seconds else ""
        busy = "" if summary.utilization is None else f", with the cpus {summary.utilization:.0%} busy"
        waits = f" Jobs waited {units.duration(summary.mean_wait)} on average." if summary.jobs else ""
        return f"The period had {units.hours(usage.cpu_seconds)} cpu hours{gpus} of work{busy}.{waits}"

    @property
    def details(self) -> str:
        """Who used most, and who wasted most."""
        return " ".join((*self._usage_words(), *self._waste_words()))

    def _usage_words(self) -> Iterator[str]:
        usage = self.usage
        for kind, frame in (("account", usage.by_account), ("user", usage.by_user)):
            if len(frame) > 1 and frame[0, 0] is not None:
                name, share = _short(frame[0, 0]), frame["share"][0]
                yield f"The heaviest {kind}, {name}, had {share:.0%} of the cpu hours."
                break

    def _waste_words(self) -> Iterator[str]:
        known = (each for each in (CPUS, MEMORY) if getattr(self.waste, each).coverage >= LEAST_COVERAGE)
        if used := [f"{getattr(self.waste, each).efficiency:.0%} of the {NOUNS[each]}" for each in known]:
            yield f"Jobs used {' and '.join(used)} that they held."
        if largest := self.waste.largest:
            whose, waste = _whose(largest), largest.waste
            share = f", which is {units.percent(waste.cluster_share)} of the cluster's"
            caveat = "" if self.waste.cpus.coverage and self.waste.memory.coverage else " that is known"
            yield (
                f"The largest waste{caveat} is {NOUNS[largest.request]}: {whose} used"
                f" {units.percent(waste.efficiency)} of what they asked for"
                + (
                    f", and left {amount_words(largest.request, waste.unused)} unused"
                    * (largest.request != LIMIT)
                )
                + f"{share if waste.cluster_share else ''}."
            )

    @property
    def lacking(self) -> str:
        """Sentences on the figures of waste that the history lacks, and how to get them."""
        requests = [each for each in (CPUS, MEMORY) if each == CPUS or "memory_mb" in self.jobs]
        coverages = {each: getattr(self.waste, each).coverage for each in requests}
        if not (few := [each for each in requests if coverages[each] < LEAST_COVERAGE]):
            return ""
        whose = "most jobs" if any(coverages[each] for each in few) else "jobs"
        what = " or ".join("cpu time" if each == CPUS else each for each in few)
        remedy = _REMEDIES.get(self.history.format, "") if whose == "jobs" else ""
        return f"The history does not tell how much {what} {whose} used. {remedy}".strip()

    @property
    def mending_words(self) -> str:
        mending, largest = self.what_if, self.waste.largest
        if not (mending and largest):
            return ""
        condition = f"{_whose(largest)} asked only for the {NOUNS[largest.request]} that they used"
        if mending.problem:
            return f"What if {condition}? That is not known here: {mending.problem}."
        scope = f"all {counted(mending.jobs, 'job')}"
        if mending.since is not None and mending.until is not None:
            dates = self.dates(mending.since, mending.until)
            scope = (
                f"the {mending.jobs:,} jobs of the {units.duration(mending.until - mending.since)} in which"
                f" they met the most waiting{f' ({dates})' if dates else ''}, so not of the whole period"
            )
        doubt = " The replay is far from what really happened, so take it as a hint." * (
            mending.trust == "poor"
        )
        effect = _effect(mending.changes["mean_wait"])
        return f"If {condition}, everyone's mean wait {effect}. That is from replays of {scope}.{doubt}"

    def dates(self, start: int, end: int) -> str:
        """A stretch of the history's clock as a month or as its days. Empty if the history has no dates."""
        epoch = self.history.epoch
        if not DECADE < start + epoch <= end + epoch <= LAST_INSTANT:
            return ""
        first, after = (datetime.fromtimestamp(each + epoch, self.zone) for each in (start, end))
        last = max(first, after - timedelta(seconds=1))
        if all((each.day, each.time()) == (1, time()) for each in (first, after)):
            return " to ".join(dict.fromkeys(f"{each:%B %Y}" for each in (first, last)))
        return " to ".join(dict.fromkeys(f"{each.day} {each:%b %Y}" for each in (first, last)))

    def to_dict(self) -> dict[str, Any]:
        """The document that `--json` prints.

        - `timezone`: The zone of its dates and months.
        - `waste`: The [Waste](json.md#waste), with sentences on what the history is `lacking`. Its `largest`
          has the `user`, the `request` and the keys of the [Unused](json.md#unused) with the largest
          `cluster_share`, among users who left over 5% unused. That is of the limit only if no other is
          known.
        - `what_if`: The [Mending](json.md#mending), with its `answer` in sentences and the `command` that
          compares the whole period. It is null if there is no waste, or with `--no-what-if`.
        """
        epoch, largest = self.history.epoch, self.waste.largest
        usage = figures_as_json(self.usage)
        for row in (usage, *usage["by_month"]):
            row |= {name: row[name] + epoch for name in ("start", "end")}
        waste = figures_as_json(self.waste) | {each: getattr(self.waste, each)._asdict() for each in REQUESTS}
        waste["largest"] = largest and {
            "user": largest.user,
            "request": largest.request,
            **largest.waste._asdict(),
        }
        return {
            **super().to_dict(),
            "answer": self.answer,
            "timezone": str(self.zone),
            "usage": usage,
            "waste": waste | {"lacking": self.lacking or None},
            "what_if": self.what_if and self._mending_as_json(self.what_if),
            "profile": figures_as_json(self.profile),
        }

    def command(self, mending: Mending) -> str:
        """That which compares the whole period."""
        return f"slotwise compare {self.arguments} --vs {shlex.quote(mending.scenario)}"

    def _mending_as_json(self, mending: Mending) -> dict[str, Any]:
        bounds = {"since": mending.since, "until": mending.until}
        return mending._asdict() | {
            **{name: None if each is None else each + self.history.epoch for name, each in bounds.items()},
            "changes": {name: change._asdict() for name, change in mending.changes.items()},
            "problem": mending.problem or None,
            "answer": self.mending_words,
            "command": self.command(mending),
        }


def amount_words(request: str, seconds: float | None) -> str:
    if request == MEMORY:
        return f"{units.gigabyte_hours(seconds)} GB hours"
    return f"{units.hours(seconds)} cpu hours"


def _short(name: str) -> str:
    return both_ends(name, first=20, last=20)


def _whose(waster: Waster) -> str:
    return "the jobs" if waster.user is None else f"the jobs of user {_short(waster.user)}"


def _effect(change: "Change") -> str:
    from slotwise.report.change_words import change_words, interval_words, is_unchanged

    figures = change._asdict()
    if is_unchanged(figures):
        return "would not change"
    verb = {"better": "fall", "worse": "rise", "same": "not clearly change"}[change.verdict]
    return f"would {verb}: {change_words(figures)}, likely {interval_words(figures)}"
