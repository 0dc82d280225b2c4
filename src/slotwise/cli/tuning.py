"""Lays out a tuning: the answer, the later half's figures, who loses, and what to paste."""

from pathlib import PurePath
from typing import TYPE_CHECKING

from slotwise.cli import comparison, summary
from slotwise.cli.page import INDENT, Page
from slotwise.common import units
from slotwise.common.text import counted

if TYPE_CHECKING:
    from slotwise.report.tuning import Tuning


def show_tuning(result: "Tuning") -> None:
    page, baseline = Page(), result.baseline
    page.heading(f"{PurePath(result.history.source).name}: tuned against {baseline.policy_words}")
    page.paragraph(result.answer)
    if result.comparison and result.scenario and result.scenario.changes:
        jobs = counted(baseline.summary.jobs, "job")
        page.heading(f"The later half: {jobs} on {units.machine(baseline.machine)}")
        comparison.add_figures(page, result.comparison, result.scenario, "tuned")
        page.gap()
        for caveat in result.scenario.caveats:
            page.paragraph(caveat, INDENT)
        comparison.add_losers(page, result.scenario.losers)
    else:
        summary.add_overview(page, baseline, "the later half")
    if result.paste:
        page.heading(
            f"{'What was tried' if result.verdict == 'worse' else 'Settings'} for {result.paste_into}"
        )
        page.verbatim(INDENT + line for line in result.paste)
    summary.add_trust(page, baseline.trust)
    page.heading("How it was chosen")
    page.paragraph(result.method, INDENT)
    summary.add_ignored(page, baseline)
    summary.add_account_of_input(page, result)
    page.show()
