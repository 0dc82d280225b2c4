"""The report of `compare`."""

from collections.abc import Callable, Iterator, Sequence
from typing import Final

from slotwise.common import units
from slotwise.common.text import counted
from slotwise.report.change_tables import (
    VERDICTS,
    change_table,
    group_tables,
    verdict_cell,
    winners_and_losers,
)
from slotwise.report.change_words import (
    change_words,
    figure_words,
    from_to,
    interval_words,
    is_unchanged,
    size_words,
)
from slotwise.report.comparison import Comparison, Scenario
from slotwise.report.document import (
    HTML,
    TERMINAL,
    Cell,
    Chart,
    Column,
    Document,
    Gap,
    Heading,
    Notice,
    Only,
    Paragraph,
    Section,
    Table,
    Tone,
)
from slotwise.report.replay import against_real, input_section, title
from slotwise.report.results import Replay, machine_of
from slotwise.report.tables import both_ends, capped
from slotwise.report.terminal import COLUMN_GAP, page_width
from slotwise.simulator.dominant_users import MOST
from slotwise.simulator.figures import MEAN_WAIT, USUAL_FIGURES, Figure
from slotwise.simulator.schedule import Schedule
from slotwise.simulator.trust import Trust

FULL_IN_TERMINAL: Final = 3
"""With more scenarios, a terminal gives their tables only on request."""
FULL_IN_HTML: Final = 5
"""How many of the best scenarios have their tables there."""
SHORTEST_NAME: Final = 16
"""In a terminal's overview, however narrow."""
BASELINE: Final = "Baseline"
GAINS_AND_LOSSES: Final = "Who gains and who loses"

_TRUST: Final[dict[str, tuple[str, Tone]]] = {
    "good": ("Rely on the ranges.", "good"),
    "fair": ("Rely on the direction.", "warning"),
    "poor": ("Take this as a hint.", "bad"),
}

Cells = list[str | Cell]


def comparison_document(
    result: Comparison, details: bool = False, replayed: Callable[[int], Schedule] | None = None
) -> Document:
    """A terminal has the scenarios as they were given, and HTML the best first.

    `details` gives each one's tables in a terminal, however many there are.
    `replayed` gives the schedule of a scenario, by its place, for the charts.
    """
    baseline, ranked = result.baseline, result.ranked
    subject = f"{counted(len(ranked), 'scenario')} against {baseline.policy_words}"
    yield title("compare", baseline, subject, _headline(result))
    yield Only(TERMINAL, [Paragraph(jobs_on_machine(baseline), indent=0), Gap()])
    if baseline.summary.jobs:
        yield Only(HTML, _at_a_glance(result))
    yield Paragraph(result.answer, indent=0)
    yield Only(TERMINAL, _overview_in_terminal(result))
    yield Only(HTML, _differences(result))
    yield Only(HTML, _overview_in_html(result))
    if baseline.summary.jobs:
        has_tables = details or len(ranked) <= FULL_IN_TERMINAL
        yield Only(TERMINAL, _scenarios(result, result.scenarios, len(ranked) if has_tables else 0, details))
        yield Only(HTML, [Section(GAINS_AND_LOSSES, _scenarios(result, ranked, FULL_IN_HTML))])
        yield from against_real(baseline, BASELINE)
        yield Only(HTML, _charts(result, ranked[0], replayed))
        yield from _method(result, offers_details=not has_tables)
    yield input_section(result, replayed=baseline)


def jobs_on_machine(replay: Replay) -> str:
    return f"{counted(replay.summary.jobs, 'job')} on {units.machine(replay.machine)}"


# What HTML opens with


def _headline(result: Comparison) -> str:
    first, figure = result.ranked[0], result.rank_by
    if first.verdict != "better" and len(result.scenarios) > 1:
        return f"{result.none_better}."
    if not (change := first.change) or first.verdict == "incomparable":
        return f"With {first.name}, the jobs that can run are not the same."
    if is_unchanged(change._asdict()):
        return f"With {first.name}, {figure.words} does not change."
    if first.verdict == "same":
        return f"With {first.name}, {figure.words} does not clearly change ({size_words(change)})."
    way = "falls" if first.verdict == "better" else "rises"
    course = f"{way} {from_to(change.baseline, change.scenario, figure)} ({size_words(change)})"
    reservation = _reservation(first)
    return f"With {first.name}, {figure.words} {course}{reservation and ', '}{reservation}."


def _reservation(scenario: Scenario) -> str:
    """The clause without which a clear change would mislead, if there is one."""
    if scenario.verdict == "better" and (unserved := scenario.unserved):
        return f"but {unserved[0].group.words} are {unserved[0].shortfall}"
    if scenario.verdict == "better" and scenario.changes[MEAN_WAIT.key].verdict == "worse":
        return "but the mean wait of all jobs rises"
    for each in scenario.dominant_users if scenario.verdict in ("better", "worse") else ():
        is_along = (each.mean_wait < each.baseline_mean_wait) == (scenario.verdict == "better")
        if is_along and each.share_of_change > MOST and each.others.verdict != scenario.verdict:
            return f"mostly for user {capped(each.user)}"
    return ""


def _at_a_glance(result: Comparison) -> Document:
    """Trust, winners and losers, in few enough lines and columns for a phone's first screen."""
    yield trust_line(result.trust)
    rows: list[Cells] = []
    for each in result.ranked:
        verdict = verdict_cell(each.verdict, each.change)
        remarks = (_settings_if_named(each), "" if each is result.best else _reservation(each))
        size = change_words(each.change._asdict(), result.rank_by) if each.change else units.UNKNOWN
        rows.append(
            [
                Cell(each.name, ", ".join(filter(None, remarks))),
                Cell(size, _brief(verdict), verdict.tone),
                _groups_cell(each.names_of(each.winners), "good"),
                _groups_cell(each.names_of(each.losers), "bad"),
            ]
        )
    yield Table(["", result.rank_by.label, "winners", "losers"], rows)


def trust_line(trust: Trust | None) -> Paragraph:
    if trust is None:
        return Paragraph("Trust: not checked. No real start times.", tone="accent")
    advice, tone = _TRUST[trust.level]
    return Paragraph(f"Trust: {trust.level}. {advice}", tone=tone)


def _groups_cell(names: list[str], tone: Tone) -> Cell:
    if not names:
        return Cell("none", tone="quiet")
    return Cell(counted(len(names), "group"), capped(names[0]) + "…" * (len(names) > 1), tone)


def _settings_if_named(scenario: Scenario) -> str:
    """One without a name is called by them."""
    settings = " ".join(f"{key}={value}" for key, value in scenario.settings.items())
    return "" if settings == scenario.name else capped(settings, 1000)


def _differences(result: Comparison) -> Document:
    rows = [
        {
            "name": each.name,
            "change": change.relative,
            "low": change.relative_low,
            "high": change.relative_high,
            "tone": VERDICTS[each.verdict].tone,
            "words": f"{change_words(change._asdict(), result.rank_by)}"
            f" ({interval_words(change._asdict(), result.rank_by)})",
        }
        for each in result.ranked
        if (change := each.change) and change.relative is not None
    ]
    if rows:
        data = {"title": f"Change in {result.rank_by.words}", "rows": rows}
        yield Chart("differences", f"Each scenario's change in {result.rank_by.words}", data)


# The overview, which has a row for each scenario


def _overview_in_html(result: Comparison) -> Document:
    beside = _figures_beside(result.rank_by)
    rows = [[*_baseline_row(result, beside), "", units.percent(result.baseline.summary.utilization)]]
    for each in result.ranked:
        own, *others = _scenario_rows(result, each, beside)
        rows.append([*own, verdict_cell(each.verdict, each.change), units.percent(each.summary.utilization)])
        rows += ([*row, "", ""] for row in others)
    yield _overview(result, beside, [Column("verdict", "left"), "utilization"], rows)


def _overview_in_terminal(result: Comparison) -> Document:
    """It gives up the other figures, and then the middles of names, to fit the page."""
    for beside in (_figures_beside(result.rank_by), {}):
        rows = [[*_baseline_row(result, beside), "", ""]]
        for each in result.scenarios:
            own, *others = _scenario_rows(result, each, beside)
            groups = f"{len(each.winners):,}/{len(each.losers):,}"
            rows.append([*own, verdict_cell(each.verdict, each.change), groups])
            rows += ([*row, "", ""] for row in others)
        table = _overview(result, beside, [Column("verdict", "left"), "win/lose"], rows)
        columns = zip((each.name for each in table.columns()), *rows, strict=True)
        names, *widths = (max(len(_brief(cell)) for cell in column) for column in columns)
        room = page_width() - sum(widths) - len(COLUMN_GAP) * (len(widths) + 1)
        if names <= room:
            break
    room = max(room, SHORTEST_NAME)
    first = room // 3
    for row in rows:
        if isinstance(row[0], Cell):
            row[0] = both_ends(row[0].text, first, room - first - len(".."))
    if not table.title:
        yield Gap()
    yield table


def _brief(cell: str | Cell) -> str:
    return cell if isinstance(cell, str) else cell.brief or cell.text


def _figures_beside(rank_by: Figure) -> dict[str, Figure]:
    """By their headings."""
    if rank_by == MEAN_WAIT:
        return dict(zip(("median", "95%"), USUAL_FIGURES[1:], strict=False))
    return {"mean of all" if rank_by.group.key else MEAN_WAIT.label: MEAN_WAIT}


def _overview(
    result: Comparison, beside: dict[str, Figure], last: Sequence[str | Column], rows: list[Cells]
) -> Table:
    figure = result.rank_by
    header = ["", Figure(name=figure.name).label, "change", "range", *beside, *last]
    return Table(header, rows, title=f"The {figure.label}" if figure.group.key else "")


def _baseline_row(result: Comparison, beside: dict[str, Figure]) -> Cells:
    values = [_in_baseline(result, figure) for figure in (result.rank_by, *beside.values())]
    return ["baseline", values[0], "", "", *values[1:]]


def _in_baseline(result: Comparison, figure: Figure) -> str:
    """Over all its jobs. Only the changes have the figures that a summary lacks."""
    if figure in USUAL_FIGURES:
        return figure_words(getattr(result.baseline.summary, figure.key), figure)
    whole = (each.change.baseline for each in result.scenarios if each.change and not each.stranded.jobs)
    return figure_words(next(whole, None), figure)


def _scenario_rows(result: Comparison, scenario: Scenario, beside: dict[str, Figure]) -> Iterator[Cells]:
    """If its change starts from other figures than the baseline's row has, a second row has those."""
    name, figures = Cell(scenario.name, _other_machine(result, scenario)), (result.rank_by, *beside.values())
    if not scenario.change:
        own, *others = (figure_words(getattr(scenario.summary, each.key, None), each) for each in figures)
        yield [name, own, units.UNKNOWN, units.UNKNOWN, *others]
        return
    change = scenario.change._asdict()
    own, *others = (figure_words(scenario.changes[each.key].scenario, each) for each in figures)
    yield [name, own, change_words(change, result.rank_by), interval_words(change, result.rank_by), *others]
    old = [figure_words(scenario.changes[each.key].baseline, each) for each in figures]
    if old != [_in_baseline(result, each) for each in figures]:
        yield ["  baseline, same jobs", old[0], "", "", *old[1:]]


def _other_machine(result: Comparison, scenario: Scenario) -> str:
    machine = machine_of(scenario.cluster)
    return "" if machine == result.baseline.machine else units.machine(machine)


# Each scenario, the charts and the method


def _scenarios(
    result: Comparison, scenarios: Sequence[Scenario], in_full: int, names_all: bool = False
) -> Document:
    """The first `in_full` have their tables. The others appear if there is something to say of them."""
    for place, scenario in enumerate(scenarios):
        has_tables = place < in_full
        remarks = list(_remarks(result, scenario, has_tables))
        if not (has_tables or remarks or len(scenario.winners) or len(scenario.losers)):
            continue
        yield Heading(scenario.name)
        yield from map(Paragraph, remarks)
        if scenario.changes:
            yield from winners_and_losers(scenario, names_all)
        if scenario.changes and has_tables:
            yield Gap()
            yield change_table(result.baseline, scenario, "scenario")
            yield from group_tables(scenario)


def _remarks(result: Comparison, scenario: Scenario, has_tables: bool) -> Iterator[str]:
    if settings := _settings_if_named(scenario):
        yield Notice(f"Settings: {settings}")
    if has_tables and (machine := _other_machine(result, scenario)):
        yield f"The machine has {machine}."
    yield from scenario.caveats
    yield from map(Notice, scenario.notices)
    if len(result.scenarios) > 1 and scenario is not result.best:  # the answer has those of the best
        yield from scenario.qualifications
        yield from scenario.cost_words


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
