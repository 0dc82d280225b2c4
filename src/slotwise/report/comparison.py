"""What `compare` returns, with its answer in sentences and its form in JSON."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Final, Literal, NamedTuple

import polars as pl

from slotwise.common import units
from slotwise.common.text import and_more, counted
from slotwise.inputs.job_groups import ALL_JOBS, JobGroup
from slotwise.inputs.long_jobs import NONE_CLIPPED, Clipped
from slotwise.model.cluster import Cluster
from slotwise.report.change_words import course_words, group_words, size_words, verdict_words
from slotwise.report.results import TIMES, Replay, Result, figures_as_json, machine_of
from slotwise.simulator.costs import RunningCost
from slotwise.simulator.dominant_users import MOST, DominantUser
from slotwise.simulator.figures import MEAN_WAIT, Figure
from slotwise.simulator.significance import LEAST_OVERALL, Change, Verdict
from slotwise.simulator.statistics import Summary
from slotwise.simulator.trust import Trust, partition_words

GROUPS_IN_JSON: Final = 1000
GROUPS_IN_SENTENCE: Final = 2
LEAST_LOSS: Final = 0.005
"""A smaller change in the share of the cpus that preempted attempts held is not told."""
_NOT_IN_JSON: Final = ("by_size", "by_user", *TIMES)


class Unmatched(NamedTuple):
    """Jobs that run on one side only."""

    jobs: int
    """How many there are."""
    cpu_seconds: float
    """Their work."""
    reason: str
    """Why the first of them cannot run on the other side."""


class BoughtFor(NamedTuple):
    """The jobs that a scenario's new hardware is for."""

    group: JobGroup
    change: Change | None
    """In their mean wait. None if none of them runs on both sides."""

    @property
    def shortfall(self) -> str:
        """How they are left, unless that is clearly better off."""
        if not self.change or self.change.verdict == "better":
            return ""
        if self.change.verdict == "worse":
            return "worse off"
        if self.change.high < 0:
            return "hardly better off"
        may_gain = self.change.low < -LEAST_OVERALL * self.change.baseline
        return "not clearly better off" if may_gain else "no better off"


@dataclass(frozen=True)
class Scenario:
    """One what-if, held against the baseline."""

    name: str
    """Its name."""
    settings: dict[str, str]
    """Its keys, as they were given."""
    cluster: Cluster
    """The cluster that was replayed."""
    load: float
    """How fast its jobs arrive, where 1 is as they did."""
    summary: Summary
    """What `replay` gives for this scenario."""
    changes: dict[str, Change]
    """The changes in `mean_wait`, `median_wait`, `p95_wait`, `p99_wait`, `max_wait`, `mean_bounded_slowdown`
    and the figure of `rank_by`.
    """
    groups: pl.DataFrame
    """The rows that JSON has as `by_account` and the like, with their kind in the column `by`."""
    stranded: Unmatched
    """The jobs that run in the baseline and cannot here."""
    admitted: Unmatched
    """The jobs that run here and cannot in the baseline."""
    notices: tuple[str, ...]
    """What was assumed in it."""
    rank_by: Figure = MEAN_WAIT
    """The figure that decides its verdict."""
    bought_for: tuple[BoughtFor, ...] = ()
    """For each `group` that its new hardware is for, the `change` in its mean wait."""
    dominant_users: tuple[DominantUser, ...] = ()
    """Up to two users who have most of the waiting or of its change, among the jobs that `rank_by` is of."""
    untouched: tuple[JobGroup, Change] | None = None
    """If it changes the jobs of one group: the others, and the change in their mean wait."""
    baseline_lost: float = 0.0
    """The baseline's `lost_utilization`."""
    clipped: Clipped = NONE_CLIPPED
    """The jobs that `long_jobs=clip` ends early."""
    cost: RunningCost | None = None
    """What its nodes cost to run, if prices are given."""
    baseline_cost: RunningCost | None = None
    """The same for the baseline."""

    @property
    def change(self) -> Change | None:
        """That in `rank_by`, if any of its jobs runs on both sides."""
        return self.changes.get(self.rank_by.key)

    @property
    def verdict(self) -> Verdict | Literal["incomparable"]:
        """How it does on `rank_by`. It is `incomparable` if it turns jobs away or clips them and is not
        worse, if it admits jobs and is worse, or if no job runs on both sides.
        """
        if not self.change:
            return "incomparable"
        less_work = self.stranded.jobs or self.clipped.jobs
        is_skewed = {"better": less_work, "worse": self.admitted.jobs, "same": less_work}
        return "incomparable" if is_skewed[self.change.verdict] else self.change.verdict

    @property
    def winners(self) -> pl.DataFrame:
        """The groups that clearly wait less, by the time that they gain in all. A row is as in `by_account`,
        with its kind in `by`.
        """
        return self._groups("better")

    @property
    def losers(self) -> pl.DataFrame:
        """The same for those that clearly wait longer."""
        return self._groups("worse")

    def _groups(self, verdict: Verdict) -> pl.DataFrame:
        seconds = pl.col("difference").abs() * pl.col("jobs")
        return self.groups.filter(verdict=verdict).sort(seconds, descending=True, maintain_order=True)

    def names_of(self, groups: pl.DataFrame) -> list[str]:
        """The most telling first: GPU and large-memory jobs, and last a group that has every job."""
        everyone = self.groups.filter(by="size")["jobs"].sum()
        telling = groups.sort(pl.col("jobs") == everyone, pl.col("by") != "need", maintain_order=True)
        return [group_words(each) for each in telling.select("by", "name").to_dicts()]

    @property
    def runs_other_jobs(self) -> bool:
        """If so, its changes are over fewer jobs than its summary or the baseline's."""
        return bool(self.stranded.jobs or self.admitted.jobs)

    @property
    def unserved(self) -> list[BoughtFor]:
        """Those that gain nothing clear. Hardware that lets more jobs run has served without that."""
        return [each for each in self.bought_for if each.shortfall and not self.admitted.jobs]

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
        sentences += ["Changes are over the jobs that run on both sides."] * bool(sentences)
        jobs, work = self.clipped
        return sentences + [f"Clipping {counted(jobs, 'job')} loses {units.hours(work)} cpu hours."] * bool(
            jobs
        )

    @property
    def cost_words(self) -> list[str]:
        """Sentences on its power and its rented nodes."""
        new, old, sentences = self.cost, self.baseline_cost, []
        if new and new.kwh is not None:
            sentences.append(f"Its nodes draw {_amount(new.kwh, old and old.kwh, ' kWh')} in 30 days.")
        if new and new.power is not None:
            sentences.append(f"That costs {_amount(new.power, old and old.power)}.")
        if new and (new.rented_hours or (old and old.rented_hours)):
            hours, rent = units.count(new.rented_hours), _amount(new.rent, old.rent if old else None)
            sentences.append(f"In 30 days it rents {hours} node hours, for {rent}.")
        return sentences

    @property
    def qualifications(self) -> list[str]:
        """Sentences on what the change in `rank_by` hides."""
        if not self.change:
            return []
        mean = self.changes[MEAN_WAIT.key]
        is_costly = self.rank_by != MEAN_WAIT and mean.verdict == "worse"
        overall = [f"The mean wait of all jobs {course_words(mean)}."] * is_costly
        purchases = map(self._purchase_words, sorted(self.bought_for, key=lambda each: not each.shortfall))
        return [*filter(None, purchases), *overall, *self._others_words(), *self._loss_words()]

    def _others_words(self) -> Iterator[str]:
        if self.untouched:
            yield f"For {self.untouched[0].words}, the mean wait {course_words(self.untouched[1])}."
        else:
            yield from self._dominance_words()

    def _loss_words(self) -> Iterator[str]:
        old, new = self.baseline_lost, self.summary.lost_utilization or 0
        if abs(new - old) >= LEAST_LOSS:
            course = f"from {units.percent(old)} to {units.percent(new)}"
            yield f"Preempted work that is lost goes {course} of the cpus' time."

    def _purchase_words(self, each: BoughtFor) -> str:
        if not each.change:
            return f"The new hardware is for {each.group.words}, and none of those ran in the baseline."
        jobs, course = f"{each.group.words}, which the new hardware is for,", course_words(each.change)
        is_told = self.rank_by == Figure(each.group)
        if each not in self.unserved:
            return "" if is_told else f"For {jobs} the mean wait {course}."
        opening = f"But {jobs}" if self.verdict == "better" else jobs[0].upper() + jobs[1:]
        return f"{opening} are {each.shortfall}{'' if is_told else f': their mean wait {course}'}."

    def _dominance_words(self) -> Iterator[str]:
        """Somebody always has most of a change that is noise, so that is not told."""
        assert self.change
        whose = "" if self.rank_by.group == ALL_JOBS else f" of {self.rank_by.group.words}"
        for each in self.dominant_users:
            shares = [f"{each.share_of_waiting:.0%} of the waiting{whose}"] * (each.share_of_waiting > MOST)
            if each.share_of_change > MOST and {self.change.verdict, each.others.verdict} != {"same"}:
                way = "gained" if each.mean_wait < each.baseline_mean_wait else "lost"
                shares.append(f"{each.share_of_change:.0%} of the time {way}{whose and ' by them'}")
            others = f"but {each.user}" if len(self.dominant_users) > 1 else "else"
            if shares:
                yield (
                    f"User {each.user} alone has {' and '.join(shares)}."
                    f" For everyone {others} the mean wait {verdict_words(each.others)}."
                )

    @property
    def effect(self) -> str:
        """What it does to `rank_by`, and to whom, in plain sentences."""
        if not self.changes:
            return "No job runs both in the baseline and in the scenario."
        if self.change:
            sentences = [f"The {self.rank_by.label} {verdict_words(self.change, self.rank_by)}."]
        else:
            sentences = [f"None of the {self.rank_by.group.words} runs on both sides."]
        sentences += self.qualifications
        for way, groups in (("shrink", self.winners), ("grow", self.losers)):
            if names := self.names_of(groups)[:GROUPS_IN_SENTENCE]:
                more = and_more(len(groups) - len(names), "group")
                sentences.append(f"Waits {way} for {(', ' if more else ' and ').join(names)}{more}.")
        return " ".join([*sentences, *self.caveats, *self.cost_words])

    def to_dict(self) -> dict[str, Any]:
        """One of the `scenarios` of `--json`.

        It has the figures of a [Summary](json.md#summary), without its times and tables.

        - `machine`: Its cluster's `nodes`, `cpus`, `memory_mb` and `gpus`.
        - `bought_for`: For each `group` that new hardware is for, the [`change`](json.md#change-in-a-figure)
          in its mean wait. GPUs are for GPU jobs, and memory for large-memory jobs. Other nodes are for the
          jobs of their partitions.
        - `untouched`: If it changes the jobs of one group, the others' `group` and the `change` in their mean
          wait.
        - `by_need`, `by_account`, `by_partition`, `by_size`, `by_user`, `by_class`: Where they apply, the
          {GROUPS_IN_JSON} largest groups. A row has `name`, `jobs`, `mean_wait`, `median_wait`, `p95_wait`,
          `baseline_mean_wait`, `baseline_median_wait`, `baseline_p95_wait`, and the change in the mean wait
          from `difference` on. The needs are `gpu` and `large_memory`. Users come with fewer than two
          accounts, and classes with fewer than two accounts or partitions.
        """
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
            "winners": self.winners.to_dicts(),
            "losers": self.losers.to_dicts(),
            "bought_for": [
                {"group": group.key, "change": change and change._asdict()}
                for group, change in self.bought_for
            ],
            "dominant_users": [
                each._asdict() | {"others": each.others._asdict()} for each in self.dominant_users
            ],
            **{f"by_{kind}": rows.head(GROUPS_IN_JSON).to_dicts() for (kind,), rows in kinds.items()},
            "stranded": self.stranded._asdict(),
            "admitted": self.admitted._asdict(),
            "untouched": self.untouched
            and {"group": self.untouched[0].key, "change": self.untouched[1]._asdict()},
            "clipped": self.clipped._asdict(),
            "cost": self.cost and self.cost._asdict(),
            "baseline_cost": self.baseline_cost and self.baseline_cost._asdict(),
            "notices": list(self.notices),
        }


@dataclass(frozen=True)
class Comparison(Result):
    """A baseline, and what each scenario would change."""

    baseline: Replay
    """The replay of the baseline."""
    scenarios: tuple[Scenario, ...]
    """The scenarios, in the order in which they were given."""
    shakes: int
    """How many more replays each side had, with shaken arrival times."""
    shake_seconds: int
    """The most by which an arrival moved."""
    seed: int
    """The seed of the shakes."""
    rank_by: Figure = MEAN_WAIT
    """The figure that ranks, whose `key` is its text."""

    @property
    def trust(self) -> Trust | None:
        """How far to trust the baseline, in the partitions that the scenarios change."""
        return self.baseline.trust

    @property
    def ranked(self) -> list[Scenario]:
        """The best is first, and those with nothing to compare are last."""
        return sorted(
            self.scenarios,
            key=lambda each: (
                not each.change,
                each.verdict != "better",
                each.change and each.change.difference,
            ),
        )

    @property
    def best(self) -> Scenario | None:
        """The scenario that lowers `rank_by` most, if any does beyond noise."""
        return next((each for each in self.ranked if each.verdict == "better"), None)

    @property
    def none_better(self) -> str:
        """What to say if there is no `best`."""
        return f"No scenario clearly {'shortens' if self.rank_by.is_wait else 'lowers'} {self.rank_by.words}"

    @property
    def answer(self) -> str:
        """The answer in sentences, with a warning if the baseline is far from reality."""
        first, *others = self.ranked
        if not others:
            answer = first.effect
        elif first.change and first.verdict == "better":
            rivals = [
                each.name
                for each in others
                if each.change and each.verdict == "better" and each.change.low <= first.change.high
            ]
            close = f", though {' and '.join(rivals[:2])} may be as good" if rivals else ""
            answer = f"The best scenario is {first.name}{close}: t{first.effect[1:]}"
        elif first.change and all(each.verdict == "worse" for each in self.scenarios):
            answer = f"Every scenario makes {self.rank_by.words} worse."
            answer += f" The mildest is {first.name}: t{first.effect[1:]}"
        else:
            answer = f"{self.none_better} while running all the baseline's jobs"
            answer += (
                f": with {first.name} it changes by {size_words(first.change, self.rank_by)}."
                if first.change
                else "."
            )
        return answer + hint(self.trust)

    def to_dict(self) -> dict[str, Any]:
        """The document that `--json` prints.

        - `rank_by`: The figure that ranks.
        - `best`: The name of the scenario that clearly lowers that figure most, or null.
        - `learned`: The baseline's [LearnedRules](json.md#learnedrules), or null.
        """
        baseline = self.baseline.to_dict()
        return {
            **super().to_dict(),
            "answer": self.answer,
            "rank_by": self.rank_by.key,
            "best": self.best and self.best.name,
            "scenarios": [each.to_dict() for each in self.scenarios],
            "baseline": baseline,
            "trust": baseline["trust"],
            "learned": baseline["learned"],
            "shakes": self.shakes,
            "shake_seconds": self.shake_seconds,
            "seed": self.seed,
        }


def _amount(new: float, old: float | None, unit: str = "") -> str:
    """With its difference from the baseline's, if that is known."""
    return units.count(new) + unit + ("" if old is None else f" ({new - old:+,.0f})")


def hint(trust: Trust | None) -> str:
    """To follow an answer that cannot be trusted."""
    if trust is None or trust.level != "poor":
        return ""
    changed = [name for name in trust.poor_partitions if any(name in each for each in trust.touched)]
    if trust.doubts and not changed:
        return " The history leaves open what held jobs back, so take this as a hint."
    where = f" in {partition_words(changed)}" if changed else ""
    return f" The baseline is far from what really happened{where}, so take this as a hint."
