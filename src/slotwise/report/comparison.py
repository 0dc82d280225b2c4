"""What `compare` returns, its form in JSON, and its report."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Final, Literal, NamedTuple

import polars as pl

from slotwise.common import units
from slotwise.common.text import and_more, counted, listed
from slotwise.model.cluster import Cluster
from slotwise.report.document import (
    HTML,
    TERMINAL,
    Cell,
    Chart,
    Column,
    Document,
    Gap,
    Heading,
    Items,
    Notice,
    Only,
    Paragraph,
    Section,
    Table,
    Tone,
)
from slotwise.report.replay import against_real, input_section, title
from slotwise.report.results import TIMES, Replay, Result, figures_as_json, machine_of
from slotwise.report.tables import NAMES_IN_HTML, NAMES_IN_TERMINAL, Row, both_ends, name_cell
from slotwise.simulator.schedule import Schedule
from slotwise.simulator.significance import Change, Verdict
from slotwise.simulator.statistics import Summary
from slotwise.simulator.trust import Trust

GROUPS_IN_JSON: Final = 1000
MOST_LOSERS: Final = 5
FULL_IN_TERMINAL: Final = 3
"""With more scenarios, a terminal gives their tables only on request."""
FULL_IN_HTML: Final = 5
"""How many of the best scenarios have their tables there."""
BASELINE: Final = "Baseline"
GAINS_AND_LOSSES: Final = "Who gains and who loses"

_NOT_IN_JSON: Final = ("by_size", "by_user", *TIMES)
_WAITS: Final = ("mean_wait", "median_wait", "p95_wait")
_FIGURES: Final = {
    "mean_wait": "mean wait",
    "median_wait": "median wait",
    "p95_wait": "95% wait",
    "p99_wait": "99% wait",
    "max_wait": "longest wait",
    "mean_bounded_slowdown": "bounded slowdown",
}
_VERDICTS: Final = {
    "better": Cell("better", tone="good"),
    "worse": Cell("worse", tone="bad"),
    "same": Cell("no clear change", tone="quiet"),
    "incomparable": Cell("other jobs run", tone="warning"),
}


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
        effect = f"goes {_from_to(mean.baseline, mean.scenario)} ({size_words(mean)})"
        if _is_unchanged(mean._asdict()):
            effect = "does not change"
        elif mean.verdict == "same":
            effect = f"does not clearly change: it {effect}"
        sentences = [f"The mean wait {effect}."]
        if len(losers := self.losers):
            more = and_more(len(losers) - 2, "group")
            names = map(_group_words, losers.head(2).to_dicts())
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
            nearest = min(self.scenarios, key=_rank)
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


# The report


def comparison_document(
    result: Comparison, details: bool = False, replayed: Callable[[int], Schedule] | None = None
) -> Document:
    """A terminal has the scenarios as they were given, and HTML the best first.

    `details` gives each one's tables in a terminal, however many there are.
    `replayed` gives the schedule of a scenario, by its place, for the charts.
    """
    baseline, ranked = result.baseline, sorted(result.scenarios, key=_rank)
    subject = f"{counted(len(ranked), 'scenario')} against {baseline.policy_words}"
    yield title("compare", baseline, subject, _headline(ranked))
    yield Only(TERMINAL, [Paragraph(jobs_on_machine(baseline), indent=0), Gap()])
    yield Paragraph(result.answer, indent=0)
    yield Gap()
    yield Only(TERMINAL, _overview(result, result.scenarios))
    yield Only(HTML, _differences(ranked))
    yield Only(HTML, _overview(result, ranked))
    if baseline.summary.jobs:
        has_tables = details or len(ranked) <= FULL_IN_TERMINAL
        yield Only(TERMINAL, _scenarios(result, result.scenarios, in_full=len(ranked) if has_tables else 0))
        yield Only(HTML, [Section(GAINS_AND_LOSSES, _scenarios(result, ranked, in_full=FULL_IN_HTML))])
        yield from against_real(baseline, BASELINE)
        yield Only(HTML, _charts(result, ranked[0], replayed))
        yield from _method(result, offers_details=not has_tables)
    yield input_section(result, replayed=baseline)


def jobs_on_machine(replay: Replay) -> str:
    return f"{counted(replay.summary.jobs, 'job')} on {units.machine(replay.machine)}"


def _rank(scenario: Scenario) -> tuple[bool, bool, float]:
    """The best is first, and those with nothing to compare are last."""
    mean = scenario.changes.get("mean_wait")
    return mean is None, scenario.verdict != "better", mean.difference if mean else 0


def _headline(ranked: list[Scenario]) -> str:
    first = ranked[0]
    if first.verdict != "better" and len(ranked) > 1:
        return "No scenario clearly shortens the mean wait."
    if first.verdict == "incomparable":
        return f"With {first.name}, the jobs that can run are not the same."
    mean = first.changes["mean_wait"]
    if first.verdict == "same":
        clearly = "" if _is_unchanged(mean._asdict()) else "clearly "
        size = f" ({size_words(mean)})" * bool(clearly)
        return f"With {first.name}, the mean wait does not {clearly}change{size}."
    way = "falls" if first.verdict == "better" else "rises"
    change = f"{_from_to(mean.baseline, mean.scenario)} ({size_words(mean)})"
    return f"With {first.name}, the mean wait {way} {change}."


def _differences(ranked: list[Scenario]) -> Document:
    rows = [
        {
            "name": each.name,
            "change": mean.relative,
            "low": mean.relative_low,
            "high": mean.relative_high,
            "tone": _VERDICTS[each.verdict].tone,
            "words": f"{change_words(mean._asdict())} ({_interval_words(mean._asdict())})",
        }
        for each in ranked
        if (mean := each.changes.get("mean_wait")) and mean.relative is not None
    ]
    if rows:
        data = {"title": "Change in the mean wait", "rows": rows}
        yield Chart("differences", "Each scenario's change in the mean wait", data)


def _overview(result: Comparison, scenarios: Sequence[Scenario]) -> Document:
    summary = result.baseline.summary
    header = ("", "mean wait", "change", "range", "median", "95%", Column("verdict", "left"), "losers")
    rows = [
        _baseline_row(
            "baseline", [getattr(summary, name) for name in _WAITS], units.percent(summary.utilization)
        )
    ]
    for each in scenarios:
        rows += _scenario_rows(each, _other_machine(result, each))
    yield Table([*header, Column("utilization", is_html_only=True)], rows)


def _baseline_row(name: str, waits: list[float], utilization: str = "") -> list[str | Cell]:
    mean, median, p95 = map(wait_words, waits)
    return [name, mean, "", "", median, p95, "", "", utilization]


def _scenario_rows(scenario: Scenario, machine: str) -> Iterator[list[str | Cell]]:
    """Where other jobs run, a second row has the baseline's waits that the change starts from."""
    name, mean = scenario.name, scenario.changes.get("mean_wait")
    changes = [scenario.changes[figure] for figure in _WAITS] if mean else []
    waits = [each.scenario for each in changes] or [getattr(scenario.summary, figure) for figure in _WAITS]
    yield [
        Cell(name, machine, brief=both_ends(name, first=10, last=20)),
        wait_words(waits[0]),
        *(words(mean._asdict()) if mean else units.UNKNOWN for words in (change_words, _interval_words)),
        *map(wait_words, waits[1:]),
        _verdict_cell(scenario.verdict, mean),
        units.count(len(scenario.losers)),
        units.percent(scenario.summary.utilization),
    ]
    if mean and scenario.runs_other_jobs:
        yield _baseline_row("  baseline, same jobs", [each.baseline for each in changes])


def _other_machine(result: Comparison, scenario: Scenario) -> str:
    machine = machine_of(scenario.cluster)
    return "" if machine == result.baseline.machine else units.machine(machine)


def _scenarios(result: Comparison, scenarios: Sequence[Scenario], in_full: int) -> Document:
    """The first `in_full` have their tables. The others appear if they have remarks or losers."""
    for place, scenario in enumerate(scenarios):
        has_tables = place < in_full
        remarks = [*scenario.caveats, *map(Notice, scenario.notices)]
        if has_tables and (machine := _other_machine(result, scenario)):
            remarks.insert(0, f"The machine has {machine}.")
        if not (has_tables or remarks or len(scenario.losers)):
            continue
        yield Heading(scenario.name)
        yield from map(Paragraph, remarks)
        if scenario.changes:
            yield from who_loses(scenario)
        if scenario.changes and has_tables:
            yield Gap()
            yield change_table(result.baseline, scenario, "scenario")
            yield from group_tables(scenario)


def who_loses(scenario: Scenario) -> Document:
    losers = scenario.losers
    yield Paragraph("Who waits longer:" if len(losers) else "No group waits clearly longer.")
    lines = [
        f"{_group_words(group)} ({counted(group['jobs'], 'job')}):"
        f" mean wait {_from_to(group['baseline_mean_wait'], group['mean_wait'])}"
        for group in losers.head(MOST_LOSERS).to_dicts()
    ]
    if len(losers) > MOST_LOSERS:
        lines.append(f"{len(losers) - MOST_LOSERS:,} more, which --json lists")
    yield Items(lines)


def change_table(baseline: Replay, scenario: Scenario, name: str) -> Table:
    """Each figure on both sides. `name` heads the scenario's column."""
    rows: list[list[str | Cell]] = []
    for figure, change in scenario.changes.items():
        write = wait_words if figure.endswith("wait") else units.ratio
        sides = (write(change.baseline), write(change.scenario))
        size = (change_words(change._asdict()), _interval_words(change._asdict()))
        rows.append([_FIGURES[figure], *sides, *size, _verdict_cell(change.verdict, change)])
    use = (units.percent(each.summary.utilization) for each in (baseline, scenario))
    rows.append(["utilization", *use, "", "", ""])
    tone: Tone = "warning" if scenario.verdict == "incomparable" else ""
    return Table(["", "baseline", name, "change", "range", Column("verdict", "left")], rows, tone=tone)


def group_tables(scenario: Scenario) -> Document:
    """Every size. Of other groups, those with most jobs, and in HTML also those that lose most."""
    for groups in scenario.groups.partition_by("by"):
        kind, rows = groups["by"][0], groups.to_dicts()
        is_size = kind == "size"
        losers = scenario.losers.filter(by=kind).head(MOST_LOSERS)["name"].to_list()
        shown = [
            row for place, row in enumerate(rows) if is_size or place < NAMES_IN_HTML or row["name"] in losers
        ]
        header = ("cpus" if is_size else kind, "jobs", "mean wait", "median", "95%")
        yield Gap()
        yield Table(
            [*header, Column("", "left"), Column("change in the mean", is_html_only=True)],
            list(map(_group_row, shown)),
            terminal_rows=None if is_size else NAMES_IN_TERMINAL,
            left_out=len(rows) - len(shown),
            rest="with fewer jobs",
        )


def _group_row(group: Row) -> list[str | Cell]:
    sides = [(group[f"baseline_{figure}"], group[figure]) for figure in _WAITS]
    waits = (
        Cell(" → ".join(map(wait_words, both)), brief=" -> ".join(map(units.brief_duration, both)))
        for both in sides
    )
    outcome = ("", "") if group["verdict"] == "same" else (_VERDICTS[group["verdict"]], change_words(group))
    return [name_cell(group["name"]), units.count(group["jobs"]), *waits, *outcome]


def _charts(result: Comparison, best: Scenario, replayed: Callable[[int], Schedule] | None) -> Document:
    from slotwise.report.charts import NamedSchedule, chart_sections

    baseline = result.baseline
    schedules = [NamedSchedule.of(BASELINE, baseline, baseline.cluster, is_reference=True)]
    if replayed and best.changes:
        place = next(place for place, each in enumerate(result.scenarios) if each is best)
        schedules.append(NamedSchedule.of(best.name, replayed(place), best.cluster))
    yield from chart_sections(baseline, schedules)


def _method(result: Comparison, offers_details: bool) -> Document:
    learns = result.baseline.learned is not None
    method = (
        f"Waits and changes are those of `slotwise replay{' --learn' * learns}`. Ranges and verdicts also"
        f" draw on {counted(result.shakes, 'more replay')} of each side, with every arrival delayed by up to"
        f" {units.duration(result.shake_seconds)}."
    )
    method += " They cover both readings of what is unexplained: as lack of room, and as holds." * learns
    unchecked = " The history has no start times, so nothing tells how true the baseline is."
    offer = " Give --details for each scenario's tables."
    noise = " The ranges measure that noise, not the model's error." * (not learns)
    noise += " Green and red are changes whose range excludes 0."
    amber = " Amber is a scenario that runs other jobs." * any(each.caveats for each in result.scenarios)
    yield Heading("How it was measured")
    yield Only(TERMINAL, [Paragraph(method + unchecked * (not result.trust) + offer * offers_details)])
    yield Only(HTML, [Paragraph(method + noise + amber, tone="quiet")])


# A change in words. It is a mapping, since a row of groups has the fields of a `Change`.


def wait_words(seconds: float | None) -> str:
    """With the fractions of a second that a change between two short waits needs."""
    return f"{round(seconds, 3):.3g}s" if seconds and seconds < 59.5 else units.duration(seconds)


def _from_to(before: float, after: float) -> str:
    return f"from {wait_words(before)} to {wait_words(after)}"


def change_words(change: Row) -> str:
    """Relative, unless the baseline has no wait."""
    if change["relative"] is None:
        return _signed_duration(change["difference"])
    return units.change(change["relative"])


def size_words(change: Change) -> str:
    return f"{change_words(change._asdict())}, likely {_interval_words(change._asdict())}"


def hint(trust: Trust | None) -> str:
    """To follow an answer that cannot be trusted."""
    if trust is None or trust.level != "poor":
        return ""
    changed = [name for name in trust.poor_partitions if any(name in each for each in trust.touched)]
    if trust.doubts and not changed:
        return " The history leaves open what held jobs back, so take this as a hint."
    where = f" in partition {listed(changed)}" if changed else ""
    return f" The baseline is far from what really happened{where}, so take this as a hint."


def _interval_words(change: Row) -> str:
    if change["relative"] is None:
        return f"{_signed_duration(change['low'])} to {_signed_duration(change['high'])}"
    return f"{units.change(change['relative_low'])} to {units.change(change['relative_high'])}"


def _signed_duration(seconds: float) -> str:
    return ("" if not round(seconds, 3) else "+" if seconds > 0 else "-") + wait_words(abs(seconds))


def _is_unchanged(change: Row) -> bool:
    """Whether no replay differs at all."""
    return bool(change["low"] == change["high"] == 0)


def _verdict_cell(verdict: str, change: Change | None) -> Cell:
    if verdict == "same" and change and _is_unchanged(change._asdict()):
        return Cell("no change", tone="quiet")
    return _VERDICTS[verdict]


def _group_words(group: Row) -> str:
    kind, name = group["by"], group["name"]
    if kind == "size":
        return f"jobs of {name} cpu{'' if name == '1' else 's'}"
    return f"jobs with no {kind}" if name is None else f"{kind} {name}"
