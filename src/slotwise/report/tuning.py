"""What `tune` returns, its form in JSON, and its report."""

import math
from dataclasses import dataclass
from datetime import UTC
from typing import Any, Final, Literal

from slotwise.common import units
from slotwise.inputs.warm_start import date_words
from slotwise.report.change_tables import change_table, group_tables, winners_and_losers
from slotwise.report.change_words import size_words
from slotwise.report.comparison import Comparison, Scenario, hint
from slotwise.report.comparison_page import (
    BASELINE,
    GAINS_AND_LOSSES,
    jobs_on_machine,
)
from slotwise.report.document import (
    HTML,
    TERMINAL,
    Cell,
    Document,
    Gap,
    Heading,
    Only,
    Paragraph,
    Section,
    Verbatim,
)
from slotwise.report.replay import against_real, input_section, overview, title
from slotwise.report.results import Replay, Result
from slotwise.report.tables import figure_table
from slotwise.simulator.figures import SLOWDOWN
from slotwise.simulator.search import Split

MOST_TRIALS: Final = 8
WORTH_ASKING: Final = 0.9
"""A policy that waits too long is mentioned if it has less than this part of the slowdown."""

Verdict = Literal["kept", "better", "same", "worse"]
"""`kept` is the baseline. The others say how the choice's slowdown did on the later half, beyond noise."""


@dataclass(frozen=True)
class Trial:
    """A policy's figures on the earlier half, as means over the replays that the search made of it."""

    settings: dict[str, str]
    """What it changes."""
    mean_bounded_slowdown: float
    """Its slowdown."""
    mean_wait: float
    """Its mean wait."""
    max_wait: float
    """Its longest wait."""


@dataclass(frozen=True)
class Tuning(Result):
    """The settings that did best on the earlier half of a history, and how they do on the later half.

    In Python, the changes, winners and losers are under `scenario`.
    """

    baseline: Replay
    """The later half under the baseline."""
    best: Replay
    """The later half under the choice, which is the same if the baseline is kept."""
    settings: dict[str, str]
    """What to give `--set`, beside the caller's own options. Empty if the baseline is kept."""
    paste: tuple[str, ...]
    """The same as lines of a cluster file."""
    paste_into: str
    """The kind of file that they belong in: slotwise.toml, slurm.conf or maui.cfg."""
    split: Split
    """Where the history was cut."""
    comparison: Comparison | None
    """The choice against the baseline on the later half, with intervals and who loses."""
    longest_wait: float
    """How many times the baseline's longest wait was allowed."""
    earlier: Trial
    """The baseline on the earlier half."""
    tried: tuple[Trial, ...]
    """All the other policies on the earlier half, the most promising first."""

    @property
    def scenario(self) -> Scenario | None:
        """The choice against the baseline, or None if that is kept."""
        return self.comparison.scenarios[0] if self.comparison else None

    @property
    def verdict(self) -> Verdict:
        """How the choice's slowdown did on the later half, beyond noise. It is `kept` if nothing beat the
        baseline on the earlier half.
        """
        if self.scenario is None:
            return "kept"
        change = self.scenario.changes.get("mean_bounded_slowdown")
        return change.verdict if change else "same"

    def _figures(self, figure: str) -> tuple[float | None, float | None]:
        """Under the baseline and under the choice, over the jobs that run under both."""
        if self.scenario and (change := self.scenario.changes.get(figure)):
            return change.baseline, change.scenario
        return getattr(self.baseline.summary, figure), getattr(self.best.summary, figure)

    def ratio(self, figure: str) -> float | None:
        """One of the summary's figures under the choice, over the baseline's. None if that is 0."""
        old, new = self._figures(figure)
        return new / old if old and new is not None else None

    @property
    def exceeds_longest_wait(self) -> bool:
        """Whether the later half's longest wait went beyond what was allowed."""
        old, new = self._figures("max_wait")
        return (new or 0) > self.longest_wait * (old or 0)

    @property
    def answer(self) -> str:
        """The answer, in sentences."""
        if self.verdict == "kept":
            return f"Keep the present policy. {self._why_kept()}{hint(self.baseline.trust)}"
        slowdowns = " to ".join(map(units.ratio, self._figures("mean_bounded_slowdown")))
        if self.scenario and (change := self.scenario.changes.get("mean_bounded_slowdown")):
            slowdowns += f" ({size_words(change, SLOWDOWN)})"
        waits = " to ".join(map(units.duration, self._figures("max_wait")))
        opening = {
            "better": "The settings found hold up on the later half",
            "same": "The settings found make no clear difference on the later half",
            "worse": "The settings found are worse on the later half, so do not adopt them",
        }[self.verdict]
        if self.verdict == "same" and (self.ratio("mean_bounded_slowdown") or 1) > 1:
            opening = "The settings found are worse on the later half, though within noise"
        excess = f" That is more than the {self.longest_wait:g} times that was allowed."
        if self.verdict == "better" and hint(self.baseline.trust):
            opening = "The settings found do better in a replay of the later half"
        sentences = f"{opening}: bounded slowdown goes from {slowdowns}.{hint(self.baseline.trust)}"
        return f"{sentences} The longest wait goes from {waits}.{excess * self.exceeds_longest_wait}"

    @property
    def method(self) -> str:
        """Where the history was cut, and what the search saw."""
        split, history = self.split, self.history
        is_warm = self.best.history.since is not None
        beginning = "with the jobs that really ran and waited then" if is_warm else "on an empty cluster"
        when = date_words(history, split.time - history.epoch, history.timezone or UTC)
        gains = [
            f" There the choice took bounded slowdown from {units.ratio(self.earlier.mean_bounded_slowdown)}"
            f" to {units.ratio(each.mean_bounded_slowdown)}."
            for each in self.tried
            if each.settings == self.settings
        ]
        return (
            f"The search tried {len(self.tried):,} other policies on the first {split.earlier_jobs:,} jobs"
            f" in submit order.{''.join(gains)} All other figures are of the last {split.later_jobs:,}, from"
            f" job {split.first_later_job} at {when} on, which begin {beginning}."
        )

    def _why_kept(self) -> str:
        if not self.baseline.summary.jobs:
            return "No job of the later half can run on this cluster, so nothing can be tested."
        if not self.earlier.max_wait:
            return "No job waits in the earlier half, so there is nothing to improve."
        return (
            f"Of {len(self.tried):,} others, none lowers the earlier half's bounded slowdown beyond noise"
            f" and keeps its longest wait within {self.longest_wait:g} times.{self._nearest_miss()}"
        )

    def _nearest_miss(self) -> str:
        """What a larger allowance would buy, if that is worth asking for."""
        slowdown, longest = self.earlier.mean_bounded_slowdown, self.earlier.max_wait
        gaining = (each for each in self.tried if each.mean_bounded_slowdown < WORTH_ASKING * slowdown)
        too_long = [each for each in gaining if each.max_wait > self.longest_wait * longest]
        if not too_long:
            return ""
        nearest = min(too_long, key=lambda each: each.max_wait)
        allowance = math.ceil(100 * nearest.max_wait / longest) / 100
        return (
            f" One takes it from {units.ratio(slowdown)} to {units.ratio(nearest.mean_bounded_slowdown)},"
            f" but needs --longest-wait {allowance:g} or more."
        )

    def to_dict(self) -> dict[str, Any]:
        """The document that `--json` prints.

        - `changes`, `winners`, `losers`: As in a [Scenario](json.md#scenario).
        - `earlier`: The [Trial](json.md#trial) of the `baseline` on the earlier half, and those of each
          policy that was `tried`.
        """
        scenario = self.scenario.to_dict() if self.scenario else {"changes": {}, "winners": [], "losers": []}
        return {
            "verdict": self.verdict,
            "answer": self.answer,
            "settings": self.settings,
            "paste": list(self.paste),
            "paste_into": self.paste_into,
            "split": self.split._asdict(),
            "longest_wait": self.longest_wait,
            "exceeds_longest_wait": self.exceeds_longest_wait,
            "changes": scenario["changes"],
            "winners": scenario["winners"],
            "losers": scenario["losers"],
            "baseline": self.baseline.to_dict(),
            "best": self.best.to_dict(),
            "earlier": {"baseline": vars(self.earlier), "tried": [vars(each) for each in self.tried]},
            **super().to_dict(),
        }


def tuning_document(result: Tuning) -> Document:
    """All but the part on the search is of the later half."""
    baseline, scenario = result.baseline, result.scenario
    opening = title("tune", baseline, f"tuned against {baseline.policy_words}", _headline(result))
    yield opening._replace(scope=opening.scope and f"The later half: {opening.scope}")
    yield Paragraph(result.answer, indent=0)
    if scenario and scenario.changes:
        yield Heading(f"The later half: {jobs_on_machine(baseline)}")
        yield change_table(baseline, scenario, "tuned")
        yield Gap()
        yield from map(Paragraph, scenario.caveats)
        yield from winners_and_losers(scenario)
        yield Only(HTML, [Section(GAINS_AND_LOSSES, group_tables(scenario))])
    else:
        yield Only(TERMINAL, [Heading(f"{opening.source}: the later half")])
        yield from overview(baseline)
    if result.paste:
        yield Heading(
            f"{'What was tried' if result.verdict == 'worse' else 'Settings'} for {result.paste_into}"
        )
        yield Verbatim(result.paste)
    if baseline.summary.jobs:
        yield from against_real(baseline, BASELINE)
        yield Only(HTML, _charts(result))
    yield Section(
        "The search", [Heading("How it was chosen"), Paragraph(result.method), Only(HTML, _trials(result))]
    )
    yield input_section(result, replayed=baseline)


def _headline(result: Tuning) -> str:
    if result.scenario and result.verdict == "better":
        cut = f"New settings cut slowdown ({size_words(result.scenario.changes[SLOWDOWN.key], SLOWDOWN)})"
        if result.exceeds_longest_wait:
            return f"{cut}, but the longest wait grows by more than was allowed."
        return f"{cut}, on jobs that the search never saw."
    if result.verdict == "kept":
        return "Nothing that was tried beats the present policy."
    return "The settings found bring no clear gain on jobs that the search never saw."


def _charts(result: Tuning) -> Document:
    from slotwise.report.charts import NamedSchedule, chart_sections

    baseline, best, scenario = result.baseline, result.best, result.scenario
    schedules = [NamedSchedule.of(BASELINE, baseline, baseline.cluster, is_reference=bool(scenario))]
    if scenario and scenario.changes:
        schedules.append(NamedSchedule.of("Tuned", best, best.cluster))
    yield from chart_sections(baseline, schedules)


def _trials(result: Tuning) -> Document:
    chosen = [each for each in result.tried if each.settings == result.settings]
    others = [each for each in result.tried if each not in chosen][: MOST_TRIALS - len(chosen)]
    named = [
        (BASELINE, result.earlier),
        *(("Chosen", each) for each in chosen),
        *(("", each) for each in others),
    ]
    rows = [
        (Cell(name, " ".join(f"{key}={value}" for key, value in trial.settings.items())), vars(trial))
        for name, trial in named
    ]
    figures = ("mean_bounded_slowdown", "mean_wait", "max_wait")
    yield figure_table("The most promising, on the earlier half", "", rows, figures)
