"""The report of `plan`."""

from collections.abc import Sequence
from typing import Any, Final

from slotwise.common.text import counted
from slotwise.report.change_tables import winners_and_losers
from slotwise.report.comparison_page import BASELINE, jobs_on_machine, trust_line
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
)
from slotwise.report.plan import Option, Plan, money, value_words
from slotwise.report.replay import against_real, input_section, title
from slotwise.simulator.figures import MEAN_WAIT

MOST_ROWS: Final = 12
BAR: Final = 14
"""Characters for the longest bar in a terminal."""


def plan_document(result: Plan) -> Document:
    baseline, best = result.baseline, result.best
    subject = f"what to buy for {result.goal_words if result.goals else money(result.budget or 0)}"
    yield title("plan", baseline, subject, result.headline)
    yield Only(TERMINAL, [Paragraph(jobs_on_machine(baseline), indent=0), Gap()])
    yield Only(TERMINAL, [Paragraph(f"{result.headline} {result.reasons}", indent=0)])
    yield Only(HTML, [trust_line(result.trust), Paragraph(result.reasons, indent=0)])
    if result.free:
        yield from (Gap(), Paragraph(result.free, indent=0))
    if result.assumed:
        yield Paragraph(Notice(f"All of this assumes {_settings(result.assumed)}."), indent=0)
    if len(result.options) > 1:
        yield Only(HTML, [_chart(result)])
        yield Heading("Waits against cost")
        shown = sorted(
            {id(each): each for each in (*result.frontier, best) if each}.values(), key=lambda each: each.cost
        )
        yield _purchases(result, _thinned(shown, best))
    if result.alternatives:
        yield Heading("At no cost")
        yield _alternatives(result)
        yield Only(
            TERMINAL,
            [
                Gap(),
                Items(Notice(f"{each.name}: {_settings(each.settings)}") for each in result.alternatives),
            ],
        )
    if best and best.scenario and best.scenario.changes:
        yield Section(
            "Who gains and who loses",
            [Only(TERMINAL, [Heading(f"With {best.name}")]), *winners_and_losers(best.scenario)],
        )
    yield from against_real(baseline, BASELINE)
    yield Heading("How it was found")
    yield Paragraph(Notice(_method(result)), tone="quiet")
    yield input_section(result, replayed=baseline)


def _settings(settings: dict[str, str]) -> str:
    return " ".join(f"{key}={value}" for key, value in settings.items())


def _thinned(options: list[Option], best: Option | None) -> list[Option]:
    """Those that lie furthest apart in cost, with the first, the last and the best."""
    kept = options[:]
    while len(kept) > MOST_ROWS:
        inner = (place for place in range(1, len(kept) - 1) if kept[place] is not best)
        del kept[min(inner, key=lambda place: kept[place + 1].cost - kept[place - 1].cost)]
    return kept


def _headings(result: Plan) -> list[str | Column]:
    """A figure's group is left to the answer if there is only one."""
    is_one = len({each.group for each in result.figures}) == 1
    labels = [each._replace(group=MEAN_WAIT.group).label if is_one else each.key for each in result.figures]
    return [*labels, *([Column("mean wait of all", is_html_only=True)] * (MEAN_WAIT not in result.figures))]


def _cells(result: Plan, option: Option) -> list[str | Cell]:
    figures = dict.fromkeys((*result.figures, MEAN_WAIT))
    return [value_words(option.figures[each.key], each) for each in figures]


def _verdict(result: Plan, option: Option) -> Cell:
    if option is result.best:
        return Cell("best", tone="good")
    if option.cost > (result.budget if result.budget is not None else option.cost):
        return Cell("over budget", tone="quiet")
    return Cell("meets the goal", tone="good") if option.meets_goal else Cell("")


def _purchases(result: Plan, options: Sequence[Option]) -> Table:
    key = result.figure.key
    longest = max((each.figures[key] or 0 for each in options), default=0) or 1
    rows: list[list[str | Cell]] = []
    for each in options:
        share = 1 if (value := each.figures[key]) is None else value / longest
        bar = Cell("", brief="█" * round(BAR * share), bar=share)
        counts = (f"{count:,}" for count in each.buy.values())
        rows.append([money(each.cost), *counts, *_cells(result, each), bar, _verdict(result, each)])
    header = [Column("cost"), *result.prices, *_headings(result), Column("", "left"), Column("", "left")]
    return Table(header, rows)


def _alternatives(result: Plan) -> Table:
    rows: list[list[str | Cell]] = []
    for each in result.alternatives:
        name = Cell(each.name, _settings(each.settings))
        rows.append([name, *_cells(result, each), each.range_words(result.figure), _verdict(result, each)])
    return Table(["", *_headings(result), "likely", Column("", "left")], rows)


def _chart(result: Plan) -> Chart:
    figure, frontier = result.figure, result.frontier

    def series(name: str, style: str, tone: str, options: Sequence[Option]) -> dict[str, Any]:
        points = [
            {"x": each.cost, "y": value, "label": each.name}
            | dict(zip(("low", "high"), each.ranges.get(figure.key, ()), strict=False))
            for each in options
            if (value := each.figures[figure.key]) is not None
        ]
        return {"name": name, "style": style, "tone": tone, "points": points}

    every = (
        series("Best for the money", "line", "accent", frontier),
        series(
            "Others tried",
            "points",
            "quiet",
            [each for each in result.options if not any(each is kept for kept in frontier)],
        ),
        series("At no cost", "points", "warning", result.alternatives),
        series("The answer", "points", "good", [result.best] if result.best else []),
    )
    marks = [
        {"axis": "y", "at": each.most, "label": "goal"} for each in result.goals if each.figure == figure
    ]
    marks += [{"axis": "x", "at": result.budget, "label": "budget"}] * (result.budget is not None)
    data = {
        "x": {"title": "cost", "unit": "count"},
        "y": {"title": figure.label, "unit": "seconds" if figure.is_wait else "count"},
        "series": [each for each in every if each["points"]],
        "marks": marks,
    }
    return Chart("lines", f"T{figure.words[1:]} against the cost of each purchase", data)


def _method(result: Plan) -> str:
    learns, best = result.baseline.learned is not None, result.best
    text = f"It took {counted(result.replays, 'replay')}{', with the learned rules' * learns}."
    if best and best.cost and result.is_exhaustive:
        text += (
            f" Every {'cheaper purchase' if result.goals else 'purchase within the budget'} was among them."
        )
    elif best and best.cost:
        text += " Not every purchase was tried, so one nearby may be a little better; --replays N tries more."
    text += " A range is where one more replay with shaken arrivals would likely fall"
    text += ", with an allowance for the model." if learns else "."
    if best and best.cost:
        scenario = _settings(result.assumed | best.settings)
        text += f" `slotwise compare` gives all the purchase's tables with --vs '{scenario}'."
    return text
