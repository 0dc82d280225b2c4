"""The report of `tune`. All but its section on the search is of the later half."""

from dataclasses import replace
from typing import Final

from slotwise.common import units
from slotwise.common.files import StrPath
from slotwise.report.blocks import Block, Cell, Code, Figures, Items, Report, Section, Table, Text
from slotwise.report.comparison import Scenario
from slotwise.report.comparison_words import FIGURES, writer_of
from slotwise.report.html import common, comparison
from slotwise.report.html.schedules import against_real, sections, summary_figures
from slotwise.report.tuning import Tuning

MOST_TRIALS: Final = 8
_HEADLINE_FIGURES: Final = ("mean_bounded_slowdown", "mean_wait", "p95_wait", "max_wait")
_TUNED: Final = "Tuned"


def write_tuning(result: Tuning, path: StrPath, *inputs: object) -> None:
    account = common.account_section(result, common.Discretion(*inputs), result.baseline)
    if result.best.summary.jobs and result.baseline.summary.jobs:
        common.write(_report(result, account), path)
    else:
        common.write(common.without_jobs("tune", result, account), path)


def _report(result: Tuning, account: Section) -> Report:
    baseline, best, scenario = result.baseline, result.best, result.scenario
    runs = [common.run_of(comparison.BASELINE, baseline, bool(scenario))]
    answer: list[Block] = [Text(result.answer)]
    parts = []
    if scenario and scenario.changes:
        runs.append(common.run_of(_TUNED, best))
        title = "What was tried" if result.verdict == "worse" else "Settings to paste"
        answer += [
            _figures(scenario),
            Code(f"{title}: {result.paste_into}", result.paste),
            Items(comparison.LOSERS, [comparison.losers_in_words(scenario)]),
        ]
        parts.append(comparison.details([replace(scenario, name=_TUNED)]))
    else:
        answer.append(summary_figures(baseline.summary))
    answer.append(common.trust_callout(baseline.trust, "in the baseline, which starts on an empty cluster"))
    parts += [*sections(baseline, runs, runs[-1]), _search(result), against_real(baseline.trust), account]
    scope = f"The later half: {common.scope_of(baseline)}. The baseline is {baseline.policy_words}."
    return Report("tune", common.title_of(result), scope, _headline(result), answer, parts)


def _headline(result: Tuning) -> str:
    if result.scenario and result.verdict == "better":
        change = result.scenario.changes["mean_bounded_slowdown"].relative or 0
        cut = f"New settings cut slowdown by about {-change:.0%}"
        if result.exceeds_longest_wait:
            return f"{cut}, but the longest wait grows by more than was allowed."
        return f"{cut}, on jobs that the search never saw."
    if result.verdict == "kept":
        return "Nothing that was tried beats the present policy."
    return "The settings found bring no clear gain on jobs that the search never saw."


def _figures(scenario: Scenario) -> Figures:
    cells = {}
    for figure in _HEADLINE_FIGURES:
        change, write = scenario.changes[figure], writer_of(figure)
        remark = f"from {write(change.baseline)}"
        cells[FIGURES[figure].capitalize()] = Cell(
            write(change.scenario), remark, comparison.TONES[change.verdict]
        )
    return Figures(cells)


def _search(result: Tuning) -> Section:
    chosen = [each for each in result.tried if each.settings == result.settings]
    others = [each for each in result.tried if each not in chosen][: MOST_TRIALS - len(chosen)]
    named = [
        (Cell(comparison.BASELINE), result.earlier),
        *((Cell("Chosen", _settings(each.settings)), each) for each in chosen),
        *((Cell("", _settings(each.settings)), each) for each in others),
    ]
    rows: list[list[str | Cell]] = [
        [
            name,
            units.ratio(trial.mean_bounded_slowdown),
            *map(units.duration, (trial.mean_wait, trial.max_wait)),
        ]
        for name, trial in named
    ]
    table = Table("The most promising, on the earlier half", ["", "slowdown", "mean wait", "longest"], rows)
    return Section("The search", [Text(result.method), table])


def _settings(settings: dict[str, str]) -> str:
    return " ".join(f"{key}={value}" for key, value in settings.items())
