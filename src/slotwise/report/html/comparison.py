"""The report of `compare`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, Final

import polars as pl

from slotwise.common import units
from slotwise.common.files import StrPath
from slotwise.common.text import counted
from slotwise.report.blocks import Block, Cell, Chart, Items, Report, Section, Table, Text, Tone, name_of
from slotwise.report.comparison import Change, Comparison, Scenario
from slotwise.report.comparison_words import (
    FIGURES,
    change_words,
    group_words,
    interval_words,
    is_still,
    verdict_words,
    wait_words,
    writer_of,
)
from slotwise.report.html import common
from slotwise.report.html.schedules import against_real, sections
from slotwise.report.load import Run
from slotwise.report.results import machine_of
from slotwise.report.shares import MOST_NAMES
from slotwise.simulator.schedule import Schedule

MOST_IN_DETAIL: Final = 5
MOST_LOSERS: Final = 3

TONES: Final[dict[str, Tone]] = {"better": "good", "worse": "bad", "same": "", "incomparable": "doubt"}
BASELINE: Final = "Baseline"
LOSERS: Final = "Who waits longer on average"


def write_comparison(
    result: Comparison, path: StrPath, replayed: Callable[[int], Schedule], *inputs: object
) -> None:
    """`replayed` gives the schedule of a scenario, by its place."""
    discreet = common.Discretion(*inputs)
    scenarios = tuple(replace(each, name=name_of(discreet(each.name))) for each in result.scenarios)
    result = replace(result, scenarios=scenarios)
    assumed = [f"{each.name}: {notice}" for each in scenarios for notice in each.notices]
    account = common.account_section(result, discreet, result.baseline, assumed)
    if result.baseline.summary.jobs:
        common.write(_report(result, replayed, account), path)
    else:
        common.write(common.without_jobs("compare", result, account), path)


def _report(result: Comparison, replayed: Callable[[int], Schedule], account: Section) -> Report:
    baseline = result.baseline
    ranked = sorted(result.scenarios, key=_rank)
    detailed = [each for each in ranked if each.changes][:MOST_IN_DETAIL]
    runs = [common.run_of(BASELINE, baseline, is_reference=True)]
    if detailed:
        place = next(place for place, each in enumerate(result.scenarios) if each is detailed[0])
        runs.append(Run.of(detailed[0].name, replayed(place), detailed[0].cluster))
    some = f"{len(detailed)} of {len(ranked)} scenarios" if len(detailed) < len(ranked) else ""
    parts = [
        replace(details(detailed), subject=some),
        *sections(baseline, runs, runs[-1]),
        against_real(result.trust),
        account,
    ]
    scope = f"{common.scope_of(baseline)}. The baseline is {baseline.policy_words}."
    headline = _headline(result, ranked[0])
    return Report("compare", common.title_of(result), scope, headline, _answer(result, ranked), parts)


def _rank(scenario: Scenario) -> tuple[bool, bool, float]:
    """The best is first, and those with nothing to compare are last."""
    mean = scenario.changes.get("mean_wait")
    return mean is None, scenario.verdict != "better", mean.difference if mean else 0


def _headline(result: Comparison, first: Scenario) -> str:
    if first.verdict != "better" and len(result.scenarios) > 1:
        return "No scenario clearly shortens the mean wait."
    if first.verdict == "incomparable":
        return f"With {first.name}, the jobs that can run are not the same."
    mean = first.changes["mean_wait"]
    if first.verdict == "same":
        clearly = "" if is_still(mean._asdict()) else "clearly "
        return f"With {first.name}, the mean wait does not {clearly}change."
    way = "falls" if first.verdict == "better" else "rises"
    waits = f"from {wait_words(mean.baseline)} to {wait_words(mean.scenario)}"
    return f"With {first.name}, the mean wait {way} {waits}."


def _answer(result: Comparison, ranked: list[Scenario]) -> list[Block]:
    method = (
        "Waits and changes are those of replays with the true arrival times. Intervals and verdicts also draw"
        f" on {counted(result.shakes, 'more replay')} of each side, with every arrival delayed by up to"
        f" {units.duration(result.shake_seconds)}. The intervals measure that noise, not the model's error."
    )
    return [
        Text(result.answer),
        *_differences(ranked),
        _overview(result, ranked),
        Items(LOSERS, [f"{each.name}: {losers_in_words(each)}" for each in ranked]),
        common.trust_callout(result.trust, "in the baseline"),
        Text(method, "quiet"),
    ]


def _differences(ranked: list[Scenario]) -> list[Chart]:
    rows = [
        {
            "name": each.name,
            "change": mean.relative,
            "low": mean.relative_low,
            "high": mean.relative_high,
            "tone": TONES[each.verdict],
            "words": _in_words(mean._asdict()),
        }
        for each in ranked
        if (mean := each.changes.get("mean_wait")) and mean.relative is not None
    ]
    data = {"title": "Change in the mean wait", "rows": rows}
    return [Chart("differences", "Each scenario's change in the mean wait", data)] if rows else []


def _overview(result: Comparison, ranked: list[Scenario]) -> Table:
    summary = result.baseline.summary
    others = (wait_words(summary.p95_wait), units.percent(summary.utilization))
    rows: list[list[str | Cell]] = [[BASELINE, wait_words(summary.mean_wait), "", "", *others]]
    for each in ranked:
        machine, mean = machine_of(each.cluster), each.changes.get("mean_wait")
        rows.append(
            [
                Cell(each.name, "" if machine == result.baseline.machine else units.machine(machine)),
                _wait(each, "mean_wait"),
                Cell(
                    verdict_words(each.verdict, mean and mean._asdict()), tone=TONES[each.verdict] or "quiet"
                ),
                _in_words(mean._asdict()) if mean else units.UNKNOWN,
                _wait(each, "p95_wait"),
                units.percent(each.summary.utilization),
            ]
        )
    return Table("", ["", "mean wait", "verdict", "change (95% interval)", "95% wait", "utilization"], rows)


def _wait(scenario: Scenario, figure: str) -> Cell:
    if not (change := scenario.changes.get(figure)):
        return Cell(wait_words(getattr(scenario.summary, figure)))
    start = f"from {wait_words(change.baseline)} for the same jobs" if scenario.runs_other_jobs else ""
    return Cell(wait_words(change.scenario), start)


def losers_in_words(scenario: Scenario) -> str:
    losers = scenario.losers
    named = [
        f"{name_of(group_words(group))} ({wait_words(group['baseline_mean_wait'])}"
        f" → {wait_words(group['mean_wait'])})"
        for group in losers.head(MOST_LOSERS).to_dicts()
    ]
    if len(losers) > MOST_LOSERS:
        named.append(f"and {counted(len(losers) - MOST_LOSERS, 'more group')}")
    words = f"{', '.join(named)}." if named else "no group, beyond noise."
    return " ".join([words, *scenario.caveats])


def details(scenarios: list[Scenario]) -> Section:
    title = "Who gains and who loses"
    if not scenarios:
        return Section(title, [])
    kinds = scenarios[0].groups["by"].unique(maintain_order=True)
    remark = "Green and red are changes beyond noise, and brackets hold 95% intervals."
    if any(each.caveats for each in scenarios):
        remark += (
            " Amber is a scenario that runs other jobs. The baseline's figures are over the jobs that also"
            " run in the first scenario. A change that starts from another figure says so."
        )
    blocks: list[Block] = [
        _figures(scenarios),
        *(_groups(kind, scenarios) for kind in kinds if len(scenarios[0].groups.filter(by=kind)) > 1),
        Text(remark, "quiet"),
    ]
    return Section(title, blocks)


def _figures(scenarios: list[Scenario]) -> Table:
    rows: list[list[str | Cell]] = []
    for figure, name in FIGURES.items():
        write = writer_of(figure)
        changes = [each.changes[figure] for each in scenarios]
        cells = (
            _changed(write, change, changes[0].baseline, each.verdict == "incomparable")
            for each, change in zip(scenarios, changes, strict=True)
        )
        rows.append([name, write(changes[0].baseline), *cells])
    return Table("All jobs", ["", BASELINE, *(each.name for each in scenarios)], rows)


def _groups(kind: str, scenarios: Sequence[Scenario]) -> Table:
    """Every size; of other groups those with most jobs, and those that lose most."""
    groups = [each.groups.filter(by=kind).rows_by_key("name", named=True, unique=True) for each in scenarios]
    losers = pl.concat(each.losers.filter(by=kind).head(MOST_LOSERS)["name"] for each in scenarios).to_list()
    shown = [
        name for place, name in enumerate(groups[0]) if kind == "size" or place < MOST_NAMES or name in losers
    ]
    rows: list[list[str | Cell]] = [
        [
            name_of(name),
            units.count(groups[0][name]["jobs"]),
            wait_words(groups[0][name]["baseline_mean_wait"]),
            *chain.from_iterable(
                _of_group(each.get(name), groups[0][name]["baseline_mean_wait"]) for each in groups
            ),
        ]
        for name in shown
    ]
    some = f" ({len(shown)} of {len(groups[0]):,})" if len(shown) < len(groups[0]) else ""
    names = chain.from_iterable((each.name, "") for each in scenarios)
    header = ["cpus" if kind == "size" else kind, "jobs", BASELINE, *names]
    return Table(f"Mean wait by {kind}{some}", header, rows)


def _of_group(group: Mapping[str, Any] | None, baseline: float) -> tuple[Cell, Cell]:
    if group is None:
        return Cell(units.UNKNOWN), Cell("")
    start = _other_start(wait_words, group["baseline_mean_wait"], baseline)
    change = "" if group["verdict"] == "same" else change_words(group) + start
    return Cell(wait_words(group["mean_wait"])), Cell(change, tone=TONES[group["verdict"]])


def _changed(write: units.Formatter, change: Change, baseline: float, is_incomparable: bool) -> Cell:
    fields, start = change._asdict(), _other_start(write, change.baseline, baseline)
    tone = TONES["incomparable" if is_incomparable else change.verdict]
    return Cell(
        write(change.scenario), "" if is_still(fields) and not start else _in_words(fields) + start, tone
    )


def _other_start(write: units.Formatter, own: float, shown: float) -> str:
    """A scenario that runs other jobs has a baseline of its own."""
    return "" if write(own) == write(shown) else f" from {write(own)}"


def _in_words(change: Mapping[str, Any]) -> str:
    return f"{change_words(change)} ({interval_words(change)})"
