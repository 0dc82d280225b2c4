"""The lists and tables of one scenario's changes, which the reports of `compare` and `tune` share."""

from collections.abc import Mapping
from typing import Final

import polars as pl

from slotwise.common import units
from slotwise.common.text import counted, listed
from slotwise.inputs.job_groups import NEEDS
from slotwise.report.change_words import (
    change_words,
    figure_words,
    from_to,
    group_words,
    interval_words,
    is_unchanged,
    wait_words,
)
from slotwise.report.comparison import GROUPS_IN_JSON, Scenario
from slotwise.report.document import (
    HTML,
    TERMINAL,
    Cell,
    Column,
    Document,
    Gap,
    Items,
    Only,
    Paragraph,
    Table,
    Tone,
)
from slotwise.report.results import Replay
from slotwise.report.tables import NAMES_IN_HTML, NAMES_IN_TERMINAL, Row, capped, name_cell
from slotwise.simulator.figures import parse_figure
from slotwise.simulator.samples import GROUP_FIGURES
from slotwise.simulator.significance import Change

MOST_IN_FULL: Final = 5
"""How many winners or losers have their waits beside their names."""
MOST_NAMED_IN_TERMINAL: Final = 20

_OUTCOME: Final = (Column("", "left"), Column("change in the mean", is_html_only=True))
VERDICTS: Final[Mapping[str, Cell]] = {
    "better": Cell("better", tone="good"),
    "worse": Cell("worse", tone="bad"),
    "same": Cell("no clear change", tone="quiet", brief="unclear"),
    "incomparable": Cell("other jobs run", tone="warning", brief="other jobs"),
}


def verdict_cell(verdict: str, change: Change | None) -> Cell:
    if verdict == "same" and change and is_unchanged(change._asdict()):
        return Cell("no change", tone="quiet")
    return VERDICTS[verdict]


def winners_and_losers(scenario: Scenario, names_all: bool = False) -> Document:
    """HTML has all their names, and a terminal does if it `names_all`."""
    if scenario.winners.is_empty() and scenario.losers.is_empty():
        yield Paragraph("No group's wait clearly changes.")
        return
    for way, groups in (("less", scenario.winners), ("longer", scenario.losers)):
        yield Paragraph(f"Who waits {way}:" if len(groups) else f"No group waits clearly {way}.")
        yield Items(
            f"{capped(group_words(group))} ({counted(group['jobs'], 'job')}): mean wait"
            f" {from_to(group['baseline_mean_wait'], group['mean_wait'])} ({change_words(group)})"
            for group in groups.head(MOST_IN_FULL).to_dicts()
        )
        if len(rest := groups[MOST_IN_FULL:]):
            yield Only(HTML, _also(rest, GROUPS_IN_JSON))
            yield Only(TERMINAL, _also(rest, len(rest) if names_all else MOST_NAMED_IN_TERMINAL))


def _also(groups: pl.DataFrame, most: int) -> Document:
    names = listed((capped(group_words(each)) for each in groups.select("by", "name").to_dicts()), most)
    yield Paragraph(f"Also {names}{', which --json lists' * (len(groups) > most)}.")


def change_table(baseline: Replay, scenario: Scenario, name: str) -> Table:
    """Each figure on both sides. `name` heads the scenario's column."""
    rows: list[list[str | Cell]] = []
    for key, change in scenario.changes.items():
        figure, verdict = parse_figure(key), verdict_cell(change.verdict, change)
        rows.append(
            [
                Cell(figure.label, brief=key if figure.group.key else ""),
                *(figure_words(each, figure) for each in (change.baseline, change.scenario)),
                Cell(change_words(change._asdict(), figure), tone=verdict.tone),
                interval_words(change._asdict(), figure),
                verdict,
            ]
        )
    use = (units.percent(each.summary.utilization) for each in (baseline, scenario))
    rows.append(["utilization", *use, "", "", ""])
    tone: Tone = "warning" if scenario.verdict == "incomparable" else ""
    return Table(["", "baseline", name, "change", "range", Column("verdict", "left")], rows, tone=tone)


def group_tables(scenario: Scenario) -> Document:
    """Every size. Of other groups, those with most jobs, and in HTML also those that gain or lose most."""
    for groups in scenario.groups.partition_by("by"):
        kind, rows = groups["by"][0], groups.to_dicts()
        is_size = kind == "size"
        extremes = (each.filter(by=kind).head(MOST_IN_FULL) for each in (scenario.winners, scenario.losers))
        named = pl.concat(extremes)["name"].to_list()
        shown = [
            row for place, row in enumerate(rows) if is_size or place < NAMES_IN_HTML or row["name"] in named
        ]
        heading = {"size": "cpus", "need": ""}.get(kind, kind)
        yield Gap()
        yield Table(
            [heading, "jobs", "mean wait", "median", "95%", *_OUTCOME],
            list(map(_group_row, shown)),
            terminal_rows=None if is_size else NAMES_IN_TERMINAL,
            left_out=len(rows) - len(shown),
            rest="with fewer jobs",
        )


def _group_row(group: Row) -> list[str | Cell]:
    sides = [(group[f"baseline_{figure}"], group[figure]) for figure in GROUP_FIGURES]
    waits = (
        Cell(" → ".join(map(wait_words, both)), brief=" -> ".join(map(units.brief_duration, both)))
        for both in sides
    )
    name = NEEDS[group["name"]] if group["by"] == "need" else name_cell(group["name"])
    outcome = ("", "") if group["verdict"] == "same" else (VERDICTS[group["verdict"]], change_words(group))
    return [name, units.count(group["jobs"]), *waits, *outcome]
