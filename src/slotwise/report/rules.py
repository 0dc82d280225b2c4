"""The part of a report that says what was learned from real start times."""

from typing import Final

from slotwise.common.text import counted
from slotwise.inputs.learned import Rule
from slotwise.report.document import Document, Heading, Items, Paragraph, Section
from slotwise.report.results import LearnedRules

MOST_OF_A_KIND: Final = 5
MOST_WITH_EVIDENCE: Final = 12
TITLE: Final = "Learned from the real start times"


def learned_section(learned: LearnedRules, has_evidence: bool = False) -> Section:
    return Section("What was learned", _blocks(learned, has_evidence))


def _blocks(learned: LearnedRules, has_evidence: bool) -> Document:
    lines: list[str] = []
    most = MOST_WITH_EVIDENCE if has_evidence else MOST_OF_A_KIND
    for kind in dict.fromkeys(rule.kind for rule in learned.rules):
        rules = [rule for rule in learned.rules if rule.kind == kind]
        strongest = sorted(rules, key=lambda rule: -rule.held_out.explained)[:most]
        lines += [rule.words + _evidence(rule) * has_evidence for rule in rules if rule in strongest]
        if len(rules) > most:
            lines.append(f"And {len(rules) - most:,} more of the kind `{kind}`, which --json lists.")
    counts = {
        "waited for an earlier job of the same user": learned.chains,
        "were on hold" if learned.holds > 1 else "was on hold": learned.holds,
        "could have started sooner, for no cause that was found": learned.unexplained,
    }
    lines += [f"{counted(count, 'job')} {words}." for words, count in counts.items() if count]
    if lines:
        yield Items(lines, TITLE)
    else:
        yield Heading(TITLE)
        yield Paragraph("No rule, hold or chain was found beyond what is stated.")


def _evidence(rule: Rule) -> str:
    explained, contradicted = rule.held_out
    against = f", and {contradicted:,} went against it" if contradicted else ""
    return f" [{rule.name}: it explains {counted(explained, 'job')} that it was not fitted on{against}]"
