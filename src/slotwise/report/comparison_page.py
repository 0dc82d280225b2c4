"""The report of `compare`, and the tables of changes that `tune` shares."""

from collections.abc import Callable, Iterator, Sequence
from typing import Final

from slotwise.common import units
from slotwise.common.text import counted
from slotwise.report.change_words import (
    change_words,
    from_to,
    group_words,
    interval_words,
    is_unchanged,
    size_words,
    wait_words,
)
from slotwise.report.comparison import Comparison, Scenario, rank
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
from slotwise.report.results import Replay, machine_of
from slotwise.report.tables import NAMES_IN_HTML, NAMES_IN_TERMINAL, Row, both_ends, name_cell
from slotwise.simulator.schedule import Schedule
from slotwise.simulator.significance import Change

MOST_LOSERS: Final = 5
FULL_IN_TERMINAL: Final = 3
"""With more scenarios, a terminal gives their tables only on request."""
FULL_IN_HTML: Final = 5
"""How many of the best scenarios have their tables there."""
BASELINE: Final = "Baseline"
GAINS_AND_LOSSES: Final = "Who gains and who loses"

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


def comparison_document(
    result: Comparison, details: bool = False, replayed: Callable[[int], Schedule] | None = None
) -> Document:
    """A terminal has the scenarios as they were given, and HTML the best first.

    `details` gives each one's tables in a terminal, however many there are.
    `replayed` gives the schedule of a scenario, by its place, for the charts.
    """
    baseline, ranked = result.baseline, sorted(result.scenarios, key=rank)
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


def _headline(ranked: list[Scenario]) -> str:
    first = ranked[0]
    if first.verdict != "better" and len(ranked) > 1:
        return "No scenario clearly shortens the mean wait."
    if first.verdict == "incomparable":
        return f"With {first.name}, the jobs that can run are not the same."
    mean = first.changes["mean_wait"]
    if first.verdict == "same":
        clearly = "" if is_unchanged(mean._asdict()) else "clearly "
        size = f" ({size_words(mean)})" * bool(clearly)
        return f"With {first.name}, the mean wait does not {clearly}change{size}."
    way = "falls" if first.verdict == "better" else "rises"
    change = f"{from_to(mean.baseline, mean.scenario)} ({size_words(mean)})"
    return f"With {first.name}, the mean wait {way} {change}."


def _differences(ranked: list[Scenario]) -> Document:
    rows = [
        {
            "name": each.name,
            "change": mean.relative,
            "low": mean.relative_low,
            "high": mean.relative_high,
            "tone": _VERDICTS[each.verdict].tone,
            "words": f"{change_words(mean._asdict())} ({interval_words(mean._asdict())})",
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
        *(words(mean._asdict()) if mean else units.UNKNOWN for words in (change_words, interval_words)),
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
        f"{group_words(group)} ({counted(group['jobs'], 'job')}):"
        f" mean wait {from_to(group['baseline_mean_wait'], group['mean_wait'])}"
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
        size = (change_words(change._asdict()), interval_words(change._asdict()))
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


def _verdict_cell(verdict: str, change: Change | None) -> Cell:
    if verdict == "same" and change and is_unchanged(change._asdict()):
        return Cell("no change", tone="quiet")
    return _VERDICTS[verdict]
