"""The parts of a page that `when` and `why` share."""

from typing import TYPE_CHECKING

from slotwise.cli.page import INDENT, Page

if TYPE_CHECKING:
    from slotwise import When, Why


def add_advice(page: Page, answer: "When | Why", heading: str) -> None:
    for reason in answer.reasons:
        page.item(reason.text)
    if fixes := dict.fromkeys(reason.fix for reason in answer.reasons if reason.fix):
        page.heading("What to do")
        for fix in fixes:
            page.item(fix)
    if answer.changes:
        page.heading(heading + (" any one of these" if len(answer.changes) > 1 else ""))
    for change in answer.changes:
        is_sbatch = answer.snapshot.source == "slurm" and change.sbatch.replace("=", " ") != change.flags
        how = change.command or (f"sbatch {change.sbatch}" if is_sbatch else "")
        flags = f"slotwise submit {change.submit}" if change.submit else change.flags
        page.paragraph(flags + (f"   ({how})" if how else ""), INDENT)
    if answer.hidden:
        page.heading("This is not certain")
    for sentence in answer.hidden:
        page.item(sentence)
    for notice in answer.snapshot.notices:
        page.gap()
        page.paragraph(f"Note: {notice}")
