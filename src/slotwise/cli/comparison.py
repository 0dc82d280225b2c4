"""Lays out a comparison: the answer, each scenario in turn, and how far to trust it."""

from collections.abc import Iterator
from pathlib import PurePath
from typing import TYPE_CHECKING, Final

import polars as pl

from slotwise.cli import summary
from slotwise.cli.page import INDENT, Page
from slotwise.common import units
from slotwise.common.text import counted
from slotwise.report.comparison_words import (
    FIGURES,
    VERDICTS,
    change_words,
    group_words,
    interval_words,
    verdict_words,
    wait_words,
    writer_of,
)
from slotwise.report.results import machine_of

if TYPE_CHECKING:
    from slotwise.report.comparison import Comparison, Scenario

MOST_IN_FULL: Final = 3
"""With more scenarios, the tables of groups are given only on request."""
MOST_LOSERS: Final = 5
LONGEST_NAME: Final = 32
_WAITS: Final = ("mean_wait", "median_wait", "p95_wait")
_COLORS: Final = {VERDICTS["better"]: "green", VERDICTS["worse"]: "red", VERDICTS["incomparable"]: "yellow"}


def show_comparison(result: "Comparison", details: bool) -> None:
    page = Page()
    _add_answer(page, result)
    if result.baseline.summary.jobs:
        in_full = details or len(result.scenarios) <= MOST_IN_FULL
        for scenario in result.scenarios:
            _add_scenario(page, result, scenario, in_full)
        summary.add_trust(page, result.trust)
        _add_method(page, result, in_full)
    summary.add_ignored(page, result.baseline)
    summary.add_account_of_input(page, result)
    page.show()


def _add_answer(page: Page, result: "Comparison") -> None:
    baseline = result.baseline
    scenarios = counted(len(result.scenarios), "scenario")
    page.heading(f"{PurePath(result.history.source).name}: {scenarios} against {baseline.policy_words}")
    page.paragraph(f"{counted(baseline.summary.jobs, 'job')} on {units.machine(baseline.machine)}")
    page.gap()
    page.paragraph(result.answer)
    page.gap()
    waits = (wait_words(getattr(baseline.summary, figure)) for figure in _WAITS)
    page.table(
        ["", "mean wait", "change", "95% interval", "median", "95%", "verdict", "losers"],
        [_plain_row("baseline", *waits), *(row for each in result.scenarios for row in _rows(each))],
        left=(0, 6),
        colors=_COLORS,
    )


def _plain_row(name: str, mean: str, median: str, p95: str) -> list[str]:
    return [name, mean, "", "", median, p95, "", ""]


def _rows(scenario: "Scenario") -> Iterator[list[str]]:
    """Where other jobs run, a second row has the baseline's waits that the change starts from."""
    name, mean = scenario.name, scenario.changes.get("mean_wait")
    changes = [scenario.changes[figure] for figure in _WAITS] if mean else []
    waits = [each.scenario for each in changes] or [getattr(scenario.summary, figure) for figure in _WAITS]
    yield [
        name if len(name) <= LONGEST_NAME else f"{name[:10]}..{name[12 - LONGEST_NAME :]}",
        wait_words(waits[0]),
        *(words(mean._asdict()) if mean else units.UNKNOWN for words in (change_words, interval_words)),
        *map(wait_words, waits[1:]),
        verdict_words(scenario.verdict, mean and mean._asdict()),
        units.count(len(scenario.losers)),
    ]
    if mean and scenario.runs_other_jobs:
        yield _plain_row("  baseline, same jobs", *(wait_words(each.baseline) for each in changes))


def _add_scenario(page: Page, result: "Comparison", scenario: "Scenario", in_full: bool) -> None:
    remarks = [*scenario.caveats, *scenario.notices]
    if (machine := machine_of(scenario.cluster)) != result.baseline.machine and in_full:
        remarks.insert(0, f"The machine has {units.machine(machine)}.")
    if not (in_full or remarks or len(scenario.losers)):
        return
    page.heading(scenario.name)
    for remark in remarks:
        page.paragraph(remark, INDENT)
    if not scenario.changes:
        return
    add_losers(page, scenario.losers)
    if in_full:
        page.gap()
        add_figures(page, result, scenario)
        for groups in scenario.groups.partition_by("by"):
            page.gap()
            _add_groups(page, groups)


def add_losers(page: Page, losers: pl.DataFrame) -> None:
    page.paragraph("Who waits longer:" if len(losers) else "No group waits clearly longer.", INDENT)
    for group in losers.head(MOST_LOSERS).to_dicts():
        waits = f"from {wait_words(group['baseline_mean_wait'])} to {wait_words(group['mean_wait'])}"
        page.item(f"{group_words(group)} ({counted(group['jobs'], 'job')}): mean wait {waits}")
    if len(losers) > MOST_LOSERS:
        page.item(f"{len(losers) - MOST_LOSERS:,} more, which --json lists")


def add_figures(page: Page, result: "Comparison", scenario: "Scenario", name: str = "scenario") -> None:
    rows = []
    for figure, change in scenario.changes.items():
        write, fields = writer_of(figure), change._asdict()
        words = [change_words(fields), interval_words(fields), verdict_words(change.verdict, fields)]
        rows.append([FIGURES[figure], write(change.baseline), write(change.scenario), *words])
    use = (units.percent(each.summary.utilization) for each in (result.baseline, scenario))
    page.table(
        ["", "baseline", name, "change", "95% interval", "verdict"],
        [*rows, ["utilization", *use, "", "", ""]],
        left=(0, 5),
        colors=_COLORS,
    )


def _add_groups(page: Page, groups: pl.DataFrame) -> None:
    kind = groups["by"][0]
    shown = groups if kind == "size" else groups.head(summary.MOST_NAMES)
    rows = [
        [
            summary.shortened(group["name"]),
            units.count(group["jobs"]),
            *(
                " -> ".join(units.brief_duration(group[side + figure]) for side in ("baseline_", ""))
                for figure in _WAITS
            ),
            "" if group["verdict"] == "same" else f"{VERDICTS[group['verdict']]}",
        ]
        for group in shown.to_dicts()
    ]
    header = ["cpus" if kind == "size" else kind, "jobs", "mean wait", "median", "95%", ""]
    page.table(header, rows, left=(0, 5), colors=_COLORS)
    if len(shown) < len(groups):
        page.paragraph(f"and {len(groups) - len(shown):,} with fewer jobs", INDENT)


def _add_method(page: Page, result: "Comparison", in_full: bool) -> None:
    page.heading("How it was measured")
    page.paragraph(
        "Waits and changes are those of `slotwise replay`. Intervals and verdicts also draw on"
        f" {counted(result.shakes, 'more replay')} of each side, with every arrival delayed by up to"
        f" {units.duration(result.shake_seconds)}."
        + (
            ""
            if result.trust
            else " The history has no start times, so nothing tells how true the baseline is."
        )
        + ("" if in_full else " Give --details for each scenario's tables."),
        INDENT,
    )
